"""Rows made from the journals themselves, for sessions that the index may lack."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import orjson

from rayagent.errors import JournalError
from rayagent.index.rows import Row, row_of
from rayagent.storage import leases
from rayagent.storage.journal import Journal
from rayagent.storage.layout import (
    INDEX_PROGRESS,
    SESSIONS,
    TENANTS,
    folder_name,
    tenant_prefix,
)
from rayagent.storage.markers import due_markers
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)

_AT_ONCE = 32
_LISTED_AT_ONCE = 1000
_AWAKE_READ = 100


class Progress(NamedTuple):
    """How far the sessions that are older than the index have been added to it."""

    after: str = ""
    """The key of the last."""
    done: bool = False
    build: str = ""
    """Random for each, by which a reader knows that what it has read may no longer hold."""
    beside_an_old_release: bool = False


async def read_progress(store: Store) -> Progress:
    try:
        body = orjson.loads(await store.get(INDEX_PROGRESS) or b"")
        return Progress(*(body[name] for name in Progress._fields))
    except (ValueError, KeyError, TypeError):
        return Progress()


async def write_progress(store: Store, progress: Progress) -> None:
    await store.put(INDEX_PROGRESS, orjson.dumps({"format": 2, **progress._asdict()}))


async def begin_if_empty(store: Store, token: str) -> None:
    """A new store has nothing to add, so its index is complete even if no runtime ever sweeps."""
    if await store.get(INDEX_PROGRESS) is None:
        found = await asyncio.gather(*(store.keys(each, limit=1) for each in (SESSIONS, TENANTS)))
        if not any(found):
            await write_progress(store, Progress(done=True, build=token))


async def agent_prefixes(store: Store, agent: str | None, tenant: str | None) -> AsyncIterator[str]:
    """Where the sessions are of one agent or all, and of one tenant or all, in key order."""
    if tenant is None:
        roots = ["", *(f"{TENANTS}{each}/" for each in await store.folders(TENANTS))]
    else:
        roots = [tenant_prefix(tenant)]
    for root in roots:
        for folder in [folder_name(agent)] if agent else await store.folders(root + SESSIONS):
            yield f"{root}{SESSIONS}{folder}/"


async def keys_under(store: Store, prefix: str, after: str) -> AsyncIterator[list[str]]:
    """Those of an agent's sessions that sort after a key, a few at a time."""
    if after > prefix and not after.startswith(prefix):
        return
    folder = after.removeprefix(prefix).removesuffix("/") if after.startswith(prefix) else ""
    while folders := await store.folders(prefix, after=folder, limit=_LISTED_AT_ONCE):
        for start in range(0, len(folders), _AT_ONCE):
            yield [f"{prefix}{each}/" for each in folders[start : start + _AT_ONCE]]
        if len(folders) < _LISTED_AT_ONCE:
            return
        folder = folders[-1]


async def rows_at(store: Store, keys: Iterable[str]) -> list[Row]:
    async def load(key: str) -> Row | None:
        try:
            loaded = await Journal(store, key).load()
        except JournalError as error:
            logger.warning("A session is left out of the listing. %s", error)
            return None
        return row_of(loaded.state, key, loaded.head.entry).with_journal_of(loaded.size.total)

    return [row for row in await asyncio.gather(*map(load, keys)) if row and row.entry]


async def marked_rows(
    store: Store, tenant: str | None, now: float, but_for: Iterable[str] = ()
) -> list[Row]:
    """Those of sessions that may be ahead of the index, for a reader that runs none of them.

    Of those that are awake in a living runtime it takes only a few. They are soon stored anyway.
    """
    alive: dict[str, bool] = {"": False}

    async def is_alive(runtime: str) -> bool:
        if runtime not in alive:
            alive[runtime] = bool(await leases.seconds_left(store, runtime, now))
        return alive[runtime]

    left_out = set(map(folder_name, but_for))
    awake, unattended = list[str](), list[str]()
    for marker in await due_markers(store, now, is_alive):
        is_the_tenants = tenant is None or marker.tenant == (tenant and folder_name(tenant))
        if is_the_tenants and marker.agent not in left_out:
            (awake if await is_alive(marker.runtime) else unattended).append(marker.session_prefix)
    keys = list(dict.fromkeys([*unattended, *awake[:_AWAKE_READ]]))
    pages = (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE))
    return [row for page in pages for row in await rows_at(store, page)]
