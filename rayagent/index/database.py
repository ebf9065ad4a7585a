"""The rows that one reader knows, in a temporary SQLite database.

`sessions` has the latest row of each session, stored or not. `copies` says which segments hold a
row of which session, and so which of them are still needed.
"""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import orjson

from rayagent.core.api.filters import Filter, Order
from rayagent.core.api.schemas import Totals
from rayagent.core.api.views import moment
from rayagent.core.commands import Address
from rayagent.core.fold.summary import hour_of
from rayagent.index import segments
from rayagent.index.rows import Row

_COLUMNS = Row._fields[: Row._fields.index("detail")]
_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;
    CREATE TABLE sessions (id INTEGER PRIMARY KEY, {", ".join(_COLUMNS)}, UNIQUE (key));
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
                        approvals);
    CREATE INDEX hours_by_id ON hours (id);
    CREATE INDEX hours_by_tenant ON hours (tenant, hour);
    CREATE TABLE copies (key, entry, segment, origin, PRIMARY KEY (key, entry, segment))
        WITHOUT ROWID;
    CREATE INDEX copies_by_segment ON copies (segment);
"""
_IS_LATEST = """NOT EXISTS (SELECT 1 FROM copies AS later WHERE later.key = copies.key
                AND (later.entry, later.segment) > (copies.entry, copies.segment))"""
"""Two mergers may each have copied a row. Both must take the same copy for the one to keep."""
_DELETED = -1
"""The id of the hours of sessions that are gone. They still count against a quota."""

Position = tuple[float, str]
"""A session's `updated_at` and key."""


class Found(NamedTuple):
    address: Address
    position: Position
    detail: str


class Contents(NamedTuple):
    rows: int
    needed: int


