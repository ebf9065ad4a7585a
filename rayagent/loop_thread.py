"""An event loop on a thread of its own, for callers that are not async."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from rayagent.errors import ConfigError

T = TypeVar("T")


class LoopThread:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if threading.current_thread() is self._thread:
            work.close()
            raise ConfigError("An async tool or hook cannot block. Make it a plain def.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        """Reads no further than it is asked to. To close or drop it closes `items`."""
        asked: asyncio.Queue[Future[T]] = asyncio.Queue()

        # One task for all the items, since a generator's timeouts belong to the task it runs in.
        async def read() -> None:
            try:
                with suppress(StopAsyncIteration):
                    while True:
                        (await asked.get()).set_result(await anext(items))
            finally:
                if isinstance(items, AsyncGenerator):
                    await items.aclose()

        reading: Future[Any] = self.start(read())
        try:
            while True:
                item: Future[T] = Future()
                if not reading.done():
                    self._loop.call_soon_threadsafe(asked.put_nowait, item)
                    wait([item, reading], return_when=FIRST_COMPLETED)
                if not item.done():
                    reading.result()
                    return
                yield item.result()
        finally:
            reading.cancel()

    def stop(self) -> None:
        """Whatever still runs is cancelled."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())
