"""The rows that one reader knows, in a temporary SQLite database.

`sessions` has the latest row of each session, stored or not. `copies` says which segments hold a
row of which session, and so which of them are still needed.
"""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import orjson

from rayagent.core.api.filters import Filter, IndexOrder
from rayagent.core.commands import Address
from rayagent.core.fold.listing import hour_of
from rayagent.index import filter_sql, segments
from rayagent.index.rows import COLUMNS, Row

_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;
    CREATE TABLE sessions (id INTEGER PRIMARY KEY, {", ".join(COLUMNS)}, UNIQUE (key));
    CREATE INDEX by_time ON sessions (updated_at, key);
    CREATE INDEX by_tenant ON sessions (tenant, updated_at, key);
    CREATE INDEX waiting ON sessions (updated_at, key) WHERE waiting_since NOT NULL;
    CREATE INDEX active ON sessions (updated_at, key) WHERE status IN ('running', 'waiting');
    CREATE INDEX by_outcome ON sessions (outcome, updated_at, key);
    CREATE INDEX by_batch ON sessions (batch, updated_at, key) WHERE batch != '';
    CREATE INDEX by_source ON sessions (branch_of) WHERE branch_of != '';
    CREATE TABLE details (id INTEGER PRIMARY KEY, detail);
    CREATE TABLE labels (label, id, PRIMARY KEY (label, id)) WITHOUT ROWID;
    CREATE INDEX labels_by_id ON labels (id);
    CREATE TABLE hours (id, tenant, agent, hour, turns, failures, input, output, cost, unpriced,
                        durations, approvals);
    CREATE INDEX hours_by_id ON hours (id);
    CREATE INDEX hours_by_tenant ON hours (tenant, hour);
    CREATE TABLE copies (key, entry, segment, origin, PRIMARY KEY (key, entry, segment))
        WITHOUT ROWID;
    CREATE INDEX copies_by_segment ON copies (segment);
