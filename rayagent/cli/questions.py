"""Asking the person at the keyboard."""

import readline  # noqa: F401  Importing it gives input() editing and history.
import sys
import termios

from rayagent.cli.endings import present
from rayagent.cli.runtime_thread import RuntimeThread
from rayagent.cli.terminal import complain, note
from rayagent.core.api.schemas import Pending
from rayagent.errors import Conflict, InvalidInput, NotFound
from rayagent.handles import Session


def read_line(prompt: str) -> str:
    """The next line that is not blank. Raises EOFError on Ctrl-D."""
    try:
        while not (line := input(prompt).strip()):
            pass
    except (EOFError, KeyboardInterrupt):
        print()
        raise
    return line


def ask_about(call: Pending, *, thread: RuntimeThread, session: Session, by: str | None) -> None:
    if sys.stdin.isatty():
        # What was typed or pasted before the question was shown is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    present(call, call.kind)
    match call.kind:
        case "approval":
            approved, reason = _yes_or_no("Run it?")
            decide = session.approve if approved else session.deny
            answer = decide(call.call_id, by=by, reason=reason)
        case "result":
            answer = session.respond(call.call_id, read_line("Result: "), by=by)
        case "settlement":
            applied, reason = _yes_or_no("Check the outside system. Did it take effect?")
            answer = session.settle(call.call_id, applied, by=by, reason=reason)
        case "secrets":
            raise Conflict("They cannot be typed here. Cancel the turn to go on without them.")
    try:
        thread.wait(answer)
    except (Conflict, NotFound, InvalidInput) as refusal:  # It expired, or someone else was first.
        complain(refusal.message)


def _yes_or_no(question: str) -> tuple[bool, str | None]:
    while True:
        word, _, reason = read_line(f"{question} [y/n] ").partition(" ")
        if (word := word.rstrip(",.:").lower()) in ("y", "yes", "n", "no"):
            return word.startswith("y"), reason.strip() or None
        note("Answer y or n, with a reason after it if you like. Ctrl-C cancels the turn.")
