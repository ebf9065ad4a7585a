"""Running rows, a bounded number at a time."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial

from rayagent.batches.conversation import Conversation
from rayagent.batches.results import RowResult
from rayagent.batches.rows import Row
from rayagent.errors import InvalidInput, Unavailable
from rayagent.handles import Session
from rayagent.session.scaling import Scaling

logger = logging.getLogger(__name__)

BATCH_SCALING = Scaling(
    sessions_per_actor=200, calls_per_worker=200, idle_timeout=1, spare_actors=0
)
"""Rows share processes, and a finished one soon gives up its place."""

MAX_ATTEMPTS = 10
"""Times the most turns a row may have, this is the number of request ids a session remembers."""
_WARN_EVERY = 60.0


def batch_name(given: str | None) -> str:
    if given is None:
        return f"batch-{secrets.token_hex(4)}"
    if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]{0,63}", given):
        raise InvalidInput(
            "A batch's name is up to 64 letters, digits, dots and dashes, such as 'nightly-7'."
        )
    return given


class Batch:
    def __init__(
        self, session: Callable[[str], Session], name: str | None, concurrency: int, attempts: int
    ) -> None:
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InvalidInput("concurrency is the number of rows at a time, so at least 1.")
        if not isinstance(attempts, int) or not 1 <= attempts <= MAX_ATTEMPTS:
            raise InvalidInput(f"attempts is a number from 1 to {MAX_ATTEMPTS}.")
        self._session, self._name = session, batch_name(name)
        self._concurrency, self._attempts = concurrency, attempts
        self._quiet_until = 0.0

    async def run(self, rows: AsyncIterator[Row]) -> AsyncGenerator[RowResult]:
        """Results as they come. A row keeps its place until its result has been taken."""
        places = asyncio.Semaphore(self._concurrency)
        running: set[asyncio.Task[RowResult]] = set()
        # None says that there are no more rows to start.
        ended: asyncio.Queue[asyncio.Task[RowResult] | None] = asyncio.Queue()

        async def feed() -> None:
            while await places.acquire() and (row := await anext(rows, None)):
                running.add(task := asyncio.create_task(self._result_of(row)))
                task.add_done_callback(ended.put_nowait)

        feeding = asyncio.create_task(feed())
        feeding.add_done_callback(lambda _: ended.put_nowait(None))
        try:
            while running or not feeding.done():
                if task := await ended.get():
                    running.remove(task)
                    yield task.result()
                    places.release()
            # If reading the rows failed, those already paid for have been given first.
            feeding.result()
        finally:
            for each in (feeding, *running):
                each.cancel()
            await asyncio.gather(feeding, *running, return_exceptions=True)

    async def _result_of(self, row: Row) -> RowResult:
        session = partial(self._session, row.session_in(self._name))
        return await Conversation(row, session, self._attempts, self._warn).result(self._name)

    def _warn(self, refusal: Unavailable) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARN_EVERY
            logger.warning("The batch waits, and will try again. %s", refusal.message)