"""
_IS_LATEST = """NOT EXISTS (SELECT 1 FROM copies AS later WHERE later.key = copies.key
                AND (later.entry, later.segment) > (copies.entry, copies.segment))"""
"""Two mergers may each have copied a row. Both must take the same copy for the one to keep."""
_SORTING = {"id": "key", "recent": "updated_at DESC, key DESC", "waiting": "waiting_since, key"}

SortKey = tuple[float, str]
"""A session's `updated_at`, or in the inbox's order its `waiting_since`, and its key."""


class Found(NamedTuple):
    address: Address
    position: SortKey
    detail: str


class Contents(NamedTuple):
    rows: int
    needed: int


class WaitingCount(NamedTuple):
    agent: str
    sessions: int
    since: float


class Database:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._db.executescript(_SCHEMA)
        self._db.execute("BEGIN")  # Nothing is ever committed, since nobody else opens it.
        self.segments: dict[str, int] = {}
        """How many rows each has."""
        self.to_purge: set[str] = set()
        """The segments that have a row of a session from before its deletion."""
        self._added = 0
        self._counted: dict[str, tuple[int, int]] = {}
        """How many rows of each segment were needed, and how many had been added in all by then."""

    def close(self) -> None:
        self._db.close()

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            known = self._one("SELECT id, entry, origin FROM sessions WHERE key = ?", row.key)
            if known is None or known[1] < row.entry:
                self._replace(row, known and known[0], was_deleted=known and known[2] < row.origin)

    def add_segment(self, key: str, rows: Sequence[Row]) -> None:
        copies = ((row.key, row.entry, key, row.origin) for row in rows)
        self._db.executemany("INSERT OR IGNORE INTO copies VALUES (?, ?, ?, ?)", copies)
        self.add(rows)
        self.segments[key] = len(rows)
        self._added += len(rows)
        from_before_a_deletion = """
            SELECT DISTINCT old.segment FROM copies AS ours
            JOIN copies AS new ON new.key = ours.key AND new.origin > 0
            JOIN copies AS old ON old.key = ours.key AND old.entry < new.origin
            WHERE ours.segment = ?"""
        self.to_purge.update(each for (each,) in self.all(from_before_a_deletion, key))

    def remove_segments(self, keys: Collection[str]) -> None:
        for key in keys:
            self.all("DELETE FROM copies WHERE segment = ?", key)
            self.segments.pop(key, None)
            self._counted.pop(key, None)
            self.to_purge.discard(key)

    def contents(self, segment: str) -> Contents:
        """Counting takes long, so that of a full segment is only renewed after many new rows."""
        rows = self.segments.get(segment, 0)
        needed, counted_at = self._counted.get(segment, (0, None))
        to_spare = (needed - segments.MOST_ROWS // 2) * len(self.segments) // 2
        if counted_at is None or self._added - counted_at >= to_spare:
            needed = len(self.needed_in(segment))
            self._counted[segment] = needed, self._added
        return Contents(rows, needed)

    def needed_in(self, segment: str) -> set[tuple[str, int]]:
        """The key and entry of each of its rows that no other segment makes needless."""
        query = f"SELECT key, entry FROM copies WHERE segment = ? AND {_IS_LATEST}"
        return set(self.all(query, segment))

    def find(
        self, wanted: Filter, order: IndexOrder, after: SortKey | None, limit: int, up_to: str = ""
    ) -> list[Found]:
        source, values = filter_sql.sessions(wanted, order)
        time = "waiting_since" if order == "waiting" else "updated_at"
        if after and order == "id":
            source, values = f"{source} AND key > ?", (*values, after[1])
        elif after:
            onward = "<" if order == "recent" else ">"
            source, values = f"{source} AND ({time}, key) {onward} (?, ?)", (*values, *after)
        if up_to:
            source, values = f"{source} AND key <= ?", (*values, up_to)
        sorting = _SORTING[order]
        query = f"SELECT id, agent, session, tenant, {time}, key {source} ORDER BY {sorting}"
        detail = "SELECT detail FROM details WHERE id = ?"
        return [
            Found(Address(*address), (at, key), self._one(detail, id)[0])
            for id, *address, at, key in self.all(f"{query} LIMIT ?", *values, limit)
        ]

    def count(self, wanted: Filter) -> int:
        source, values = filter_sql.sessions(wanted, "recent")
        return int(self._one(f"SELECT count(*) {source}", *values)[0])

    def waiting(self) -> list[WaitingCount]:
        query = """SELECT agent, count(*), min(waiting_since) FROM sessions INDEXED BY waiting
                   WHERE waiting_since NOT NULL AND NOT is_sub_agent GROUP BY agent"""
        return [WaitingCount(*each) for each in self.all(query)]

    def unfinished(self, but_for: Collection[str], limit: int) -> list[Found]:
        """The sessions of other agents that have work to do, or wait for something."""
        query = """SELECT agent, session, tenant, updated_at, key, detail
                   FROM sessions JOIN details USING (id) WHERE session != '' AND NOT may_expire
                   AND agent NOT IN (SELECT value FROM json_each(?)) LIMIT ?"""
        rows = self.all(query, orjson.dumps(list(but_for)).decode(), limit)
        return [Found(Address(*address), (at, key), detail) for *address, at, key, detail in rows]

    def running(self, tenant: str) -> set[str]:
        query = """SELECT key FROM sessions INDEXED BY active WHERE status IN ('running', 'waiting')
                   AND status = 'running' AND tenant = ? AND NOT is_sub_agent"""
        return {key for (key,) in self.all(query, tenant)}

    def changed_at(self, keys: Iterable[str]) -> dict[str, float]:
        query = "SELECT key, updated_at FROM sessions WHERE key = ? AND session != ''"
        return dict(pair for key in keys for pair in self.all(query, key))

    def cost_since(self, tenant: str, hour: int) -> float:
        query = "SELECT total(cost) FROM hours WHERE tenant = ? AND hour >= ?"
        return float(self._one(query, tenant, hour)[0])

    def forget_spending_before(self, at: float) -> None:
        self.all("DELETE FROM hours WHERE id = ? AND hour < ?", filter_sql.DELETED, hour_of(at))

    def size_of(self, tenant: str) -> int:
        return int(self._one("SELECT total(size) FROM sessions WHERE tenant = ?", tenant)[0])

    def _replace(self, row: Row, id: int | None, was_deleted: bool | None) -> None:
        if was_deleted:
            self.all("UPDATE hours SET id = ? WHERE id = ?", filter_sql.DELETED, id)
        if id is not None:
            self.all("DELETE FROM labels WHERE id = ?", id)
            self.all("DELETE FROM hours WHERE id = ?", id)
        insert = f"INSERT OR REPLACE INTO sessions VALUES (?{', ?' * len(COLUMNS)})"
        id = self._db.execute(insert, (id, *row[: len(COLUMNS)])).lastrowid
        self.all("INSERT OR REPLACE INTO details VALUES (?, ?)", id, row.detail)
        self._db.executemany("INSERT INTO labels VALUES (?, ?)", ((e, id) for e in row.labels))
        hours: list[tuple[Any, ...]] = [
            (hour, turns, _json(failures), *sums, _json(durations), 0)
            for hour, (turns, failures, *sums, durations) in row.hours
        ]
        hours += [(hour_of(at), 0, None, 0, 0, 0, False, None, 1) for at in row.approvals]
        self._db.executemany(
            f"INSERT INTO hours VALUES (?{', ?' * 11})",
            ((id, row.tenant, row.agent, *each) for each in hours),
        )

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()

    def all(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, values).fetchall()


def _json(counts: Sequence[Any]) -> str | None:
    return orjson.dumps(counts).decode() if counts else None
