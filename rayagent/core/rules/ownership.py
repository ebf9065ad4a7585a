"""A session passes from one owner to the next."""

from typing import Literal

from rayagent.core import milestones as m
from rayagent.core.state import State


def acquire(state: State, owner: str) -> list[m.Milestone]:
    """The first milestones of a new owner. If the last one did not release, it crashed."""
    if state.owner == owner:
        return [m.Acquired(owner)]
    turn = state.turn
    crashed = turn.id if turn and not turn.parked and state.owner else ""
    return [m.Acquired(owner, crashed), *_abandon_attempt(state, "crash")]


def release(state: State) -> list[m.Milestone]:
    return [*_abandon_attempt(state, "handover"), m.Released()] if state.busy else []


def due(state: State) -> float | None:
    """When the session next needs an owner though nobody asks: zero for now, None for never."""
    if state.busy:
        return 0
    return min(deadlines(state), default=None)


def deadlines(state: State) -> list[float]:
    """When timers fire and questions expire. A sub-agent's questions expire in its own session."""
    pending = state.turn.pending.values() if state.turn else ()
    expiries = [each.expires_at.timestamp() for each in pending if each.expires_at and not each.via]
    return expiries + [each.due for each in state.timers.values()]


def _abandon_attempt(state: State, reason: Literal["crash", "handover"]) -> list[m.Milestone]:
    turn = state.turn
    if not turn or not turn.attempt:
        return []
    return [m.AttemptAbandoned(turn.id, reason, 0 if turn.attempt.cut else turn.crashes + 2)]
