"""`rayagent chat`: a conversation at the keyboard."""

import secrets
import shlex
from contextlib import suppress
from functools import partial

from rayagent.cli import options
from rayagent.cli.terminal import complain, note
from rayagent.errors import Conflict, InvalidInput, Unavailable


def chat(
    target: options.TargetOrName,
    session_id: options.SessionId = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    model: options.ModelName = None,
    local: options.Local = False,
    url: options.Url = None,
    by: options.By = None,
) -> None:
    """Talk with an agent, and answer its requests for approval."""
    from rayagent.cli import endings
    from rayagent.cli.chat_target import choose
    from rayagent.cli.conversation import Conversation
    from rayagent.cli.questions import ask_about, read_line

    agent = choose(target, url, store, model, local, tenant)
    with agent.reach() as thread:
        chosen_id = secrets.token_hex(4) if session_id is None else session_id
        session = thread.runtime.session(agent.name, chosen_id, tenant=tenant)
        answer = partial(ask_about, thread=thread, session=session, by=by)
        conversation = Conversation(thread, session, answer=answer)
        note(f"{agent.name} {agent.location}, session {session.id}", "bold")
        note("Ctrl-C cancels a turn, and Ctrl-D leaves.")
        with suppress(EOFError):
            while True:
                for turn in conversation.catch_up(thread.wait(session.status())):
                    endings.report(turn)
                try:
                    print()
                    line = read_line("> ")
                except KeyboardInterrupt:
                    continue
                try:
                    endings.report(conversation.send(line, agent.turn_model))
                except (Conflict, InvalidInput, Unavailable) as refusal:
                    complain(refusal.message)
        endings.explain_questions(thread.wait(session.status()), agent.flags)
        note(f"Continue with --session {shlex.quote(session.id)}")
