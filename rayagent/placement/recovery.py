"""Waking the sessions whose actor was lost. A sweep would be later, and may never come."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from rayagent.concurrency import Tasks
from rayagent.core.commands import Address
from rayagent.errors import RayAgentError, Unavailable
from rayagent.placement.policy import events
from rayagent.placement.pool import Pool
from rayagent.session.sweep import SWEEP_INTERVAL
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.markers import Marker, address_of, folders_of, markers_in
from rayagent.storage.retrying import persist
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)

Wake = Callable[[Address, list[Marker]], Awaitable[None]]


class Recoveries:
    def __init__(self, store: Store, runtime: str, pool: Pool, wake: Wake) -> None:
        self._store, self._runtime, self._pool, self._wake = store, runtime, pool, wake
        self._tasks = Tasks()
        self._to_recover: dict[Address, bool] = {}
        """For each recovery under way, whether another was asked for since it began."""

    @property
    def are_under_way(self) -> bool:
        return len(self._tasks) > 0

    def look_for_the_unseen(self) -> None:
        self._tasks.keep_running(self._recover_the_unseen)

    def start(self, address: Address) -> None:
        async def recover() -> None:
            while True:
                self._to_recover[address] = False
                await self._recover(address)
                if not self._to_recover[address]:
                    del self._to_recover[address]
                    return

        if address not in self._to_recover:
            self._tasks.keep_running(recover)
        self._to_recover[address] = True

    async def _recover_the_unseen(self) -> None:
        """Our own sessions whose actors died together with an earlier directory."""
        after, awake = None, set(map(folders_of, self._pool.state.bound))
        while after != "":
            page, after = await persist(
                partial(markers_in, self._store, self._runtime, after or "")
            )
            for marker in page:
                if marker.folders not in awake:
                    address = await persist(partial(address_of, self._store, marker))
                    if address and address not in self._pool.state.bound:
                        self.start(address)

    async def _recover(self, address: Address) -> None:
        """Wake a session that has work and no actor."""
        journal = Journal(self._store, session_prefix(address))
        while not self._pool.state.closed:
            try:
                if (await journal.load()).state.busy:
                    return await self._wake(address, [])
                return self._pool.handle(events.WasIdle(address))
            except RayAgentError as error:
                if not isinstance(error, Unavailable) or error.code == "owned_elsewhere":
                    return logger.warning("The %s is not resumed: %s", address, error)
                await asyncio.sleep(SWEEP_INTERVAL)
        return None
