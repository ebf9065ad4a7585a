"""The ways a turn ends."""

from typing import Any

from rayagent.core import milestones as m
from rayagent.core.api.schemas import TurnError
from rayagent.core.state import Input, State, Turn


def fail(turn: Turn, code: str, message: str, **details: Any) -> m.TurnStopping:
    """The turn ends once whatever it has in flight has stopped."""
    kept = "The conversation so far is kept, and the session takes its next input as usual."
    error = TurnError(code=code, message=f"{message} {kept}", details=details)
    return m.TurnStopping(turn.id, "failed", "error", error)


def end(state: State, turn: Turn) -> m.TurnEnded:
    stopping = turn.stopping
    return m.TurnEnded(
        turn=turn.id,
        status=stopping.status if stopping else "completed",
        stop_reason=stopping.reason if stopping else turn.wrap_up or turn.answered or "compacted",
        created_at=turn.input.at,
        started_at=turn.started_at,
        output=turn.kept + turn.text,
        error=stopping.error if stopping else None,
        usage=turn.usage,
        model=turn.model,
        version=turn.version,
        active_agent=state.active_agent or None,
    )


def cancel_queued(queued: Input) -> m.TurnEnded:
    return m.TurnEnded(queued.id, "cancelled", "cancelled", created_at=queued.at)
