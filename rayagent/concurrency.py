"""Small additions to asyncio: waking waiters, supervising and sharing tasks, timing a silence."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")

_RESTART_PAUSE = 1.0
_SLICES = 4


class Notifier:
    """Wakes whoever is waiting at that moment: a condition variable, without the lock."""

    def __init__(self) -> None:
        self._event: asyncio.Event | None = None

    def notify(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self, timeout: float | None = None) -> None:
        event = self._event = self._event or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await event.wait()

    async def wait_for(self, condition: Callable[[], bool], silence: float) -> None:
        """Until the condition holds, or a `SilenceTimer` of that length has run out."""
        overdue = asyncio.Event()
        timer = SilenceTimer(silence, overdue.set)
        try:
            while not (condition() or overdue.is_set()):
                await self.wait(1)
        finally:
            timer.cancel()


def take_error(ended: asyncio.Future[Any]) -> BaseException | None:
    """What it failed with, or None if it succeeded or was cancelled.

    Also the done callback for a task that may never be awaited. asyncio logs an error that nobody
    has asked for. And a cancelled task keeps its traceback until it is asked, which `gather` and
    `shield` do not do. If a variable there holds an `asyncio.timeout`, that refers back to the
    task, and all the variables stay until a garbage collection, which a quiet process seldom runs.
    """
    try:
        return ended.exception()
    except asyncio.CancelledError:
        return None


def abandon(task: asyncio.Task[Any]) -> None:
    """Cancel it without waiting. An error that it ends with is not logged."""
    task.cancel()
    task.add_done_callback(take_error)


class Tasks:
    """Background tasks that nobody awaits. None is garbage collected, and none fails unseen."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._ended)

    def keep_running(self, work: Callable[[], Awaitable[object]]) -> None:
        """For work that others depend on. It is started again after each exception."""

        async def supervise() -> object:
            while True:
                try:
                    return await work()
                except Exception:
                    logger.exception("A background task failed, and is started again.")
                await asyncio.sleep(_RESTART_PAUSE)

        self.start(supervise())

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if error := take_error(task):
            logger.error("A background task failed.", exc_info=error)


class SharedCalls(Generic[T]):
    """Callers who ask for the same thing at the same time wait for one call between them."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, asyncio.Task[T]] = {}
        self._waiters = Counter[asyncio.Task[T]]()

    async def call(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._calls.get(key)
        if task is None or task.done():
            task = self._calls[key] = asyncio.create_task(work())
        self._waiters[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._waiters[task] -= 1
            if not self._waiters[task]:
                del self._waiters[task]
                abandon(task)
                if self._calls.get(key) is task:
                    del self._calls[key]


class SilenceTimer:
    """Calls back once another process has been silent for so long, unless it is cancelled.

    An ordinary timer would also fire after this process itself had been frozen or blocked, before
    it had read the messages that came meanwhile. This one waits in slices, one after another, and
    a pause of any length uses up only one.
    """

    def __init__(self, seconds: float, callback: Callable[[], object]) -> None:
        self._slice, self._callback = seconds / _SLICES, callback
        self._wait(_SLICES)

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self, slices: int) -> None:
        if slices:
            self._timer = asyncio.get_running_loop().call_later(self._slice, self._wait, slices - 1)
        else:
            self._callback()


async def for_each(
    items: Collection[T], work: Callable[[T], Awaitable[object]], at_once: int = 32
) -> None:
    """Several at a time. The first exception stops the rest."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    if len(items) <= 1:
        return await take_turns()
    tasks = [asyncio.create_task(take_turns()) for _ in range(min(at_once, len(items)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        await _stop(tasks)
    return None


async def first_of(*work: Coroutine[Any, Any, T]) -> T:
    """The result or exception of whichever ends first, once the others have been stopped."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _stop(tasks)
    return next(each for each in tasks if each in done).result()


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Unlike `asyncio.to_thread`, a cancel waits for the function, which cannot be stopped."""
    running = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)


async def _stop(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        abandon(task)
    await asyncio.gather(*tasks, return_exceptions=True)
