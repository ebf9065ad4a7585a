"""A call as a Ray task, which has its process to itself while it runs."""

import asyncio
import itertools
import math
import pickle
from contextlib import ExitStack, suppress
from typing import Any

import ray

from rayagent.cluster import workers
from rayagent.cluster.actors import QUIET
from rayagent.cluster.load import this_node
from rayagent.cluster.resources import refusals_as_unschedulable
from rayagent.cluster.transport import result_of
from rayagent.concurrency import take_error
from rayagent.execution.work import Emit, ModelWork, ToolWork, Waiting, Work

GRACE = 2.0
"""For a cancelled async call to clean up, before its process is killed."""
_STILL_IDLE_FOR = 0.05
"""A worker that has just ended a task is taken to be there for the next."""
_WARM_ANSWERS_WITHIN = 0.05
_WAIT_IN_LINE = 0.5
_LEAST_AT_ONCE = 8

# No retries: whether a call may run again is the session's to decide. Only a worker whose function
# has `max_calls` can be told to end after its task.
_call: Any = ray.remote(**QUIET, max_retries=0, max_calls=1 << 30)(workers.call)
# Only the end of its process frees what a call has left in a GPU's memory.
_gpu_call: Any = ray.remote(**QUIET, max_retries=0, max_calls=1)(workers.call)
_warm_up: Any = ray.remote(**QUIET, max_retries=0)(workers.warm_up)


class TaskRunner:
    """`memory_for_each` of the node's memory must be there for each task that runs in line."""

    def __init__(self, deployment: str, caller: str, memory_for_each: int) -> None:
        self._deployment, self._caller = deployment, caller
        self._listeners: dict[int, Emit] = {}
        self._numbers = itertools.count()
        self._warming: asyncio.Future[None] | None = None
        self._ended_at = -math.inf
        node = this_node()
        self._line = asyncio.Semaphore(max(2, int(node.cpus)))
        self._at_once = asyncio.Semaphore(max(_LEAST_AT_ONCE, int(node.memory / memory_for_each)))

    async def warm_up(self) -> None:
        await result_of(_warm_up.remote(self._deployment))

    async def finds_a_warm_worker(self) -> bool:
        """Ray does not tell, so an empty task tries. If it finds none, it warms one for later."""
        if asyncio.get_running_loop().time() - self._ended_at < _STILL_IDLE_FOR:
            return True
        if self._warming and not self._warming.done():
            return False
        self._warming = asyncio.ensure_future(self.warm_up())
        self._warming.add_done_callback(take_error)
        done, _ = await asyncio.wait([self._warming], timeout=_WARM_ANSWERS_WITHIN)
        return bool(done)

    async def run_in_line(self, work: Work, emit: Emit) -> Any:
        """Quick calls take turns on a few workers, since that is sooner than a process starts.

        A call that has waited for a while goes ahead, and Ray starts a worker for it. One that
        has run for a while is not quick, and no longer holds up the line.
        """
        with ExitStack() as in_line:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_IN_LINE):
                    await self._line.acquire()
                in_line.callback(self._line.release)
                slow = asyncio.get_running_loop().call_later(_WAIT_IN_LINE, in_line.close)
                in_line.callback(slow.cancel)
            if self._at_once.locked():
                emit(Waiting("Waiting for a process. Its node runs as many as it has memory for."))
            async with self._at_once:
                return await self.run(work, emit)

    async def run(self, work: Work, emit: Emit) -> Any:
        options = work.needs.options if isinstance(work, ToolWork) else None
        number = next(self._numbers)
        with refusals_as_unschedulable():
            task = _gpu_call if options and "num_gpus" in options else _call
            task = task.options(**options) if options else task
            running = task.remote(self._deployment, self._caller, number, pickle.dumps(work))
        self._listeners[number] = emit
        ended = result_of(running)
        try:
            signals, outcome = pickle.loads(await asyncio.shield(ended))
        except asyncio.CancelledError:
            await _stop(running, ended, gently=isinstance(work, ModelWork) or not work.needs.sync)
            raise
        finally:
            del self._listeners[number]
        self._ended_at = asyncio.get_running_loop().time()
        for signal in signals:
            emit(signal)
        return outcome

    def hear(self, number: int, pickled_signals: bytes) -> None:
        """From a running task, through the actor that this is in."""
        if emit := self._listeners.get(number):
            for signal in pickle.loads(pickled_signals):
                emit(signal)


async def _stop(running: Any, ended: asyncio.Future[bytes], gently: bool) -> None:
    """Return once the task has ended, so that the next write does not overlap it."""
    ended.add_done_callback(take_error)
    for force in (False, True) if gently else (True,):
        if not ended.done():
            ray.cancel(running, force=force)
            await asyncio.wait([ended], timeout=GRACE)
