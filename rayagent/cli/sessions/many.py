"""The commands that work on many sessions, through the index."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rayagent.cli import options, times
from rayagent.cli.terminal import as_json, counter, note
from rayagent.core.text import inert
from rayagent.errors import InvalidInput

if TYPE_CHECKING:
    from rayagent.core.api.filters import Conditions

Metadata = Annotated[
    list[str] | None,
    typer.Option("--metadata", metavar="KEY=VALUE", help="Only those with this in their metadata."),
]
_WHEN = "How long ago, as in 2h or 7d, or a date and time."
Since = Annotated[str | None, typer.Option("--since", metavar="WHEN", help=_WHEN)]
Until = Annotated[str | None, typer.Option("--until", metavar="WHEN", help=_WHEN)]


def _refuse_a_server(context: typer.Context, url: str | None) -> None:
    """With RAYAGENT_URL set, the default store is not the one that the user has in mind."""
    if url and (options.is_typed(context, "url") or not options.is_typed(context, "store")):
        raise typer.BadParameter("This command works on a store. Name the server's with --store.")


_NoServer = Annotated[
    str | None,
    typer.Option("--url", envvar="RAYAGENT_URL", callback=_refuse_a_server, hidden=True),
]


def list_sessions(
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    status: Annotated[
        Literal["idle", "running", "waiting"] | None, typer.Option(help="Only with this status.")
    ] = None,
    outcome: Annotated[
        Literal["completed", "failed", "cancelled"] | None, typer.Option(help="Of the last turn.")
    ] = None,
    needs_input: Annotated[
        bool, typer.Option("--needs-input", help="Only with a pending call or an unknown effect.")
    ] = False,
    metadata: Metadata = None,
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Only this batch's.")] = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Part of the title or the id.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many.")] = None,
    count: Annotated[bool, typer.Option("--count", help="Print only how many.")] = False,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """List sessions, the latest first."""
    from rayagent.cli.sessions.backends import sessions_at
    from rayagent.cli.sessions.reports import print_table

    stored = sessions_at(store, url, tenant)
    conditions: Conditions = {
        "status": status,
        "outcome": outcome,
        "needs_input": needs_input or None,
        "metadata": _pairs(metadata),
        "batch": batch,
        "since": times.moment(since),
        "until": times.moment(until),
        "search": search,
    }
    if count:
        print(stored.count(agent, conditions))
        return
    statuses = stored.latest(agent, conditions, limit)
    if json:
        for each in statuses:
            print(as_json(each.model_dump(mode="json")))
    elif statuses:
        print_table(statuses)
    else:
        which = "such sessions" if any(conditions.values()) else "sessions"
        note(f"There are no {which}{f' of {agent!r}' if agent else ''} {stored.place}.")


def totals(
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    since: Since = "24h",
    until: Until = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Sum up turns, failures, tokens, dollars and waiting approvals, by agent, tenant and hour."""
    from rayagent.cli.sessions.backends import sessions_at
    from rayagent.cli.sessions.reports import print_totals

    stored = sessions_at(store, url, tenant)
    found = stored.totals(agent, times.moment(since), times.moment(until))
    if json:
        for each in found:
            print(as_json(each.model_dump(mode="json")))
    elif found:
        print_totals(found)
    else:
        note(f"Nothing happened in that time {stored.place}.")


def erase(
    context: typer.Context,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    metadata: Metadata = None,
    store: options.Store = options.DEFAULT_STORE,
    url: _NoServer = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete all of a tenant's or a user's sessions. If it is interrupted, run it again."""
    from rayagent.cli.sessions.backends import InStore
    from rayagent.core.api import inputs

    # A RAYAGENT_TENANT that was exported for other commands must not be enough.
    if not (options.is_typed(context, "tenant") or metadata):
        raise InvalidInput("Say whose sessions to erase, with --tenant or --metadata user=ID.")
    stored, pairs = InStore(store, inputs.tenant(tenant)), _pairs(metadata)
    count = stored.count(agent, {"metadata": pairs})
    if not yes and not sys.stdin.isatty():
        raise InvalidInput(f"That would erase {count:,} session(s). Add --yes to do it.")
    if not yes:
        typer.confirm(inert(f"Erase {count:,} session(s) {stored.place}?"), abort=True, err=True)
    with counter("Erasing", count) as advance:
        erased = stored.erase(agent, pairs, advance)
    note(f"Erased {erased:,} session(s).")


def index(
    store: options.Store = options.DEFAULT_STORE,
    url: _NoServer = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Drop the index, and read every session again.")
    ] = False,
) -> None:
    """Add the sessions that are older than the index to it. A server does that by itself."""
    from rayagent.cli.sessions.backends import InStore

    stored = InStore(store, "")
    with counter("Indexing", None) as advance:
        stored.build_index(rebuild, advance)
    note(f"The index has all {stored.count(None, {}):,} session(s) {stored.place}.")


def _pairs(given: list[str] | None) -> dict[str, Any]:
    pairs = [each.partition("=") for each in given or ()]
    values = {key: value for key, sign, value in pairs if sign}
    if len(values) < len(pairs):
        raise InvalidInput("Write --metadata as KEY=VALUE, such as user=u7, and each key once.")
    return values
