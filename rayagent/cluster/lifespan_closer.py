"""When a worker closes its agents' lifespans. Ray ends a worker without running any of its code."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import ray

from rayagent.cluster.actors import find_actor
from rayagent.cluster.transport import RayTransport
from rayagent.concurrency import Notifier, Tasks
from rayagent.placement.interfaces import DIRECTORY, DirectoryCalls
from rayagent.rpc import Client, Disconnected

if TYPE_CHECKING:
    from rayagent.execution.lifespans import Lifespans

_LOOK_EVERY = 1.0


class Closer:
    """Closes them when the deployment ends, or after `idle_timeout` seconds without a call.

    Until then it keeps a call open to the directory, and Ray keeps a worker that has one.
    """

    def __init__(self, deployment: str, idle_timeout: float) -> None:
        self._deployment, self._idle_timeout = deployment, idle_timeout
        self._directory = Client[DirectoryCalls](
            RayTransport(partial(ray.get_actor, DIRECTORY, deployment), by_name=True)
        )
        self._lifespans: Lifespans | None = None
        self._calls, self._used_at, self._is_ending = 0, 0.0, False
        self._changed, self._watching, self._delaying = Notifier(), Tasks(), Tasks()

    @contextmanager
    def in_use(self, lifespans: "Lifespans") -> Iterator[None]:
        self._lifespans = lifespans
        self._calls += 1
        if not self._watching:
            self._watching.start(self._watch())
        try:
            yield
        finally:
            self._calls, self._used_at = self._calls - 1, time.monotonic()
            self._changed.notify()

    async def close(self) -> None:
        """For a worker that is about to end."""
        if self._lifespans:
            await self._lifespans.close()
        self._changed.notify()

    async def _watch(self) -> None:
        self._delaying.keep_running(self._delay_shut_down)
        try:
            while self._calls or self._lifespans:
                is_idle = time.monotonic() - self._used_at > self._idle_timeout
                if not self._calls and (is_idle or self._is_ending):
                    await self.close()
                else:
                    await self._changed.wait(_LOOK_EVERY)
        finally:
            self._delaying.cancel()
            self._is_ending = False

    async def _delay_shut_down(self) -> None:
        def end(_: None = None) -> None:
            self._is_ending = True
            self._changed.notify()

        while await find_actor(self._deployment, DIRECTORY):
            with suppress(Disconnected):
                await self._directory.call(DirectoryCalls.delay_shut_down, emit=end)
            await asyncio.sleep(_LOOK_EVERY)
        end()
