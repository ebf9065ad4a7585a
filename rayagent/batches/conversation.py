"""One row, from its first input to its result.

Nothing here remembers progress. The session id and request ids follow from the row, so sending it
again finds the turns that have ended, and wakes the one that has not.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from rayagent.batches.results import RowResult
from rayagent.batches.rows import Row
from rayagent.core.api.schemas import SessionStatus, TurnError, TurnState
from rayagent.errors import ConfigError, RayAgentError, Unavailable
from rayagent.handles import Session, Turn

T = TypeVar("T")

_LOOK_AGAIN_AFTER = 0.5
_RESEND_AFTER = 10.0
"""Waiting wakes nothing, and a session whose runtime was lost may have no sweep to wake it."""


class RowSession(Session):
    """A row was written beforehand, so none of its turns is leave to repeat an unknown write."""

    _source = "batch"


class Conversation:
    def __init__(
        self,
        row: Row,
        session: Callable[[], Session],
        max_attempts: int,
        on_refusal: Callable[[Unavailable], None],
    ) -> None:
        """`session` is called for each request, and raises once the runtime has closed."""
        self._row, self._session = row, session
        self._max_attempts, self._on_refusal = max_attempts, on_refusal
        self._outputs: list[str] = []
        self._attempts = 1

    async def result(self, batch: str) -> RowResult:
        session = self._session()
        try:
            ending = await self._converse()
        except ConfigError:
            raise  # No other row would fare better.
        except RayAgentError as error:
            failure = TurnError(code=error.code, message=error.message, details=error.details)
            ending = {"status": "failed", "error": failure}
        return RowResult(
            batch=batch,
            id=self._row.id,
            outputs=self._outputs,
            attempts=self._attempts,
            metadata=self._row.metadata,
            agent=session.agent,
            session=session.id,
            **ending,
        )

    async def _converse(self) -> dict[str, Any]:
        for index in range(len(self._row.turns)):
            turn = await self._take_turn(index)
            self._outputs.append(turn.output)
            if turn.status != "completed":
                break
        status = await self._patiently(_at_rest)
        if turn.status == "completed" and status.updated_at != turn.finished_at:
            later = await self._patiently(_after_slow_calls)
            turn = later or turn
            self._outputs[-1] = turn.output
        return {
            "status": "waiting" if status.background else turn.status,
            "output": turn.output,
            "stop_reason": turn.stop_reason,
            "error": turn.error,
            "pending": turn.pending,
            "model": turn.model,
            "unknown_effects": status.unknown_effects,
            "usage": status.usage,
        }

    async def _take_turn(self, index: int) -> TurnState:
        for attempt in range(1, self._max_attempts + 1):
            self._attempts = attempt
            turn = await self._patiently(partial(self._send, index))
            if turn.error is None or turn.error.code == "unknown_outcome":
                break
        return turn

    async def _send(self, index: int, session: Session) -> TurnState:
        turn = await session.send(
            self._row.turns[index],
            request_id=f"turn-{index + 1}-attempt-{self._attempts}",
            metadata=self._row.metadata,
            context=self._row.context,
        )
        return await _wait(session, turn)

    async def _patiently(self, request: Callable[[Session], Awaitable[T]]) -> T:
        while True:
            try:
                return await request(self._session())
            except TimeoutError:
                pass
            except Unavailable as refusal:
                self._on_refusal(refusal)
                await asyncio.sleep(refusal.retry_after * random.uniform(1, 1.5))


async def _at_rest(session: Session) -> SessionStatus:
    """A call in the background outlasts its turn, and leads to another."""
    while (status := await session.status()).status == "running":
        await session.resume()
        await asyncio.sleep(_LOOK_AGAIN_AFTER)
    return status


async def _after_slow_calls(session: Session) -> TurnState | None:
    """The turn that took the last result from the background, if nothing was sent after it."""
    events = session.events(follow=False)
    inputs = [each async for each in events if each.type == "turn.queued"]
    if not inputs or inputs[-1].source != "tool":
        return None
    return await _wait(session, session.turn(inputs[-1].turn_id))


async def _wait(session: Session, turn: Turn) -> TurnState:
    """For the turn, or for one ahead of it that waits for a person."""
    try:
        return await turn.wait(_RESEND_AFTER)
    except TimeoutError:
        ahead = (await session.status()).turn
        if ahead is None or ahead.status != "waiting":
            raise
        return ahead
