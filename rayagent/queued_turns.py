"""Waiting for a turn that may be queued behind one which waits for a person."""

from contextlib import suppress

from rayagent.core.api.schemas import TurnState
from rayagent.errors import Conflict
from rayagent.handles import Session, Turn


async def wait_or_turn_ahead(session: Session, turn: Turn, timeout: float) -> TurnState:
    """As `Turn.wait`, but it gives the turn ahead if that waits for a person."""
    try:
        return await turn.wait(timeout)
    except TimeoutError:
        ahead = (await session.status()).turn
        if ahead is None or ahead.status != "waiting":
            raise
        return ahead


async def wait_unless_held_up(session: Session, turn: Turn) -> TurnState:
    """For a caller that cannot answer an earlier turn's question, and so would wait for ever."""
    while True:
        with suppress(TimeoutError):
            if (state := await wait_or_turn_ahead(session, turn, 0.5)).id == turn.id:
                return state
            raise Conflict(
                f"The input is queued as turn {turn.id}, behind turn {state.id}, which waits for "
                f"an answer to call {state.pending[0].call_id}. Answer that first.",
                code="session_waiting",
            )
