"""Where a call runs: in a task of its own, on a shared worker, or on one of its tool's replicas."""

import asyncio
import logging
import math
from contextlib import suppress
from typing import Any

from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError

from rayagent.cluster.deployment import Deployment
from rayagent.cluster.metrics import CallCounter
from rayagent.cluster.replicas import Replicas, ask_for_room
from rayagent.cluster.resources import watching_resources
from rayagent.cluster.shared_workers import NodeWorker, OwnWorkers
from rayagent.cluster.tasks import TaskRunner
from rayagent.execution.work import (
    Began,
    Emit,
    ModelWork,
    Signal,
    ToolWork,
    Unschedulable,
    Work,
    WorkerLost,
)
from rayagent.placement.interfaces import DirectoryClient
from rayagent.rpc import Disconnected
from rayagent.session.scaling import has_elastic_calls

logger = logging.getLogger(__name__)

_CALM_AFTER = 1.0
MEMORY_FOR_A_WRITE = 200 << 20
"""Twice what a worker takes, so that writes fill at most half of their node."""
MEMORY_FOR_A_READ = 8 * MEMORY_FOR_A_WRITE
"""A node has one supervisor, but in a burst several session actors, which each count their own."""


class RayRunner:
    """`name` is that of the actor that it is in."""

    def __init__(
        self, deployment: Deployment, name: str, directory: DirectoryClient, memory_for_each: int
    ) -> None:
        self._deployment, self._directory = deployment, directory
        self._is_elastic = has_elastic_calls(deployment.scaling)
        self.tasks = TaskRunner(deployment.name, name, memory_for_each)
        self._replicas = Replicas(deployment, directory)
        self._own_workers = OwnWorkers(deployment)
        # Apart, so that no tool can break or hold up a model's stream.
        self._for_models = NodeWorker(deployment.name, "models", name)
        self._for_reads = NodeWorker(deployment.name, "reads", name)
        self._calls, self._overlapped_at = 0, -math.inf
        self._counter = CallCounter()

    async def warm_up(self) -> None:
        with suppress(RayError, Disconnected):
            is_dense = self._deployment.scaling.calls_per_worker > 1
            await (self._own_workers if is_dense else self.tasks).warm_up()

    def prepare_for_a_burst(self) -> None:
        if self._is_elastic and self._deployment.scaling.spare_actors:
            self._for_models.keep_warm()
            if self._deployment.reads:
                self._for_reads.keep_warm()

    async def __call__(self, work: Work, emit: Emit) -> Any:
        try:
            return await self._run(work, emit)
        except (RayError, Disconnected) as error:
            if isinstance(cause := error.__cause__ or error, RuntimeEnvSetupError):
                reason = str(cause).strip().splitlines()[-1][:500]
                raise Unschedulable(f"its runtime_env could not be set up: {reason}") from None
            if isinstance(error, RayTaskError):
                logger.error("A worker could not perform a call: %s", error)
            raise WorkerLost from None

    async def _run(self, work: Work, emit: Emit) -> Any:
        if isinstance(work, ToolWork) and (work.needs.options or work.needs.replicas):
            self._counter.count("own")
            async with watching_resources(work, emit) as emit:
                run = self._replicas.run if work.needs.replicas else self._with_resources
                return await run(work, emit)
        if self._is_elastic and (isinstance(work, ModelWork) or work.needs.may_share_worker):
            shared = self._for_models if isinstance(work, ModelWork) else self._for_reads
            return await self._without_waiting(work, emit, shared)
        is_dense = self._deployment.scaling.calls_per_worker > 1
        if is_dense and (isinstance(work, ModelWork) or not work.needs.alone):
            self._counter.count("shared")
            return await self._own_workers.run(work, emit)
        self._counter.count("own")
        return await (self.tasks.run_in_line if self._is_elastic else self.tasks.run)(work, emit)

    async def _without_waiting(self, work: Work, emit: Emit, shared: NodeWorker) -> Any:
        """Calls are tasks while they come one at a time, as a session's usually do.

        For a second task Ray would start a process, and so it would for the first if its idle
        worker has ended or is in use.
        """
        now = asyncio.get_running_loop().time()
        if self._calls:
            self._overlapped_at = now
        self._calls += 1
        try:
            is_calm = now - self._overlapped_at > _CALM_AFTER
            if is_calm and (not shared.is_warm or await self.tasks.finds_a_warm_worker()):
                self._counter.count("own")
                return await self.tasks.run(work, emit)
            self._counter.count("shared")
            return await shared.run(work, emit)
        finally:
            self._calls -= 1

    async def _with_resources(self, work: ToolWork, emit: Emit) -> Any:
        def relay(signal: Signal) -> None:
            if isinstance(signal, Began):
                asking.cancel()
            emit(signal)

        asking = await ask_for_room(self._directory, work, asker="")
        try:
            return await self.tasks.run(work, relay)
        finally:
            asking.cancel()
