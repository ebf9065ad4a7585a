"""What runs inside a worker process: a task for one call, or an actor for many."""

import asyncio
import logging
import math
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import ray
import uvloop
from ray.exceptions import RayActorError

from rayagent.cluster import ray_internals
from rayagent.cluster.actors import collect_less_often, exit_now
from rayagent.cluster.lifespan_closer import Closer
from rayagent.cluster.recycling import Recycling
from rayagent.concurrency import SilenceTimer, Tasks, abandon, take_error
from rayagent.execution.chunks import ChunkCache
from rayagent.execution.work import Emit, ModelWork, Signal, ToolWork, Work, perform
from rayagent.placement.interfaces import DIRECTORY, HostsWrites
from rayagent.placement.supervisors import Ticket
from rayagent.rpc import Server, batching
from rayagent.session.work import is_old_model_call

if TYPE_CHECKING:
    from rayagent.execution.registry import AgentRegistry
    from rayagent.storage.store import Store

logger = logging.getLogger(__name__)

_LOOK_EVERY = 1.0
_ENDED_WITHIN = 5.0
_TASK_WORKER_CLOSES_AFTER = 60.0
_NEARLY_OVER = 0.002
"""A call that ends within this time of a signal needs no message for it."""


class WorkerProcess:
    def __init__(self, deployment: str, close_after: float = math.inf) -> None:
        self._deployment = deployment
        self._registry: AgentRegistry | None = None
        self.closer = Closer(deployment, close_after)
        self._actors: dict[str, Any] = {}
        self._is_warm = False
        self._chunks = ChunkCache()
        self.recycling = Recycling()

    async def registry(self) -> "AgentRegistry":
        if self._registry is None:
            directory = await asyncio.to_thread(ray.get_actor, DIRECTORY, self._deployment)
            deployment = await directory.deployment.options(max_task_retries=-1).remote()
            self._store: Store = deployment.store
            self._registry = self._registry or deployment.load_registry()
        return self._registry

    async def store(self) -> "Store":
        await self.registry()
        return self._store

    async def warm_up(self) -> None:
        """Pay now for the imports and certificates that the first call would wait for."""
        if not self._is_warm:
            await self.registry()
            from rayagent.models import client, connections  # noqa: F401

            await connections.warm_up()
            collect_less_often()
            self._is_warm = True

    async def perform(self, work: Work, emit: Emit) -> Any:
        if isinstance(work, ModelWork) and work.chunks:
            whole = self._chunks.restore(work)
            return whole and await perform(whole, emit, self)
        with self.recycling.watching(work), ExitStack() as during_the_call:
            if isinstance(work, ToolWork):
                registry = await self.registry()
                if registry.agents[work.agent].lifespan:
                    during_the_call.enter_context(self.closer.in_use(registry.lifespans))
            return await perform(work, emit, self)

    async def ping(self) -> None:
        """Answers unless a tool blocks the loop."""

    async def begin(self, ticket: str) -> bool:
        supervisor = Ticket.parse(ticket).supervisor
        for _ in range(2):  # The handle that we have may be that of one which has since retired.
            with self.reaching(supervisor):
                return bool(await self.actor(supervisor).begin.remote(ticket))
        return False

    def actor(self, name: str) -> Any:
        if name not in self._actors:
            self._actors[name] = ray.get_actor(name, self._deployment)
        return self._actors[name]

    @contextmanager
    def reaching(self, name: str) -> Iterator[None]:
        """Carry on if the actor is dead. A successor may take its name."""
        try:
            yield
        except (RayActorError, ValueError):
            self._actors.pop(name, None)


class SharedWorker(WorkerProcess):
    """With `end_after`, it ends itself once it has had no call and no ping for that long."""

    def __init__(self, deployment: str, end_after: float | None) -> None:
        super().__init__(deployment)
        self._end_after, self._calls = end_after, 0
        self._ending: SilenceTimer | None = None
        self._tasks = Tasks()
        self._expect_more()

    async def keep_warm(self) -> bool:
        """Whether it is due for recycling."""
        with self._in_use():
            await self.warm_up()
        return self.recycling.is_due

    async def perform_shared(self, work: Work, emit: Emit) -> tuple[Any, bool]:
        """The outcome, and whether this worker is due for recycling."""
        # A task apart, so that a tool which ignores its cancellation does not count as a call.
        running = asyncio.create_task(self.perform(work, emit))
        with self._in_use():
            try:
                return await asyncio.shield(running), self.recycling.is_due
            finally:
                abandon(running)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._calls += 1
        if self._ending:
            self._ending.cancel()
        try:
            yield
        finally:
            self._calls -= 1
            self._expect_more()

    def _expect_more(self) -> None:
        if self._end_after and not self._calls:
            self._ending = SilenceTimer(self._end_after, lambda: self._tasks.start(self._end()))

    async def _end(self) -> None:
        ending = self._ending
        await self.closer.close()
        if not self._calls and self._ending is ending:  # Or it has been used in the meantime.
            exit_now()


