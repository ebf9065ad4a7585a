"""The commands that move a session's files in and out, and show what a turn changed."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rayagent.cli import options
from rayagent.cli.terminal import as_json, note
from rayagent.core.text import inert
from rayagent.errors import NotFound

_Local = Annotated[Path, typer.Argument(metavar="LOCAL_FOLDER")]
_Folder = Annotated[str, typer.Option("--folder", help="Of the workspace. Its top, unless given.")]


def upload(
    session_id: options.StoredSession,
    source: _Local,
    folder: _Folder = "",
    exclude: options.Exclude = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
) -> None:
    """Store a folder's files in a session. With --agent, that creates the session if need be."""
    from rayagent.cli.sessions.backends import sessions_at
    from rayagent.core.commands import Address

    stored = sessions_at(store, url, tenant)
    address = Address(agent, session_id, stored.tenant) if agent else stored.find(session_id, None)
    stored.ask(address, lambda each: each.upload_folder(source, folder, exclude=exclude or ()))
    note(f"Uploaded to the {address}.")


def download(
    session_id: options.StoredSession,
    target: _Local,
    folder: _Folder = "",
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
) -> None:
    """Write a session's files into a folder, in place of any with the same paths."""
    from rayagent.cli.sessions.backends import sessions_at

    stored = sessions_at(store, url, tenant)
    stored.ask(stored.find(session_id, agent), lambda each: each.download_folder(target, folder))
    note(f"Downloaded to {target}.")


def diff(
    session_id: options.StoredSession,
    turn: Annotated[str | None, typer.Option(help="The last that ended, unless given.")] = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Show what a turn changed in a session's files. Redirected to a file, it is a patch."""
    from rayagent.cli.sessions.backends import sessions_at

    stored = sessions_at(store, url, tenant)
    address = stored.find(session_id, agent)
    if turn is None:
        if (last := stored.ask(address, lambda each: each.status()).last_turn) is None:
            raise NotFound(f"No turn of the {address} has ended. Name one with --turn.")
        turn = last.id
    for change in stored.ask(address, lambda each: each.turn(turn).diff()):
        if json:
            print(as_json(change.model_dump(mode="json")))
        elif change.path.startswith((".git/", "outputs/call_")):
            continue  # Git's own files, and long output of tools.
        elif change.patch and change.kind != "link":
            print(inert(change.patch) if sys.stdout.isatty() else change.patch, end="")
        else:
            note(f"Not shown: {change.path} ({change.kind}) was {change.change}.")
