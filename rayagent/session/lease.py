"""A runtime's lease, which tells other runtimes to leave its busy sessions alone."""

import asyncio
import logging
from collections.abc import Callable

from rayagent.concurrency import Notifier
from rayagent.errors import RayAgentError
from rayagent.storage import leases
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)


class Lease:
    """Held while any session is awake, so an idle runtime writes nothing."""

    def __init__(
        self, store: Store, runtime: str, now: Callable[[], float], pid: int | None
    ) -> None:
        self._store, self._runtime, self._now, self._pid = store, runtime, now, pid
        self._wanted = Notifier()
        self._held = False

    def want(self) -> None:
        if not self._held:
            self._wanted.notify()

    async def hold(self, needed: Callable[[], bool]) -> None:
        while True:
            if not needed() and not self._held:
                await self._wanted.wait()
            try:
                if needed():
                    self._held = True
                    await leases.renew(self._store, self._runtime, self._now(), self._pid)
                else:
                    await self.give_up()
                    continue
            except RayAgentError as error:
                logger.warning("The lease could not be written: %s", error)
            await asyncio.sleep(leases.LEASE_SECONDS / 4)

    async def give_up(self) -> None:
        if self._held:
            self._held = False
            await leases.give_up(self._store, self._runtime)
