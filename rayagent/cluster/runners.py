"""Where a call runs: in a task of its own, on a shared worker, or on one of its tool's replicas."""

import asyncio
import itertools
import logging
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError

from rayagent.cluster import workers
from rayagent.cluster.actors import QUIET, RayTransport, find_actor, named_actor, near_here
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.resources import demand, watching_resources
from rayagent.cluster.workers import WorkerProcess
from rayagent.concurrency import Tasks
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
from rayagent.placement.interfaces import DirectoryCalls, DirectoryClient, Slots
from rayagent.rpc import Client, Died, Disconnected

logger = logging.getLogger(__name__)

_GRACE = 2.0
"""For a cancelled async call to clean up, before its process is killed."""
_SHARED_GRACE = 10.0
_KEEP_SPARE_WORKER = 30.0
_LOOK_FOR_ANOTHER = 1.0
_ASK_FOR_ROOM_EVERY = 10.0
"""Longer than an actor takes to start, or one that has its GPU would evict its neighbours."""

# No retries: whether a call may run again is the session's to decide.
_call_task: Any = ray.remote(**QUIET, max_retries=0)(workers.call)
# Only the end of its process frees what a call has left in a GPU's memory.
_gpu_task: Any = ray.remote(**QUIET, max_retries=0, max_calls=1)(workers.call)
_warm_up_task: Any = ray.remote(**QUIET, max_retries=0)(workers.warm_up)
_Worker: Any = ray.remote(**QUIET)(workers.WorkerActor)
_Replica: Any = ray.remote(**QUIET)(workers.ReplicaActor)
_Client = Client[WorkerProcess]


@dataclass(slots=True, eq=False)
class _Shared:
    client: _Client
    calls: int = 0
    expiry: asyncio.TimerHandle | None = None


