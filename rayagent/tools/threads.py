"""Running users' sync code off the event loop.

The threads are daemons and belong to no pool: any number can run at once, and one that never
returns holds up neither other calls nor the process's exit.
"""

import asyncio
import contextvars
import inspect
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class Captured:
    """A value or an exception. Futures mistreat some of those: StopIteration, SystemExit."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class UserThread:
    """A thread that runs functions one after another, and ends when it is no longer held."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._abandoned: Future[Captured] | None = None
        threading.Thread(target=_work, args=[self._jobs], name="rayagent-tool", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    @property
    def is_stuck(self) -> bool:
        """Whether it still runs a function that its caller gave up on."""
        return self._abandoned is not None and not self._abandoned.done()

    async def run(self, function: Callable[[], Any]) -> Any:
        future: Future[Captured] = Future()
        self._jobs.put(partial(contextvars.copy_context().run, _fulfil, future, function))
        try:
            captured = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._abandoned = future
            raise
        return captured.unwrap()


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def call(function: Callable[[], Any], thread: UserThread | None = None) -> Any:
    """Await an async function, or run a sync one in `thread` or else in a thread of its own."""
    value = function() if is_async(function) else await (thread or UserThread()).run(function)
    # A lambda or a decorator's wrapper can be sync and still hand back a coroutine.
    return await value if inspect.isawaitable(value) else value


def _work(jobs: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    for job in iter(jobs.get, None):
        job()


def _fulfil(future: Future[Captured], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            captured = Captured(function())
        except BaseException as error:
            captured = Captured(error=error)
        future.set_result(captured)