class SharedWorkerActor(Server):
    def __init__(self, deployment: str, end_after: float | None) -> None:
        super().__init__(SharedWorker(deployment, end_after))


class Replica(WorkerProcess, HostsWrites):
    """It ends itself, since only it knows for certain that no call is running."""

    def __init__(self, deployment: str, idle_timeout: float) -> None:
        super().__init__(deployment)
        self._idle_timeout, self._used_at, self._calls = idle_timeout, time.monotonic(), 0
        self._is_leaving = False
        self._tasks = Tasks()
        self._tasks.keep_running(self._watch)

    async def perform(self, work: Work, emit: Emit) -> Any:
        self._calls += 1
        try:
            return await super().perform(work, emit)
        finally:
            self._calls, self._used_at = self._calls - 1, time.monotonic()

    async def ping(self) -> None:
        """A caller asks before each call, and looks for another replica if this one is gone."""
        if self._is_leaving:
            await self._end_if_unused_for(0)
        self._used_at = time.monotonic()

    async def retire_when_done(self) -> None:
        """The deployment is leaving. A write runs on, for the next version to collect."""
        self._is_leaving = True

    async def _watch(self) -> None:
        node = ray.get_runtime_context().get_node_id()
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            is_drained = node in await asyncio.to_thread(ray_internals.draining_nodes)
            self._is_leaving |= is_drained
            # Even then, the last result needs a moment to reach its caller.
            wait = max(0 if self._is_leaving else self._idle_timeout, 2 * _LOOK_EVERY)
            await self._end_if_unused_for(wait)

    async def _end_if_unused_for(self, seconds: float) -> None:
        def is_unused() -> bool:
            return not self._calls and time.monotonic() - self._used_at >= seconds

        if is_unused():
            await self.closer.close()
        if is_unused():  # A call may have come while that took its time.
            exit_now()


class ReplicaActor(Server):
    def __init__(self, deployment: str, idle_timeout: float) -> None:
        super().__init__(Replica(deployment, idle_timeout))


def warm_up(deployment: str) -> None:
    asyncio.run_coroutine_threadsafe(_process(deployment).warm_up(), _loop()).result()


def call(deployment: str, caller: str, number: int, pickled_work: bytes) -> bytes:
    """Returns the outcome with the last signals. Earlier ones go to the calling actor's `hear`.

    A streaming generator would do the same at several times the cost of a whole task.
    """
    if is_old_model_call(pickled_work):
        _wait_to_be_cancelled()
    process, work, signals = _process(deployment), pickle.loads(pickled_work), deque[Signal]()
    urgency, urgent, over = batching.Urgency(), threading.Event(), threading.Event()

    def emit(signal: Signal) -> None:
        signals.append(signal)
        if urgency.is_urgent(signal):
            urgent.set()

    async def run() -> Any:
        # `run_coroutine_threadsafe` hides this task, and never asks it for its cancellation.
        if task := asyncio.current_task():
            task.add_done_callback(take_error)
        try:
            return await process.perform(work, emit)
        finally:
            over.set()
            urgent.set()

    outcome = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        while True:
            urgent.wait(batching.INTERVAL)
            urgent.clear()
            if over.wait(_NEARLY_OVER):
                return pickle.dumps((_take(signals), outcome.result()))
            if signals:
                with process.reaching(caller):  # Waited for, which keeps the batches in order.
                    ray.get(process.actor(caller).hear.remote(number, pickle.dumps(_take(signals))))
    finally:
        # Ray cancels a task by interrupting this thread. If the call does not stop in turn, the
        # task stays open, and its caller kills the worker.
        outcome.cancel()
        over.wait()
        # Ray ends a worker whose task has had a GPU.
        if process.recycling.is_due or (
            isinstance(work, ToolWork) and "num_gpus" in work.needs.options
        ):
            asyncio.run_coroutine_threadsafe(process.closer.close(), _loop()).result()
        if process.recycling.is_due:
            _end_after_this_task()


def _wait_to_be_cancelled() -> None:
    """The caller's release has been replaced on disk, and its deployment is about to be.

    Failing would use up the turn's attempts. The hand-over cancels this, and makes the call again.
    """
    logger.warning("A model call of rayagent 0.1.0 waits for the new release to be deployed.")
    while True:
        time.sleep(batching.INTERVAL)


def _end_after_this_task() -> None:
    ray_internals.end_worker_after_this_task()
    # Python would wait for a thread that a tool has left running.
    last_resort = threading.Timer(_ENDED_WITHIN, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()


def _take(signals: deque[Signal]) -> list[Signal]:
    batch: list[Signal] = []
    while signals:
        signal = signals.popleft()
        if batch and (both := batching.joined(batch[-1], signal)):
            batch[-1] = both
        else:
            batch.append(signal)
    return batch


@cache
def _process(deployment: str) -> WorkerProcess:
    return WorkerProcess(deployment, _TASK_WORKER_CLOSES_AFTER)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the life of the worker, so that connections outlast a task."""
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rayagent.calls", daemon=True).start()
    return loop
