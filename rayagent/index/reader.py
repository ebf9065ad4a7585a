"""The index as one process knows it. It reads each segment once, and only when it is asked."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Concatenate, ParamSpec, TypeVar

from rayagent.core.api.filters import Filter, IndexOrder
from rayagent.index import scan, segments
from rayagent.index.database import Database, Found, SortKey
from rayagent.index.rows import Row
from rayagent.storage.layout import INDEX, INDEX_PROGRESS
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")

_READ_AT_ONCE = 8
_ROWS_PER_CHECKPOINT = 1000
_ALL = "~"
"""Sorts after every key."""


class Index:
    def __init__(self, store: Store, token: Callable[[], str]) -> None:
        self.store, self.token = store, token
        self.progress = scan.Progress()
        self._database: Database | None = None
        # One thread, so a caller who has left cannot overlap with the next.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rayagent-index")
        self._refreshing, self._begun, self._finished = asyncio.Lock(), 0, 0
        self._scanned: dict[str, str] = {}
        """While the index is incomplete, how far this reader has read each agent's sessions."""

    async def use(
        self, method: Callable[Concatenate[Database, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        def call() -> R:
            self._database = self._database or Database()
            return method(self._database, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    def close(self) -> None:
        if self._database:
            asyncio.get_running_loop().run_in_executor(self._thread, self._forget)

    async def refresh(self) -> None:
        """Read whatever was stored before this call. Callers who come together share the work."""
        begun_before = self._begun
        async with self._refreshing:
            if self._finished <= begun_before:
                self._begun += 1
                await self._read_new()
                self._finished = self._begun

    async def find(
        self, wanted: Filter, order: IndexOrder, after: SortKey | None, limit: int
    ) -> list[Found]:
        async with aclosing(self._read_journals(wanted)) as reading:
            async for reached in reading:
                if order == "id":  # The order of the scan, so its first sessions may fill the page.
                    found = await self.use(Database.find, wanted, order, after, limit, reached)
                    if len(found) == limit:
                        return found
        return await self.use(Database.find, wanted, order, after, limit)

    async def catch_up(self, unstored: list[Row]) -> None:
        """With the store, and with rows that were taken from their processes before this call.

        In that order nothing is missed, since a row leaves its process only once it is stored.
        """
        await self.refresh()
        await self.use(Database.add, unstored)

    async def scan_missing(self, wanted: Filter) -> None:
        """Have a row for each session of the filter's agent and tenant."""
        async for _ in self._read_journals(wanted):
            pass

    async def build(self, report: Callable[[int], None]) -> None:
        """Store the rows of the sessions that are older than the index, from where that stopped."""
        while not (progress := await scan.read_progress(self.store)).done:
            rows, after = await self._next_rows(progress.after)
            onward = progress._replace(
                after=after, done=not after, build=progress.build or self.token()
            )
            await segments.put(self.store, rows, self.token)
            # Otherwise another builder has got further, or the index was lost in the meantime.
            if await scan.read_progress(self.store) == progress:
                await scan.write_progress(self.store, onward)
            report(sum(bool(each.session) for each in rows))

    async def invalidate(self) -> None:
        """Have every session's row made again."""
        await self.store.delete(INDEX_PROGRESS)
        self.progress = scan.Progress()
        self._scanned.clear()

    async def read(self, key: str) -> list[Row] | None:
        """None if the segment is gone."""
        if (data := await self.store.get(key)) is None:
            return None
        try:
            return await self.use(lambda _: segments.decode(data))
        except segments.Damaged:
            logger.warning("The index is built again, since %s is damaged.", key)
            await self.invalidate()
            await self.store.delete(key)
            return None

    async def _read_new(self) -> None:
        # The progress first, so that the listing has all the rows that it speaks of.
        progress = await scan.read_progress(self.store)
        if self.progress.build not in ("", progress.build):
            self.progress = scan.Progress()
            self._scanned.clear()
            await self.use(lambda _: self._forget())  # The whole store may have been replaced.
        while not await self._read_listed():
            progress = await scan.read_progress(self.store)
        self.progress = progress

    async def _read_listed(self) -> bool:
        """False if a segment was replaced before it could be read."""
        # In this order, or a segment that we merge meanwhile would be taken for one that is gone.
        known = await self.use(lambda database: set(database.segments))
        listed = await self.store.keys(INDEX)
        new, is_whole = [key for key in listed if key not in known], True
        for start in range(0, len(new), _READ_AT_ONCE):
            keys = new[start : start + _READ_AT_ONCE]
            for key, rows in zip(keys, await asyncio.gather(*map(self.read, keys)), strict=True):
                if rows is None:
                    is_whole = False
                else:
                    await self.use(Database.add_segment, key, rows)
        await self.use(Database.remove_segments, known.difference(listed))
        return is_whole

    async def _read_journals(self, wanted: Filter) -> AsyncGenerator[str]:
        """Read what the index may lack, and keep saying up to which key nothing is missing."""
        if self.progress.done:
            return
        async for prefix in scan.agent_prefixes(self.store, wanted.agent, wanted.tenant):
            if reached := max(self._scanned.get(prefix, ""), self.progress.after):
                yield min(reached, prefix + _ALL)
            async for keys in scan.keys_under(self.store, prefix, reached):
                if keys[-1] > self._scanned.get(prefix, ""):  # Another caller may be ahead.
                    await self.use(Database.add, await scan.rows_at(self.store, keys))
                    self._scanned[prefix] = max(keys[-1], self._scanned.get(prefix, ""))
                yield keys[-1]

    async def _next_rows(self, after: str) -> tuple[list[Row], str]:
        """And the key to go on after, if any."""
        rows: list[Row] = []
        async for prefix in scan.agent_prefixes(self.store, None, None):
            async for keys in scan.keys_under(self.store, prefix, after):
                rows += await scan.rows_at(self.store, keys)
                if len(rows) >= _ROWS_PER_CHECKPOINT:
                    return rows, keys[-1]
        return rows, ""

    def _forget(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
