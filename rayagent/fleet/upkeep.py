"""Work that nobody asks for: storing, building and merging the index, and retention."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from rayagent.concurrency import Tasks
from rayagent.core.api.filters import Filter
from rayagent.core.commands import Address, Delete
from rayagent.core.rules.quotas import DAY
from rayagent.errors import Conflict, RayAgentError
from rayagent.fleet.hosts import Hosts
from rayagent.fleet.settings import FleetSettings
from rayagent.index import merging, scan
from rayagent.index.database import Database, Found, WaitingCount
from rayagent.index.pending import Updates
from rayagent.index.reader import Index
from rayagent.storage.layout import INDEX

logger = logging.getLogger(__name__)

STORE_EVERY = 2.0
_TIDY_WHEN_BUSY, _TIDY_WHEN_QUIET = 10.0, 60.0
_EXPIRED_AT_ONCE = 16
_EXPIRED_PER_ROUND = 2000
"""So that merging and the metrics get their turn while a backlog is erased."""
MOST_STRANDED = 1000


class Upkeep:
    def __init__(
        self,
        index: Index,
        settings: FleetSettings,
        agents: Collection[str],
        hosts: Hosts,
        now: Callable[[], float],
    ) -> None:
        self._index, self._settings, self._agents = index, settings, agents
        self._hosts, self._now = hosts, now
        self._merging = asyncio.Lock()
        self._may_be_incomplete, self._is_busy = asyncio.Event(), False
        self.waiting: list[WaitingCount] = []
        """For metrics, as of the last round."""

    def start(self, tasks: Tasks, is_sweeping: Callable[[], bool]) -> None:
        """Only a runtime that sweeps builds, merges and expires."""
        tasks.keep_running(self._store_updates)
        tasks.keep_running(lambda: self._keep_up(is_sweeping))
        tasks.keep_running(lambda: self._keep_built(is_sweeping))

    def build_if_incomplete(self) -> None:
        if not self._index.progress.done:
            self._may_be_incomplete.set()

    async def unfinished(self, but_for: Collection[str]) -> list[Found]:
        """The sessions of other agents that have work to do, or wait for something."""
        await self._index.catch_up((await self._hosts.unstored(None)).rows)
        await self._index.scan_missing(Filter())
        return await self._index.use(Database.unfinished, but_for, MOST_STRANDED)

    async def purge(self) -> None:
        """Remove from the stored index what it has of sessions that have been deleted."""
        await self._hosts.store_updates()
        async with self._merging:
            await self._index.refresh()
            await merging.merge(self._index, only_to_purge=True)

    async def rebuild(self, from_scratch: bool, report: Callable[[int], None]) -> None:
        if from_scratch:  # Restored journals may be behind their rows, which would then win.
            await self._index.invalidate()
            for key in await self._index.store.keys(INDEX):
                await self._index.store.delete(key)
        await self._index.build(report)
        await self._merge()

    async def note_leases(self, has_an_old_release: bool) -> None:
        """Release 0.1.0 changes sessions and tells the index nothing. Catch up once it has left."""
        store, progress = self._index.store, self._index.progress
        if has_an_old_release:
            progress = await scan.read_progress(store)
            await scan.write_progress(store, progress._replace(beside_an_old_release=True))
            self._index.progress = self._index.progress._replace(beside_an_old_release=True)
        elif progress.beside_an_old_release:
            await self._index.invalidate()
            self._may_be_incomplete.set()

    async def _store_updates(self) -> None:
        while True:
            await asyncio.sleep(STORE_EVERY)
            with _repeated_later("Storing the index"):
                self._is_busy |= await self._hosts.store_updates()

    async def _keep_built(self, is_sweeping: Callable[[], bool]) -> None:
        has_warned = False
        while True:
            await _until(is_sweeping)
            with _repeated_later("Building the index"):
                await self._index.build(lambda _: None)
                if not has_warned:
                    await self._warn_of_stranded_sessions()
                has_warned = True
                await self._may_be_incomplete.wait()
                self._may_be_incomplete.clear()
                continue
            await asyncio.sleep(_TIDY_WHEN_BUSY)

    async def _keep_up(self, is_sweeping: Callable[[], bool]) -> None:
        retentions = filter(None, (self._settings.retention, self._settings.completions_retention))
        longest_pause = min([_TIDY_WHEN_QUIET, *(max(1, e.total_seconds()) for e in retentions)])
        while True:
            self._is_busy, waited = False, 0.0
            if is_sweeping():
                with _repeated_later("Merging the index"):
                    await self._merge()
                    self.waiting = await self._index.use(Database.waiting)
                    await self._index.use(Database.forget_spending_before, self._now() - DAY)
                    await self._expire()
            while waited < min(longest_pause, _TIDY_WHEN_BUSY if self._is_busy else longest_pause):
                await asyncio.sleep(pause := min(STORE_EVERY, longest_pause))
                waited += pause

    async def _merge(self) -> None:
        async with self._merging:
            await self._index.refresh()
            await merging.merge(self._index)
        self.build_if_incomplete()

    async def _expire(self) -> None:
        settings, due = self._settings, Filter(may_expire=True, is_sub_agent=False)
        kinds = (settings.retention, None), (settings.completions_retention, True)
        erased = 0
        for agent in self._agents if self._index.progress.done else ():
            for retention, is_completion in kinds:
                if retention:
                    wanted = replace(due, agent=agent, is_completion=is_completion)
                    erased += await self._erase_idle(wanted, retention)
        if erased:
            self._is_busy = True
            await self.purge()

    async def _erase_idle(self, wanted: Filter, retention: timedelta) -> int:
        async def erase(address: Address) -> bool:
            # The index may be behind, so the session itself has the last word.
            with _repeated_later(f"Erasing the {address}"), suppress(Conflict):
                await self._hosts.submit_without_waking(address, Delete(if_idle_since=wanted.until))
                return True
            return False

        wanted = replace(wanted, until=self._now() - retention.total_seconds())
        after, erased = None, 0
        while erased < _EXPIRED_PER_ROUND and (
            found := await self._index.find(wanted, "recent", after, _EXPIRED_AT_ONCE)
        ):
            erased += sum(await asyncio.gather(*(erase(each.address) for each in found)))
            after = found[-1].position
        return erased

    async def _warn_of_stranded_sessions(self) -> None:
        # No sweep wakes them, so after a crash their last rows would never be made.
        store = self._index.store
        marked = await scan.marked_rows(store, None, self._now(), but_for=self._agents)
        await Updates(marked, []).put(store, self._index.token)
        found = await self.unfinished(but_for=self._agents)
        for agent, count in Counter(each.address.agent for each in found).items():
            logger.warning(
                "%d session(s) of the agent %r have unfinished turns, timers or unknown effects, "
                "and this runtime does not serve it. Unless another does, they are stranded: serve "
                "it again, or see `rayagent sessions list --agent` and settle or delete them.",
                count,
                agent,
            )


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(STORE_EVERY)


@contextmanager
def _repeated_later(what: str) -> Iterator[None]:
    try:
        yield
    except RayAgentError as error:
        logger.warning("%s failed, and will be repeated: %s", what, error)
