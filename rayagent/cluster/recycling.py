"""When a worker must be replaced, because its tools have made it grow or left a thread running."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from rayagent.execution.work import ToolWork, Work

_MOST_GROWTH = 200 << 20


class Recycling:
    def __init__(self) -> None:
        self.is_due = False
        self._process = psutil.Process()
        self._memory = self._grown = self._first_calls = 0
        self._tools: set[tuple[str, str]] = set()

    @contextmanager
    def watching(self, work: Work) -> Iterator[None]:
        if not isinstance(work, ToolWork):
            yield
            return
        # A tool's first call brings its imports and its setup, which a new worker would need too.
        # Memory cannot be told apart by call, so nothing counts while such a call is running.
        is_first = (tool := (work.agent, work.tool)) not in self._tools
        self._first_calls += is_first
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
        self._tools.add(tool)
        self.is_due |= self._grown > _MOST_GROWTH
