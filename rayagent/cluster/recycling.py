"""When a worker must be replaced, because its tools have made it grow or left a thread running."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

import psutil

from rayagent.execution.work import ToolWork, Work

P = ParamSpec("P")
T = TypeVar("T")

_MOST_GROWTH = 200 << 20
_MOST_THREADS, _MOST_LEFT_RUNNING = 256, 3
"""A few may be meant to stay, such as a lifespan's, and a new worker would have them too."""


class _Threads(ThreadPoolExecutor):
    """For `asyncio.to_thread`, whose usual handful a few stuck functions would use up."""

    def __init__(self) -> None:
        super().__init__(_MOST_THREADS)
        self.unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        self.unfinished.add(job := super().submit(function, *args, **kwargs))
        job.add_done_callback(self.unfinished.discard)
        return job


class Recycling:
    def __init__(self) -> None:
        self.is_due = False
        self._process = psutil.Process()
        self._memory = self._grown = self._first_calls = self._calls = 0
        self._tools: set[tuple[str, str]] = set()

    @cached_property
    def _threads(self) -> _Threads:
        asyncio.get_running_loop().set_default_executor(threads := _Threads())
        return threads

    @contextmanager
    def watching(self, work: Work) -> Iterator[None]:
        if not isinstance(work, ToolWork):
            yield
            return
        # A tool's first call brings its imports and its setup, which a new worker would need too.
        # Memory cannot be told apart by call, so nothing counts while such a call is running.
        is_first = (tool := (work.agent, work.tool)) not in self._tools
        self._first_calls += is_first
        self._calls, threads = self._calls + 1, self._threads
        try:
            yield
        except asyncio.CancelledError:
            # No thread can be stopped, and even an async tool may have left one running.
            self.is_due = True
            raise
        finally:
            before, self._memory = self._memory, self._process.memory_info().rss
            self._grown += 0 if self._first_calls else self._memory - before
            self._first_calls -= is_first
            self._calls -= 1
        self._tools.add(tool)
        self.is_due |= self._grown > _MOST_GROWTH
        self.is_due |= not self._calls and len(threads.unfinished) > _MOST_LEFT_RUNNING
