"""Batches, added up from the rows of their sessions."""

from typing import Any, Literal

import orjson

from rayagent.core.api.filters import Filter
from rayagent.core.api.overviews import BatchProgress, BatchReport, RowProgress, ScoreRange
from rayagent.core.api.views import moment
from rayagent.index import filter_sql
from rayagent.index.database import Database

RowOrder = Literal["lowest", "highest"]

_RANGES = 10
_PROGRESS = {
    "samples": "count(*)",
    "completed": "sum(status = 'idle' AND outcome = 'completed')",
    "failed": "sum(status = 'idle' AND outcome = 'failed')",
    "cancelled": "sum(status = 'idle' AND outcome = 'cancelled')",
    "scored": "count(score)",
    "mean_score": "avg(score)",
}
_SUMS = ", ".join(_PROGRESS.values())


def latest(database: Database, wanted: Filter, limit: int) -> list[BatchProgress]:
    source, values = filter_sql.sessions(wanted, "recent")
    query = f"""SELECT max(updated_at), agent, tenant, batch, count(DISTINCT row), {_SUMS}
                {source} AND batch != '' GROUP BY 2, 3, 4 ORDER BY 1 DESC LIMIT ?"""
    return [
        BatchProgress(
            updated_at=moment(at),
            agent=agent,
            tenant=tenant or None,
            name=name,
            rows=rows,
            **_progress(sums),
        )
        for at, agent, tenant, name, rows, *sums in database.all(query, *values, limit)
    ]


def report(
    database: Database, wanted: Filter, order: RowOrder, offset: int, limit: int
) -> BatchReport | None:
    """The filter names one batch."""
    if not (found := latest(database, wanted, 1)):
        return None
    source, values = filter_sql.sessions(wanted, "recent")
    direction = "DESC" if order == "highest" else "ASC"
    query = f"""SELECT row, min(session), id, {_SUMS} {source} GROUP BY 1
                ORDER BY avg(score) {direction} NULLS LAST, 1 LIMIT ? OFFSET ?"""
    rows = [
        RowProgress(id=row, session=session, title=_title(database, id), **_progress(sums))
        for row, session, id, *sums in database.all(query, *values, limit, offset)
    ]
    return BatchReport(batch=found[0], scores=_scores(database, wanted), rows=rows)


def _scores(database: Database, wanted: Filter) -> list[ScoreRange]:
    source, values = filter_sql.sessions(wanted, "recent")
    [(low, high)] = database.all(f"SELECT min(score), max(score) {source}", *values)
    if low is None:
        return []
    low, high = min(low, 0), max(high, 1)  # Most scores lie between those, and are read by them.
    width = high / _RANGES - low / _RANGES
    # Rounded first, or 0.3 would fall just short of its range.
    query = f"""SELECT min(CAST(round(score / ? - ?, 9) AS INTEGER), {_RANGES - 1}), count(*)
                {source} AND score NOT NULL GROUP BY 1"""
    counts = dict(database.all(query, width, low / width, *values))
    return [
        ScoreRange(low=low + n * width, high=low + (n + 1) * width, samples=counts.get(n, 0))
        for n in range(_RANGES)
    ]


def _progress(sums: list[Any]) -> dict[str, Any]:
    return dict(zip(_PROGRESS, sums, strict=True))


def _title(database: Database, id: int) -> str | None:
    [(detail,)] = database.all("SELECT detail FROM details WHERE id = ?", id)
    return orjson.loads(detail).get("title") if detail else None
