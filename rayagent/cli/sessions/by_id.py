"""The commands that read and delete sessions, given their ids."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from rayagent.cli import options
from rayagent.cli.terminal import as_json, note
from rayagent.core.text import inert
from rayagent.errors import InvalidInput, JournalError


def show(
    session_id: options.StoredSession,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Show a session's history, and what it waits for."""
    from rayagent.cli.endings import explain_questions
    from rayagent.cli.sessions.backends import sessions_at
    from rayagent.cli.sessions.reports import print_session

    stored = sessions_at(store, url, tenant)
    address = stored.find(session_id, agent)
    status = stored.ask(address, lambda session: session.status())
    messages = stored.ask(address, lambda session: session.messages())
    if json:
        history = [message.model_dump(mode="json") for message in messages]
        print(as_json(status.model_dump(mode="json") | {"messages": history}))
    else:
        print_session(status, messages)
        explain_questions(status, options.flags(agent=agent, tenant=tenant, store=store, url=url))


def export(
    session_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[SESSION]...", help="All, unless given.")
    ] = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    batch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its completed rollouts, as training data.")
    ] = None,
    format: Annotated[
        Literal["chat", "tokens"] | None, typer.Option(help="For a batch. chat, unless given.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="For a batch: .jsonl or .parquet."),
    ] = None,
) -> None:
    """Print transcripts as JSON Lines: a session a line, with Chat Completions messages."""
    from rayagent.cli.sessions.backends import sessions_at
    from rayagent.core.commands import Address

    if (batch and session_ids) or (not batch and (format or output)):
        raise InvalidInput("--format and --output go with --batch NAME, which takes no session.")
    stored = sessions_at(store, url, tenant)
    if batch:
        if tenant is not None:
            raise InvalidInput("A batch belongs to no tenant. Leave --tenant out.")
        export = stored.export(batch, agent, format or "chat", output)
        for why, count in export.left_out.items():
            note(f"Left out: {count:,} {why}.", "yellow")
        if len(export.scorers) > 1:
            counts = (
                f"{n:,} by {name}" if name else f"{n:,} not at all"
                for name, n in export.scorers.items()
            )
            note(f"Their scorers differ: {', '.join(counts)}. Run the batch again.", "yellow")
        return
    if session_ids:
        addresses = [stored.find(session_id, agent) for session_id in session_ids]
    else:
        addresses = [
            Address(each.agent, each.id, each.tenant or "") for each in stored.statuses(agent)
        ]
    for address in addresses:
        print(as_json(stored.ask(address, stored.transcript)))


def delete(
    session_id: options.StoredSession,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    by: options.By = None,
) -> None:
    """Stop a session and erase its contents."""
    from rayagent.cli.sessions.backends import sessions_at
    from rayagent.core.commands import Address

    stored = sessions_at(store, url, tenant)
    try:
        address = stored.find(session_id, agent)
    except JournalError as error:
        if agent is None:
            raise JournalError(f"{error.message} To delete it, give --agent too.") from None
        address = Address(agent, session_id, tenant or "")
    if not yes and sys.stdin.isatty():
        typer.confirm(inert(f"Erase the {address}?"), abort=True, err=True)
    stored.ask(address, lambda session: session.delete(by=by))
    note(f"Deleted the {address}.")
