"""The session actor as a Ray actor, and the way from there to workers."""

import asyncio
import os
from typing import Any

import ray

from rayagent.cluster.actors import QUIET, RayCluster, collect_less_often
from rayagent.cluster.deployment import Deployment, pack
from rayagent.cluster.metrics import Metered
from rayagent.cluster.runners import MEMORY_FOR_A_READ, RayRunner
from rayagent.core.api.schemas import ActorInfo
from rayagent.core.fair_queue import Lane
from rayagent.core.replies import Capacity, Reply
from rayagent.execution.calls import Ending, ask_model, run_timed
from rayagent.execution.catalog import Catalog
from rayagent.execution.chunks import ChunkSender
from rayagent.execution.pacing import Pacing
from rayagent.execution.work import Emit, ModelWork, ToolWork, unpickled
from rayagent.index.pending import PendingUpdates
from rayagent.models.credentials import Credentials
from rayagent.models.model import Model, credentials_of, served_as, with_credentials
from rayagent.placement.interfaces import DirectoryCalls, DirectoryClient, Slots
from rayagent.placement.keys import ActorKeys
from rayagent.placement.session_actor import SessionActor
from rayagent.placement.supervisors import Supervisors
from rayagent.rpc import Server
from rayagent.session.dependencies import Dependencies, Executor
from rayagent.storage import codec


class RayCalls:
    def __init__(self, cluster: RayCluster, name: str) -> None:
        self.directory = DirectoryClient(cluster)
        self.runner = RayRunner(cluster.deployment, name, self.directory, MEMORY_FOR_A_READ)
        self.supervisor = Supervisors(cluster)
        self._catalog, self._for_models = Catalog(), ChunkSender(self.runner)

    async def ask(self, work: ModelWork, emit: Emit, lane: Lane) -> Reply:
        if (given := credentials_of(work.model)).has_code:
            # Work travels by plain pickle, which cannot carry a function from a script.
            work = ModelWork(with_credentials(work.model, Credentials()), work.prompt, pack(given))
        if (limit := work.model.max_concurrency) is None:
            return await ask_model(self._for_models, work, emit)
        async with self.directory.slot(Slots(served_as(work.model), limit), lane=lane):
            return await ask_model(self._for_models, work, emit)

    async def run(self, work: ToolWork, emit: Emit) -> Ending:
        return await run_timed(self.runner, work, emit)

    async def capacity(self, model: Model) -> Capacity:
        if (given := credentials_of(model)).has_code:  # The directory runs none of the user's.
            return await self._catalog.capacity(with_credentials(model, unpickled(pack(given))))
        return await self.directory.call(DirectoryCalls.capacity, model)


class SessionActorServer(Server):
    def __init__(self, deployment: Deployment, name: str) -> None:
        cluster = RayCluster(deployment)
        self._deployment, self._calls = deployment, RayCalls(cluster, name)
        info = ActorInfo(id=name, node=cluster.node, pid=os.getpid())
        directory = self._calls.directory
        super().__init__(SessionActor(cluster, directory, deployment.scaling, info, self._prepare))

    async def hear(self, number: int, signals: bytes) -> None:
        """Tasks call this directly."""
        self._calls.runner.tasks.hear(number, signals)

    async def _prepare(self, keys: ActorKeys) -> Dependencies:
        deployment, calls = self._deployment, self._calls
        # Ray may have made this actor out of the one worker that stood ready for calls.
        helpers = [
            calls.runner.warm_up(),
            *([calls.supervisor.warm_up()] if deployment.writes else []),
        ]
        starting_helpers = asyncio.gather(*helpers)
        await asyncio.sleep(0.005)  # So that they start while the imports below block this loop.
        executor = Executor(deployment.load_registry(), calls, keys, pacing=Pacing(calls.directory))
        codec.warm_up()
        await deployment.check_store(ray.util.get_node_ip_address())
        await starting_helpers
        calls.runner.prepare_for_a_burst()  # Only now, since a first session does without.
        collect_less_often()
        updates = PendingUpdates(notifies=deployment.notifies)
        return Dependencies(
            deployment.store, deployment.name, executor, observer=Metered(), updates=updates
        )


RaySessionActor: Any = ray.remote(**QUIET)(SessionActorServer)
