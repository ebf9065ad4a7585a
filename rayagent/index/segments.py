"""A segment is one stored object with the rows of many sessions. It never changes."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Sequence

import orjson

from rayagent.core.state import Tally
from rayagent.index.rows import Row
from rayagent.storage.layout import INDEX
from rayagent.storage.store import Store

MOST_ROWS = 5000
"""So that reading or rewriting one takes a bounded time and memory."""


class Damaged(Exception):
    pass


def new_key(token: str, replacing: Iterable[str] = ()) -> str:
    """It sorts after those that it replaces, so a listing that misses one of them has this."""
    generations = (int(each.removeprefix(INDEX).partition("-")[0]) for each in replacing)
    return f"{INDEX}{max(generations, default=-1) + 1:09d}-{token}.gz"


async def put(store: Store, rows: Sequence[Row], token: Callable[[], str]) -> None:
    for start in range(0, len(rows), MOST_ROWS):
        await store.put(new_key(token()), encode(rows[start : start + MOST_ROWS]))


def encode(rows: Iterable[Row]) -> bytes:
    body = {"format": 2, "fields": Row._fields, "rows": list(rows)}
    # gzip for its checksum as much as for the size.
    return gzip.compress(orjson.dumps(body, default=tuple), compresslevel=1, mtime=0)


def decode(data: bytes) -> list[Row]:
    try:
        body = orjson.loads(gzip.decompress(data))
        known = [(at, name) for at, name in enumerate(body["fields"]) if name in Row._fields]
        rows = (Row(**{name: values[at] for at, name in known}) for values in body["rows"])
        return [row._replace(hours=tuple((h, Tally(*t)) for h, t in row.hours)) for row in rows]
    except (OSError, EOFError, ValueError, LookupError, TypeError, zlib.error) as error:
        raise Damaged from error
