"""Sharing a model: among tenants when its calls have to wait, and after its provider's 429."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

from rayagent.core.fair_queue import FairQueue, Lane
from rayagent.core.replies import Failure, Reply

_NARROWEST_GAP, _FIRST_GAP, _WIDEST_GAP = 0.002, 0.05, 10.0
_NARROWING = 0.95
"""With each call. A 429 doubles the gap, so at a steady limit about one call in 14 meets it."""
_REMEMBERED_FOR = 60.0


class FairGate:
    """A semaphore whose waiters are served as a `FairQueue` says."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiters = FairQueue[asyncio.Future[None]]()

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiters)

    @asynccontextmanager
    async def hold(self, lane: Lane) -> AsyncIterator[None]:
        self._waiters.add(turn := asyncio.get_running_loop().create_future(), lane)
        try:
            self._serve()
            await turn
            yield
        finally:
            self._free += turn not in self._waiters and not turn.cancelled()
            self._waiters.discard(turn)
            self._serve()

    def _serve(self) -> None:
        while self._free and self._waiters:
            self._waiters.serve(turn := next(iter(self._waiters)))
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)


class PaceCalls(Protocol):
    async def wait_for_pace(self, model: str, lane: Lane) -> int:
        """Return when a call may start, with how often the pace has been slowed so far."""

    async def slow_down(self, model: str, seen: int | None) -> None:
        """`seen` is what the refused call was told as it started, or None if it did not wait."""


@dataclass(slots=True)
class _Pace:
    gap: float = 0
    """Between the starts of two calls."""
    started_at: float = -math.inf
    slowdowns: int = 0
    slowed_at: float = -math.inf
    gate: FairGate = field(default_factory=lambda: FairGate(1))


class Paces(PaceCalls):
    """One for a deployment."""

    def __init__(self) -> None:
        self._paces = defaultdict[str, _Pace](_Pace)

    async def wait_for_pace(self, model: str, lane: Lane) -> int:
        pace, clock = self._paces[model], asyncio.get_running_loop().time
        async with pace.gate.hold(lane):
            while (wait := pace.started_at + pace.gap - clock()) > 0.001:
                await asyncio.sleep(wait)
            pace.started_at, pace.gap = clock(), pace.gap * _NARROWING
            return pace.slowdowns

    async def slow_down(self, model: str, seen: int | None) -> None:
        now = asyncio.get_running_loop().time()
        for name, each in list(self._paces.items()):
            if now - each.slowed_at > _REMEMBERED_FOR and not each.gate.is_wanted:
                del self._paces[name]
        pace = self._paces[model]
        # Calls that started before the last slowdown say nothing about the new pace.
        if seen == pace.slowdowns or not pace.gap:
            pace.gap = (
                min(max(2 * pace.gap, _NARROWEST_GAP), _WIDEST_GAP) if pace.gap else _FIRST_GAP
            )
            pace.slowdowns, pace.slowed_at = pace.slowdowns + 1, now


class Pacing:
    """One for a process. It asks for the pace only of a model that has refused it lately."""

    def __init__(self, paces: PaceCalls) -> None:
        self._paces = paces
        self._paced_until: dict[str, float] = {}

    async def call(
        self,
        model: str,
        lane: Lane,
        longest_wait: float | None,
        ask: Callable[[], Awaitable[Reply]],
    ) -> Reply:
        clock, seen = asyncio.get_running_loop().time, None
        if clock() < self._paced_until.get(model, 0):
            try:
                async with asyncio.timeout(longest_wait):
                    seen = await self._paces.wait_for_pace(model, lane)
            except TimeoutError:
                message = "The model is at its rate limit, and other calls are ahead of this one."
                failure = Failure(
                    "transient", "rate_limited", message, longest_wait, overloaded=True
                )
                return Reply(failure=failure)
        reply = await ask()
        if reply.failure and reply.failure.code == "rate_limited":
            still = {name: until for name, until in self._paced_until.items() if until > clock()}
            self._paced_until = still | {model: clock() + _REMEMBERED_FOR}
            await self._paces.slow_down(model, seen)
        return reply
