"""Calls on a tool's replicas, which keep their resources and their state between calls."""

import asyncio
from functools import partial
from typing import Any

import ray
from ray.exceptions import RuntimeEnvSetupError

from rayagent.cluster import workers
from rayagent.cluster.actors import QUIET, find_actor, named_actor
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.resources import demand, refusals_as_unschedulable
from rayagent.cluster.shared_workers import kill_if_stuck
from rayagent.cluster.tasks import GRACE
from rayagent.cluster.transport import RayTransport
from rayagent.cluster.workers import WorkerProcess
from rayagent.concurrency import Tasks
from rayagent.execution.work import Emit, ToolWork
from rayagent.placement.interfaces import REPLICA, DirectoryCalls, DirectoryClient, Slots
from rayagent.rpc import Client, Died

_LOOK_FOR_ANOTHER = 1.0
_ASK_FOR_ROOM_EVERY = 10.0
"""Longer than an actor takes to start, or one that has its GPU would evict its neighbours."""

_Replica: Any = ray.remote(**QUIET)(workers.ReplicaActor)
_Client = Client[WorkerProcess]


class Replicas:
    def __init__(self, deployment: Deployment, directory: DirectoryClient) -> None:
        self._deployment, self._directory = deployment.name, directory
        self._idle_timeout = deployment.scaling.replica_idle_timeout
        self._replicas: dict[str, tuple[Any, _Client]] = {}
        self._tasks = Tasks()

    async def run(self, work: ToolWork, emit: Emit) -> Any:
        tool = f"{REPLICA}{work.agent}-{work.tool}"
        slots = Slots(tool, work.needs.replicas, tuple(demand(work.needs.options)))
        asking: Tasks | None = None
        index, deaths = -1, 0
        try:
            while True:
                async with self._directory.slot(slots, after=index) as index:
                    name = slots.actor(index)
                    if not asking and not await find_actor(self._deployment, name):
                        asking = await ask_for_room(self._directory, work, tool)
                    replica = await self._replica(name, work)
                    try:
                        await asyncio.wait_for(replica.call(WorkerProcess.ping), _LOOK_FOR_ANOTHER)
                    except TimeoutError:
                        # It may never get its resources, and a running one may be free by now.
                        asking = asking or await ask_for_room(self._directory, work, tool)
                        continue
                    except Died as error:
                        # It may have just retired. One that can never start dies every time.
                        if (deaths := deaths + 1) > work.needs.replicas or isinstance(
                            error.__cause__, RuntimeEnvSetupError
                        ):
                            raise
                        continue
                    if asking:
                        asking.cancel()
                    return await self._perform_on(replica, work, emit)
        finally:
            if asking:
                asking.cancel()

    async def _replica(self, name: str, work: ToolWork) -> _Client:
        with refusals_as_unschedulable():
            options = named_actor(_Replica, self._deployment, name, **work.needs.options)
            actor = await asyncio.to_thread(options.remote, self._deployment, self._idle_timeout)
        if name not in self._replicas or self._replicas[name][0] != actor:
            self._replicas[name] = actor, Client(RayTransport(lambda: actor))
        return self._replicas[name][1]

    async def _perform_on(self, replica: _Client, work: ToolWork, emit: Emit) -> Any:
        try:
            return await replica.call(WorkerProcess.perform, work, emit=emit)
        except asyncio.CancelledError:
            if work.needs.sync:
                await replica.transport.kill()
            else:
                self._tasks.start(kill_if_stuck(replica, GRACE))
            raise


async def ask_for_room(directory: DirectoryClient, work: ToolWork, asker: str) -> Tasks:
    """An idle replica holds its GPU for minutes. Asks now, and on until it is cancelled."""
    ask = partial(directory.call, DirectoryCalls.make_room, demand(work.needs.options), asker)

    async def keep_asking() -> None:
        while True:
            await asyncio.sleep(_ASK_FOR_ROOM_EVERY)
            await ask()

    await ask()
    asking = Tasks()
    asking.keep_running(keep_asking)
    return asking
