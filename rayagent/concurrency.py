"""Small additions to asyncio: waking waiters, supervising tasks, and timing a silence."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

logger = logging.getLogger(__name__)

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
        if not task.cancelled() and (error := task.exception()):
            logger.error("A background task failed.", exc_info=error)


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
