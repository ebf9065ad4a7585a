"""A filter as SQL. Whatever a caller gave is in the values, never in the text."""

from collections import defaultdict
from typing import Any, NamedTuple

import orjson

from rayagent.core.api.filters import Filter, IndexOrder
from rayagent.core.fold.listing import hour_of
from rayagent.index.rows import COLUMNS

DELETED = -1
"""The id of the hours of sessions that are gone. They still count against a quota."""

_HAS_NO_BRANCH = (
    "NOT EXISTS (SELECT 1 FROM sessions AS b WHERE b.branch_of = s.key AND b.branch_of != '')"
)


class Clause(NamedTuple):
    text: str
    values: tuple[Any, ...] = ()


def sessions(wanted: Filter, order: IndexOrder) -> Clause:
    """From FROM to the end of WHERE."""
    index, needs = _narrowest_index(wanted, order)
    text, values = _joined(
        " AND ",
        Clause(f"session != '' AND {needs}"),
        *(_if(f"{name} = ?", getattr(wanted, name)) for name in COLUMNS if hasattr(wanted, name)),
        _within(wanted),
        _if("(waiting_since NOT NULL) = ?", wanted.needs_input),
        _if("updated_at >= ?", wanted.since),
        _if("updated_at < ?", wanted.until),
        _if("instr(text, ?)", wanted.search),
        *(_if("id IN (SELECT id FROM labels WHERE label = ?)", each) for each in wanted.labels),
        _active(wanted),
        # While a branch lives, deleting its source must still be able to find it.
        Clause(_HAS_NO_BRANCH) if wanted.may_expire else None,
    )
    return Clause(f"FROM sessions AS s {index} WHERE {text}", values)


def hours(wanted: Filter) -> Clause:
    """From FROM to the end of WHERE. Only the filter's agents, tenants and times count."""
    text, values = _joined(
        " AND ",
        _if("id != ?", DELETED),
        _if("agent = ?", wanted.agent),
        _if("tenant = ?", wanted.tenant),
        _within(wanted),
        *_during(wanted.since, wanted.until),
    )
    return Clause(f"FROM hours WHERE {text}", values)


def _active(wanted: Filter) -> Clause | None:
    # `failures` is JSON, as in [["timeout",2]].
    code = wanted.failure and f"[{orjson.dumps(wanted.failure).decode()},"
    during = _during(wanted.active_since, wanted.active_until)
    text, values = _joined(" AND ", *during, _if("instr(failures, ?)", code))
    return Clause(f"id IN (SELECT id FROM hours WHERE {text})", values) if text else None


def _during(since: float | None, until: float | None) -> list[Clause | None]:
    return [_if("hour >= ?", since and hour_of(since)), _if("hour < ?", until)]


def _within(wanted: Filter) -> Clause | None:
    if wanted.within is None:
        return None
    agents = defaultdict[str | None, list[str]](list)
    for agent, tenant in wanted.within:
        agents[tenant].append(agent)
    choices = (
        _joined(
            " AND ",
            _if("tenant = ?", tenant),
            _if("agent IN (SELECT value FROM json_each(?))", orjson.dumps(names).decode()),
        )
        for tenant, names in agents.items()
    )
    text, values = _joined(" OR ", *choices)
    return Clause(f"({text or 'false'})", values)


def _if(test: str, value: object) -> Clause | None:
    return None if value is None else Clause(test, (value,))


def _joined(separator: str, *clauses: Clause | None) -> Clause:
    given = [each for each in clauses if each]
    values = tuple(value for each in given for value in each.values)
    return Clause(separator.join(each.text for each in given), values)


def _narrowest_index(wanted: Filter, order: IndexOrder) -> tuple[str, str]:
    """With the condition under which it applies. SQLite's own choice would rest on averages."""
    if wanted.labels:
        return "NOT INDEXED", "true"
    choices = [
        (wanted.branch_of, "by_source", "branch_of != ''"),
        (wanted.needs_input, "waiting", "waiting_since NOT NULL"),
        (wanted.status in ("running", "waiting"), "active", "status IN ('running', 'waiting')"),
        (wanted.batch, "by_batch", "batch != ''"),
        (wanted.outcome in ("failed", "cancelled"), "by_outcome", "true"),
        (wanted.tenant, "by_tenant", "true"),
        (order == "id", "sqlite_autoindex_sessions_1", "true"),
        (wanted.tenant is not None, "by_tenant", "true"),
        (True, "by_time", "true"),
    ]
    return next((f"INDEXED BY {name}", needs) for applies, name, needs in choices if applies)
