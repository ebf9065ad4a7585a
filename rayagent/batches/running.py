"""Running rows, a bounded number at a time."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple

from rayagent.batches.conversation import Conversation, Plan
from rayagent.batches.results import RowResult
from rayagent.batches.rows import Row
from rayagent.batches.scoring import Scorer
from rayagent.batches.summary import Summary
from rayagent.core.commands import Send
from rayagent.errors import InvalidInput, Unavailable
from rayagent.models.model import Model
from rayagent.session.scaling import Scaling
from rayagent.session.service.commands import Service

logger = logging.getLogger(__name__)

BATCH_SCALING = Scaling(
    sessions_per_actor=200, calls_per_worker=200, idle_timeout=1, spare_actors=0
)
"""Rows share processes, and a finished one soon gives up its place."""

MAX_ATTEMPTS = 10
"""Times the most turns a row may have, this is the number of request ids a session remembers."""
MAX_SAMPLES = 4096
_WARN_EVERY = 60.0


def batch_name(given: str | None) -> str:
    if given is None:
        return f"batch-{secrets.token_hex(4)}"
    if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]{0,63}", given):
        raise InvalidInput(
            "A batch's name is up to 64 letters, digits, dots and dashes, such as 'nightly-7'."
        )
    return given


class Settings(NamedTuple):
    name: str | None = None
    concurrency: int = 32
    attempts: int = 1
    samples: int = 1
    seed: int | None = None
    scorer: Scorer | None = None


class Batch(AsyncGenerator[RowResult]):
    """Results as they come. The batch runs while they are read, and can be steered meanwhile."""

    def __init__(
        self,
        service: Callable[[], Service],
        agent: str,
        model_name: str,
        rows: AsyncIterator[Row],
        settings: Settings,
    ) -> None:
        name, concurrency, attempts, samples, seed, scorer = settings
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InvalidInput("concurrency is the number of rows at a time, so at least 1.")
        if not isinstance(attempts, int) or not 1 <= attempts <= MAX_ATTEMPTS:
            raise InvalidInput(f"attempts is a number from 1 to {MAX_ATTEMPTS}.")
        if not isinstance(samples, int) or not 1 <= samples <= MAX_SAMPLES:
            raise InvalidInput(f"samples is a number from 1 to {MAX_SAMPLES:,}.")
        if not isinstance(seed, int | None):
            raise InvalidInput("seed is a whole number.")
        self.name, self._service = batch_name(name), service
        self.summary = Summary(samples)
        """Of the results that have been given so far."""
        self._plan = Plan(
            self.name, agent, service, _Warner(), model_name, attempts, samples, seed, scorer
        )
        self._running: dict[asyncio.Task[RowResult], Conversation] = {}
        # It must not refer to this object. To drop that is then enough to stop it.
        self._results = _results(self._plan, rows, concurrency, self._running, self.summary)

    async def groups(self) -> AsyncGenerator[list[RowResult]]:
        """All samples of a row at a time, in their order, once the last of them has ended."""
        unfinished: dict[str, list[RowResult]] = {}
        async with aclosing(self):
            async for result in self:
                unfinished.setdefault(result.id, []).append(result)
                if len(unfinished[result.id]) == self._plan.samples:
                    yield sorted(unfinished.pop(result.id), key=lambda each: each.sample)

    async def pause(self) -> None:
        """Returns once every row has finished its step. None asks the model until `resume`.

        A paused row stays so if this process ends, and goes on when its batch is run again.
        """
        await self._change(paused=True)

    async def resume(self, model: Model | str | None = None) -> None:
        """Go on. With a model, each row's next step goes to that one, paused or not."""
        if model is None:
            return await self._change(paused=False)
        service, agent = self._service(), self._plan.agent
        given = service.with_model(agent, Send(""), model)
        self._plan.keys = given.keys
        own = service.registry.own_model(agent)
        return await self._change(paused=False, model=given.model, replaces=own)

    async def cancel(self) -> None:
        """Start no further row, and cancel those under way. Their results are still given."""
        self._plan.is_cancelled = True
        await self._change(paused=True)

    async def _change(self, **changes: Any) -> None:
        self._plan.settings = replace(self._plan.settings, **changes)
        await asyncio.gather(*(each.apply_settings() for each in self._running.values()))

    async def asend(self, value: None) -> RowResult:
        return await self._results.asend(value)

    async def athrow(self, *error: Any) -> RowResult:
        return await self._results.athrow(*error)

    async def aclose(self) -> None:
        await self._results.aclose()


async def _results(
    plan: Plan,
    rows: AsyncIterator[Row],
    concurrency: int,
    running: dict[asyncio.Task[RowResult], Conversation],
    summary: Summary,
) -> AsyncGenerator[RowResult]:
    """A sample keeps its place until its result has been taken."""
    places = asyncio.Semaphore(concurrency)
    # None says that there are no more rows to start.
    ended: asyncio.Queue[asyncio.Task[RowResult] | None] = asyncio.Queue()

    async def feed() -> None:
        while await places.acquire() and not plan.is_cancelled and (row := await anext(rows, None)):
            for sample in range(plan.samples):
                if sample:
                    await places.acquire()
                conversation = Conversation(plan, row, sample)
                running[task := asyncio.create_task(conversation.result())] = conversation
                task.add_done_callback(ended.put_nowait)

    feeding = asyncio.create_task(feed())
    feeding.add_done_callback(lambda _: ended.put_nowait(None))
    try:
        while running or not feeding.done():
            if task := await ended.get():
                del running[task]
                summary.add(task.result())
                yield task.result()
                places.release()
        # If reading the rows failed, those already paid for have been given first.
        feeding.result()
    finally:
        for each in (feeding, *running):
            each.cancel()
        await asyncio.gather(feeding, *running, return_exceptions=True)


class _Warner:
    def __init__(self) -> None:
        self._quiet_until = 0.0

    def __call__(self, refusal: Unavailable) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARN_EVERY
            logger.warning("The batch waits, and will try again. %s", refusal.message)
