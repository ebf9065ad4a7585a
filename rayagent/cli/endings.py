"""What to tell a person about a turn that has come to rest, and the exit status that it earns."""

import shlex
from collections.abc import Iterable

from rayagent.cli.terminal import as_json, complain, note
from rayagent.core.api.schemas import Call, PendingKind, SessionStatus, TurnState

EXIT_STATUS = {"completed": 0, "waiting": 0, "failed": 1, "cancelled": 130}

_HEADINGS: dict[PendingKind, str] = {
    "approval": "{} needs approval",
    "result": "{} needs a result from you",
    "settlement": "{} may or may not have taken effect",
    "secrets": "{} needs secrets that a restart lost. The application gives them with resume()",
}
_ANSWERS: dict[PendingKind, list[list[str]]] = {
    "approval": [["approve"], ["deny"]],
    "result": [["respond"]],
    "settlement": [["settle", "--applied"], ["settle", "--not-applied"]],
    "secrets": [],
}


def report(turn: TurnState) -> None:
    if turn.error:
        complain(f"{turn.error.message} ({turn.error.code})")
    elif turn.status == "cancelled":
        note("The turn was cancelled.", "yellow")
    elif turn.stop_reason == "blocked":
        note("The agent's before_turn blocked this input.", "yellow")
    elif turn.status == "completed" and turn.stop_reason not in ("answer", "final_tool"):
        note(f"The turn stopped early: {turn.stop_reason}.", "yellow")


def present(call: Call, kind: PendingKind) -> None:
    """Every argument in full, each on its own line: this is what a person decides on."""
    note(_HEADINGS[kind].format(call.tool), "bold yellow")
    for name, value in call.arguments.items():
        note(f"  {name if name.isidentifier() else as_json(name)}: {as_json(value)}", "none")


def explain_questions(status: SessionStatus, flags: list[str]) -> None:
    """The calls that only a person can close, each with the commands that do."""
    for call, kind in _questions(status):
        present(call, kind)
        for command in _ANSWERS[kind]:
            arguments = [status.id, call.call_id, *(["RESULT"] if kind == "result" else [])]
            # Or the id would be read as an option.
            words = [*flags, "--", *arguments] if status.id[0] == "-" else [*arguments, *flags]
            note(f"  $ rayagent sessions {shlex.join([*command, *words])}")


def _questions(status: SessionStatus) -> Iterable[tuple[Call, PendingKind]]:
    questions: dict[str, tuple[Call, PendingKind]] = {
        effect.call_id: (effect, "settlement") for effect in status.unknown_effects
    }
    return (questions | {call.call_id: (call, call.kind) for call in status.pending}).values()
