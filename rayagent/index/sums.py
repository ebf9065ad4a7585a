"""Turns, failures, tokens and times, added up from the index's hours."""

from collections import Counter
from typing import Any

import orjson

from rayagent.core import durations
from rayagent.core.api.filters import Filter
from rayagent.core.api.overviews import Activity, AgentSums, Period, TenantSums
from rayagent.core.api.schemas import Sums, Totals
from rayagent.core.api.views import moment
from rayagent.index import filter_sql
from rayagent.index.database import Database

_BUSIEST_TENANTS = 50
_BUSIEST_FIRST = "sum(turns) DESC, 1"
_SUMS = """sum(turns), group_concat(failures), sum(input), sum(output), sum(cost), max(unpriced),
           group_concat(durations), sum(approvals)"""


def totals(database: Database, wanted: Filter) -> list[Totals]:
    groups = _grouped(database, wanted, "hour, agent, tenant", "hour DESC, agent, tenant")
    return [
        Totals(hour=moment(hour), agent=agent, tenant=tenant or None, **sums)
        for (hour, agent, tenant), sums in groups
    ]


def activity(database: Database, wanted: Filter, period_seconds: int) -> Activity:
    periods = _grouped(database, wanted, f"hour - hour % {period_seconds:d}", "1")
    agents = _grouped(database, wanted, "agent", _BUSIEST_FIRST)
    tenants = _grouped(database, wanted, "tenant", f"{_BUSIEST_FIRST} LIMIT {_BUSIEST_TENANTS}")
    _, total = next(iter(_grouped(database, wanted, "NULL", "1")), ([], dict[str, Any]()))
    return Activity(
        total=Sums(**total),
        periods=[Period(start=moment(start), **sums) for [start], sums in periods],
        agents=[AgentSums(agent=agent, **sums) for [agent], sums in agents],
        tenants=[TenantSums(tenant=tenant or None, **sums) for [tenant], sums in tenants],
    )


def _grouped(
    database: Database, wanted: Filter, by: str, order: str
) -> list[tuple[list[Any], dict[str, Any]]]:
    source, values = filter_sql.hours(wanted)
    query = f"SELECT {by}, {_SUMS} {source} GROUP BY {by} ORDER BY {order}"
    width = by.count(",") + 1
    return [([*row[:width]], _fields(*row[width:])) for row in database.all(query, *values)]


def _fields(*sums: Any) -> dict[str, Any]:
    turns, failures, input_tokens, output_tokens, cost, unpriced, times, approvals = sums
    counts = _added(times)
    return {
        "turns": turns,
        "failures": _added(failures),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cost": None if unpriced else round(cost, 9),
        "waiting_approvals": approvals,
        "median_seconds": durations.quantile(counts, 0.5),
        "p95_seconds": durations.quantile(counts, 0.95),
    }


def _added(lists_of_pairs: str | None) -> dict[Any, int]:
    added = Counter[Any]()
    for pairs in orjson.loads(f"[{lists_of_pairs or ''}]"):
        for key, count in pairs:
            added[key] += count
    return dict(added)
