"""Calls on workers that run many at once."""

import asyncio
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray

from rayagent.cluster import workers
from rayagent.cluster.actors import MANY_CALLERS, QUIET, named_actor, near_here
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.load import this_node
from rayagent.cluster.transport import RayTransport
from rayagent.cluster.workers import SharedWorker
from rayagent.concurrency import Tasks
from rayagent.execution.work import Emit, ToolWork, Work
from rayagent.placement.policy.state import MAX_START_TIMEOUT
from rayagent.placement.supervisors import node_suffix
from rayagent.rpc import Client, Disconnected

_GRACE = 10.0
_KEEP_SPARE_WORKER = 30.0
_PING_EVERY, _END_AFTER_SILENCE = 2.0, 8.0
_CPUS_FOR_EACH = 2

_Worker: Any = ray.remote(**QUIET | MANY_CALLERS)(workers.SharedWorkerActor)
_Client = Client[SharedWorker]


class NodeWorker:
    """A worker that the session actors of a node keep warm between them, for bursts.

    It belongs to none of them, and ends itself once they all stop asking for it. One that is due
    for recycling serves on until its successor is warm, so that no call waits for that.
    """

    def __init__(self, deployment: str, kind: str, actor: str) -> None:
        node = ray.get_runtime_context().get_node_id()
        index = zlib.crc32(actor.encode()) % max(1, int(this_node().cpus / _CPUS_FOR_EACH))
        self._deployment, self._name = deployment, f"{kind}-{node_suffix(node)}-{index}"
        self._generation = 0
        self._client = self._connect()
        self.is_warm = False
        self._needs_recycling = asyncio.Event()
        self._pinging, self._tasks = Tasks(), Tasks()

    def keep_warm(self) -> None:
        if not self._pinging:
            self._pinging.keep_running(self._ping)

    async def run(self, work: Work, emit: Emit) -> Any:
        self.keep_warm()
        client = self._client
        outcome, needs_recycling = await _perform(client, work, emit, self._tasks)
        if needs_recycling and client is self._client:
            self._needs_recycling.set()
        return outcome

    async def _ping(self) -> None:
        while True:
            try:
                while await self._client.call(SharedWorker.keep_warm):
                    await self._move_to_a_successor()
                self.is_warm = True
            except Disconnected:
                self.is_warm = False
            self._needs_recycling.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._needs_recycling.wait(), _PING_EVERY)

    async def _move_to_a_successor(self) -> None:
        self._generation += 1
        successor = self._connect()
        try:
            await successor.call(SharedWorker.keep_warm)
        finally:
            self._client = successor

    def _connect(self) -> _Client:
        name = f"{self._name}-{self._generation}"

        def start() -> Any:
            options = named_actor(_Worker, self._deployment, name, **_on_this_node())
            return options.remote(self._deployment, _END_AFTER_SILENCE)

        transport = RayTransport(start, by_name=True)
        return _Client(transport, kill_if_silent=True, start_timeout=MAX_START_TIMEOUT)


@dataclass(slots=True, eq=False)
class _Own:
    client: _Client
    calls: int = 0
    expiry: asyncio.TimerHandle | None = None


class OwnWorkers:
    """As many as one actor needs for `calls_per_worker`. They end with it."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._limit = deployment.name, deployment.scaling.calls_per_worker
        self._workers: list[_Own] = []
        self._tasks = Tasks()

    async def warm_up(self) -> None:
        await self._with_room().client.call(SharedWorker.keep_warm)

    async def run(self, work: Work, emit: Emit) -> Any:
        worker, needs_recycling = self._with_room(), False
        worker.calls += 1
        try:
            outcome, needs_recycling = await _perform(worker.client, work, emit, self._tasks)
        except Disconnected:
            needs_recycling = True
            raise
        finally:
            worker.calls -= 1
            if needs_recycling and worker in self._workers:
                self._workers.remove(worker)
            if not worker.calls and worker not in self._workers[:1]:
                after = _KEEP_SPARE_WORKER if worker in self._workers else 0
                worker.expiry = asyncio.get_running_loop().call_later(after, self._dismiss, worker)
        return outcome

    def _with_room(self) -> _Own:
        worker = next((each for each in self._workers if each.calls < self._limit), None)
        if worker is None:
            start = partial(_Worker.options(**_on_this_node()).remote, self._deployment, None)
            self._workers.append(worker := _Own(_Client(RayTransport(start))))
        if worker.expiry:
            worker.expiry.cancel()
        return worker

    def _dismiss(self, worker: _Own) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
        self._tasks.start(worker.client.transport.kill())


def _on_this_node() -> dict[str, Any]:
    # Ray ignores a soft affinity if the actor asks for nothing at all.
    return {**near_here(), "memory": 1}


async def kill_if_stuck(worker: Client[Any], grace: float) -> None:
    """A tool that blocks its worker's loop can neither be cancelled nor let others run."""
    try:
        await asyncio.wait_for(worker.call(workers.WorkerProcess.ping), grace)
    except TimeoutError:
        await worker.transport.kill()
    except Disconnected:
        pass


async def _perform(worker: _Client, work: Work, emit: Emit, tasks: Tasks) -> tuple[Any, bool]:
    try:
        return await worker.call(SharedWorker.perform_shared, work, emit=emit)
    except asyncio.CancelledError:
        if isinstance(work, ToolWork):
            tasks.start(kill_if_stuck(worker, _GRACE))
        raise