class Waiting(NamedTuple):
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
        self.to_purge.update(each for (each,) in self._all(from_before_a_deletion, key))

    def remove_segments(self, keys: Collection[str]) -> None:
        for key in keys:
            self._all("DELETE FROM copies WHERE segment = ?", key)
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
        return set(self._all(query, segment))

    def find(
        self, wanted: Filter, order: Order, after: Position | None, limit: int, up_to: str = ""
    ) -> list[Found]:
        source, values = _select(wanted, order)
        if after and order == "id":
            source, values = f"{source} AND key > ?", [*values, after[1]]
        elif after:
            source, values = f"{source} AND (updated_at, key) < (?, ?)", [*values, *after]
        if up_to:
            source, values = f"{source} AND key <= ?", [*values, up_to]
        sorting = "key" if order == "id" else "updated_at DESC, key DESC"
        query = f"SELECT id, agent, session, tenant, updated_at, key {source} ORDER BY {sorting}"
        detail = "SELECT detail FROM details WHERE id = ?"
        return [
            Found(Address(*address), (at, key), self._one(detail, id)[0])
            for id, *address, at, key in self._all(f"{query} LIMIT ?", *values, limit)
        ]

    def count(self, wanted: Filter) -> int:
        source, values = _select(wanted, "recent")
        return int(self._one(f"SELECT count(*) {source}", *values)[0])

    def totals(self, wanted: Filter) -> list[Totals]:
        since = None if wanted.since is None else hour_of(wanted.since)
        tests = {
            "agent = ?": wanted.agent,
            "tenant = ?": wanted.tenant,
            "id != ?": _DELETED,
            "hour >= ?": since,
            "hour < ?": wanted.until,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        query = f"""
            SELECT hour, agent, tenant, sum(turns), group_concat(failures), sum(input), sum(output),
                   sum(cost), max(unpriced), sum(approvals)
            FROM hours WHERE {" AND ".join(given)} GROUP BY 1, 2, 3 ORDER BY 1 DESC, 2, 3
        """
        return [_totals(*each) for each in self._all(query, *given.values())]

    def waiting(self) -> list[Waiting]:
        query = """SELECT agent, count(*), min(waiting_since) FROM sessions INDEXED BY waiting
                   WHERE waiting_since NOT NULL AND NOT is_sub_agent GROUP BY agent"""
        return [Waiting(*each) for each in self._all(query)]

    def unfinished(self, but_for: Collection[str], limit: int) -> list[Found]:
        """The sessions of other agents that have work to do, or wait for something."""
        query = """SELECT agent, session, tenant, updated_at, key, detail
                   FROM sessions JOIN details USING (id) WHERE session != '' AND NOT may_expire
                   AND agent NOT IN (SELECT value FROM json_each(?)) LIMIT ?"""
        rows = self._all(query, orjson.dumps(list(but_for)).decode(), limit)
        return [Found(Address(*address), (at, key), detail) for *address, at, key, detail in rows]

    def running(self, tenant: str) -> set[str]:
        query = """SELECT key FROM sessions INDEXED BY active WHERE status IN ('running', 'waiting')
                   AND status = 'running' AND tenant = ? AND NOT is_sub_agent"""
        return {key for (key,) in self._all(query, tenant)}

    def changed_at(self, keys: Iterable[str]) -> dict[str, float]:
        query = "SELECT key, updated_at FROM sessions WHERE key = ? AND session != ''"
        return dict(pair for key in keys for pair in self._all(query, key))

    def cost_since(self, tenant: str, hour: int) -> float:
        query = "SELECT total(cost) FROM hours WHERE tenant = ? AND hour >= ?"
        return float(self._one(query, tenant, hour)[0])

    def forget_spending_before(self, at: float) -> None:
        self._all("DELETE FROM hours WHERE id = ? AND hour < ?", _DELETED, hour_of(at))

    def size_of(self, tenant: str) -> int:
        return int(self._one("SELECT total(size) FROM sessions WHERE tenant = ?", tenant)[0])

    def _replace(self, row: Row, id: int | None, was_deleted: bool | None) -> None:
        if was_deleted:
            self._all("UPDATE hours SET id = ? WHERE id = ?", _DELETED, id)
        if id is not None:
            self._all("DELETE FROM labels WHERE id = ?", id)
            self._all("DELETE FROM hours WHERE id = ?", id)
        insert = f"INSERT OR REPLACE INTO sessions VALUES (?{', ?' * len(_COLUMNS)})"
        id = self._db.execute(insert, (id, *row[: len(_COLUMNS)])).lastrowid
        self._all("INSERT OR REPLACE INTO details VALUES (?, ?)", id, row.detail)
        self._db.executemany("INSERT INTO labels VALUES (?, ?)", ((e, id) for e in row.labels))
        hours: list[tuple[Any, ...]] = [
            (hour, turns, orjson.dumps(failures).decode() if failures else None, *rest, 0)
            for hour, (turns, failures, *rest) in row.hours
        ]
        hours += [(hour_of(at), 0, None, 0, 0, 0, False, 1) for at in row.approvals]
        self._db.executemany(
            f"INSERT INTO hours VALUES (?{', ?' * 10})",
            ((id, row.tenant, row.agent, *each) for each in hours),
        )

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()

    def _all(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, values).fetchall()


def _select(wanted: Filter, order: Order) -> tuple[str, list[Any]]:
    """The FROM and WHERE clauses. Whatever a caller gave is in the values, never in the text."""
    has_no_branch = (
        "NOT EXISTS (SELECT 1 FROM sessions AS b WHERE b.branch_of = s.key AND b.branch_of != '')"
    )
    tests: list[tuple[str, Any]] = [
        *((f"{name} = ?", getattr(wanted, name)) for name in _COLUMNS if hasattr(wanted, name)),
        ("(waiting_since NOT NULL) = ?", wanted.needs_input),
        ("updated_at >= ?", wanted.since),
        ("updated_at < ?", wanted.until),
        ("instr(text, ?)", wanted.search),
        *(("id IN (SELECT id FROM labels WHERE label = ?)", each) for each in wanted.labels),
    ]
    given = [(test, value) for test, value in tests if value is not None]
    source, needs = _narrowest_index(wanted, order)
    clauses = ["session != ''", needs, *(test for test, _ in given)]
    # While a branch lives, deleting its source must still be able to find it.
    clauses += [has_no_branch] if wanted.may_expire else []
    return f"FROM sessions AS s {source} WHERE {' AND '.join(clauses)}", [v for _, v in given]


def _narrowest_index(wanted: Filter, order: Order) -> tuple[str, str]:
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


def _totals(
    hour: int, agent: str, tenant: str, turns: int, codes: str | None, *sums: Any
) -> Totals:
    input_tokens, output_tokens, cost, unpriced, approvals = sums
    failures: dict[str, int] = {}
    for code, count in (pair for each in orjson.loads(f"[{codes or ''}]") for pair in each):
        failures[code] = failures.get(code, 0) + count
    return Totals(
        agent=agent,
        tenant=tenant or None,
        hour=moment(hour),
        turns=turns,
        failures=failures,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost=None if unpriced else round(cost, 9),
        waiting_approvals=approvals,
    )