class RayRunner:
    def __init__(self, deployment: Deployment, name: str, directory: DirectoryClient) -> None:
        self._deployment, self._name, self._directory = deployment.name, name, directory
        self._listeners: dict[int, Emit] = {}
        self._numbers = itertools.count()
        self._calls_per_worker = deployment.scaling.calls_per_worker
        self._replica_idle_timeout = deployment.scaling.replica_idle_timeout
        self._shared: list[_Shared] = []
        self._replicas: dict[str, tuple[Any, _Client]] = {}
        self._tasks = Tasks()

    async def warm_up(self) -> None:
        with suppress(RayError, Disconnected):
            if self._calls_per_worker > 1:
                await self._shared_worker().client.call(WorkerProcess.warm_up)
            else:
                await _warm_up_task.remote(self._deployment)

    async def __call__(self, work: Work, emit: Emit) -> Any:
        try:
            if isinstance(work, ToolWork) and (work.needs.options or work.needs.replicas):
                async with watching_resources(work, emit) as emit:
                    run = self._on_replica if work.needs.replicas else self._in_task_with_resources
                    return await run(work, emit)
            if self._calls_per_worker > 1 and (isinstance(work, ModelWork) or not work.needs.alone):
                return await self._on_shared_worker(work, emit)
            return await self._in_task(work, emit)
        except (RayError, Disconnected) as error:
            if isinstance(cause := error.__cause__ or error, RuntimeEnvSetupError):
                reason = str(cause).strip().splitlines()[-1][:500]
                raise Unschedulable(f"its runtime_env could not be set up: {reason}") from None
            if isinstance(error, RayTaskError):
                logger.error("A worker could not perform a call: %s", error)
            raise WorkerLost from None

    async def _in_task(self, work: Work, emit: Emit) -> Any:
        options = work.needs.options if isinstance(work, ToolWork) else None
        number = next(self._numbers)
        with _refusals_as_unschedulable():
            task = _gpu_task if options and "num_gpus" in options else _call_task
            task = task.options(**options) if options else task
            running = task.remote(self._deployment, self._name, number, pickle.dumps(work))
        self._listeners[number] = emit
        ended = asyncio.wrap_future(running.future())
        try:
            signals, outcome = pickle.loads(await asyncio.shield(ended))
        except asyncio.CancelledError:
            await _stop(running, ended, gently=isinstance(work, ModelWork) or not work.needs.sync)
            raise
        finally:
            del self._listeners[number]
        for signal in signals:
            emit(signal)
        return outcome

    def hear(self, number: int, pickled_signals: bytes) -> None:
        """From a running task, through the actor that this runner is in."""
        if emit := self._listeners.get(number):
            for signal in pickle.loads(pickled_signals):
                emit(signal)

    async def _on_shared_worker(self, work: Work, emit: Emit) -> Any:
        worker = self._shared_worker()
        worker.calls += 1
        try:
            return await worker.client.call(WorkerProcess.perform, work, emit=emit)
        except Disconnected:
            self._dismiss(worker)
            raise
        except asyncio.CancelledError:
            if isinstance(work, ToolWork):
                self._kill_if_stuck(worker.client, _SHARED_GRACE)
            raise
        finally:
            worker.calls -= 1
            if not worker.calls and worker in self._shared[1:]:
                loop = asyncio.get_running_loop()
                worker.expiry = loop.call_later(_KEEP_SPARE_WORKER, self._dismiss, worker)

    def _shared_worker(self) -> _Shared:
        worker = next((each for each in self._shared if each.calls < self._calls_per_worker), None)
        if worker is None:
            # Ray ignores a soft affinity if the actor asks for nothing at all.
            worker_class = _Worker.options(**near_here(), memory=1)
            transport = RayTransport(partial(worker_class.remote, self._deployment))
            self._shared.append(worker := _Shared(Client(transport)))
        if worker.expiry:
            worker.expiry.cancel()
        return worker

    def _dismiss(self, worker: _Shared) -> None:
        if worker in self._shared:
            self._shared.remove(worker)
            self._tasks.start(worker.client.transport.kill())

    async def _in_task_with_resources(self, work: ToolWork, emit: Emit) -> Any:
        def relay(signal: Signal) -> None:
            if isinstance(signal, Began):
                asking.cancel()
            emit(signal)

        asking = await self._ask_for_room(work, asker="")
        try:
            return await self._in_task(work, relay)
        finally:
            asking.cancel()

    async def _on_replica(self, work: ToolWork, emit: Emit) -> Any:
        tool = f"replica-{work.context.agent}-{work.tool}"
        slots = Slots(tool, work.needs.replicas, tuple(demand(work.needs.options)))
        asking: asyncio.Task[None] | None = None
        index, deaths = -1, 0
        try:
            while True:
                async with self._directory.slot(slots, after=index) as index:
                    name = slots.actor(index)
                    if not asking and not await find_actor(self._deployment, name):
                        asking = await self._ask_for_room(work, tool)
                    replica = await self._replica(name, work)
                    try:
                        await asyncio.wait_for(replica.call(WorkerProcess.ping), _LOOK_FOR_ANOTHER)
                    except TimeoutError:
                        # It may never get its resources, and a running one may be free by now.
                        asking = asking or await self._ask_for_room(work, tool)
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
        with _refusals_as_unschedulable():
            options = named_actor(_Replica, self._deployment, name, **work.needs.options)
            actor = await asyncio.to_thread(
                options.remote, self._deployment, self._replica_idle_timeout
            )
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
                self._kill_if_stuck(replica, _GRACE)
            raise

    async def _ask_for_room(self, work: ToolWork, asker: str) -> asyncio.Task[None]:
        """An idle replica holds its GPU for minutes. Asks now, and on until it is cancelled."""
        ask = partial(
            self._directory.call, DirectoryCalls.make_room, demand(work.needs.options), asker
        )

        async def keep_asking() -> None:
            while True:
                await asyncio.sleep(_ASK_FOR_ROOM_EVERY)
                await ask()

        await ask()
        return asyncio.create_task(keep_asking())

    def _kill_if_stuck(self, worker: _Client, grace: float) -> None:
        """A tool that blocks its worker's loop can neither be cancelled nor let others run."""

        async def check() -> None:
            try:
                await asyncio.wait_for(worker.call(WorkerProcess.ping), grace)
            except (TimeoutError, Disconnected):
                await worker.transport.kill()

        self._tasks.start(check())


@contextmanager
def _refusals_as_unschedulable() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise Unschedulable(f"Ray refuses its resources or runtime_env: {error}") from None


async def _stop(running: Any, ended: asyncio.Future[bytes], gently: bool) -> None:
    """Return once the task has ended, so that the next write does not overlap it."""
    ended.add_done_callback(lambda each: each.cancelled() or each.exception())
    for force in (False, True) if gently else (True,):
        if not ended.done():
            ray.cancel(running, force=force)
            await asyncio.wait([ended], timeout=_GRACE)
