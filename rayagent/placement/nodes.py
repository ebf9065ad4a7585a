"""The directory's watch on nodes: which are being drained, which are busy, which it can leave."""

import asyncio
from contextlib import suppress
from itertools import count

from rayagent.concurrency import Tasks
from rayagent.placement.interfaces import Cluster, Load
from rayagent.placement.policy import events
from rayagent.placement.pool import Pool
from rayagent.placement.recovery import Recoveries
from rayagent.placement.session_actor import SessionActor
from rayagent.placement.supervisors import SUPERVISOR, SupervisorCalls, supervisor_on
from rayagent.rpc import Client, Disconnected

_LOOK_EVERY = 1.0
_LOOKS_PER_MEASUREMENT = 5


class NodeWatch:
    def __init__(self, cluster: Cluster, pool: Pool, recoveries: Recoveries) -> None:
        self._recoveries = recoveries
        self._cluster, self._pool, self._tasks = cluster, pool, Tasks()
        self._retiring: set[str] = set()
        self._stopped_at_last_listing = -1

    async def run(self) -> None:
        pool = self._pool.state
        for look in count(1):
            await asyncio.sleep(_LOOK_EVERY)
            if pool.closed:
                return
            if (draining := await self._cluster.draining_nodes()) != pool.draining:
                self._pool.handle(events.Draining(draining))
            if look % _LOOKS_PER_MEASUREMENT == 0 and (pool.bound or pool.load):
                await self._measure()
            if self._stopped_at_last_listing != self._pool.stopped:
                await self._retire_unused_supervisors()
            # Only this directory knows which sessions were handed over and have yet to wake.
            if pool.home in draining and not (pool.leaving or self._recoveries.are_under_way):
                await self._cluster.move_directory()

    async def _measure(self) -> None:
        """One actor answers for each node. One that is slow to answer keeps the last figure."""
        pool = self._pool.state
        # The oldest, since it measures from when it was last asked.
        hosts = (each for each in reversed(pool.actors.values()) if each.sessions)
        askers = {each.node: each.name for each in hosts}
        load = {node: Load(pool.load.get(node, 0), 0) for node in askers}

        async def ask(node: str) -> None:
            with suppress(Disconnected, TimeoutError):
                async with asyncio.timeout(2 * _LOOK_EVERY):
                    load[node] = await self._pool.client(askers[node]).call(SessionActor.node_load)

        await asyncio.gather(*map(ask, askers))
        cpu = {node: each.cpu for node, each in load.items()}
        self._pool.handle(events.Measured(cpu, sum(each.headroom for each in load.values())))

    async def _retire_unused_supervisors(self) -> None:
        self._stopped_at_last_listing = self._pool.stopped
        for name in await self._cluster.actor_names():
            is_new = name.startswith(SUPERVISOR) and name not in self._retiring
            if is_new and not self._is_used(name):
                self._retiring.add(name)
                self._tasks.start(self._retire(name))

    async def _retire(self, name: str) -> None:
        """Ask until it is gone. It refuses while any result has not been collected."""
        supervisor = Client[SupervisorCalls](self._cluster.find(name))
        try:
            while not self._is_used(name):
                await supervisor.call(SupervisorCalls.retire_if_idle)
                await asyncio.sleep(_LOOK_EVERY)
        except Disconnected:
            self._stopped_at_last_listing = -1  # The next listing shows whether it is really gone.
        finally:
            self._retiring.remove(name)

    def _is_used(self, supervisor: str) -> bool:
        actors = self._pool.state.actors.values()
        return any(supervisor_on(each.node) == supervisor for each in actors)
