"""Another agent takes over the conversation. The session, with all that it has counted, stays."""

from rayagent.core import milestones as m
from rayagent.core.limits import Limits
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import State
from rayagent.errors import Conflict


def hand_off(state: State, limits: Limits, agent: str) -> m.HandedOff:
    """Raises with what to tell the model, if it may not."""
    turn = state.turn
    assert turn
    if turn.next_agent is not None:
        raise Conflict("Not done: an earlier call of this step has handed the conversation over.")
    if turn.handoffs >= limits.max_handoffs:
        raise Conflict(
            f"Not done: this turn has used its {limits.max_handoffs} handoffs. Answer the user."
        )
    return m.HandedOff(turn.id, agent)


def take_back(ctx: RuleContext) -> list[m.Milestone]:
    """The session's own agent, if the one that had taken over has since been removed."""
    is_gone = ctx.state.active_agent != ctx.policy.active_agent
    return [m.HandedOff(ctx.turn.id, ctx.state.agent)] if is_gone else []
