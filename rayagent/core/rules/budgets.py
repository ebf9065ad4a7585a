"""The budgets that end a turn, at once or after a last word from the model."""

import math

from rayagent.core import milestones as m
from rayagent.core.rules.context import RuleContext
from rayagent.core.rules.endings import fail
from rayagent.core.state import CallState

WRAP_UP_STEPS = 2
_REPEATS_AFTER_WARNING = 2


def exhausted(ctx: RuleContext) -> m.TurnStopping | None:
    turn, limits = ctx.turn, ctx.limits
    if turn.crashes >= limits.max_crashes:
        return fail(
            turn,
            "crash_loop",
            f"The turn lost its actor {turn.crashes} times without progress. Look in the actor's "
            "log for what kills it, often memory or a hook, or raise Limits(max_crashes=).",
            crashes=turn.crashes,
        )
    if turn.working_since is not None and ctx.time_left <= 0:
        stage, doing = _stage(ctx)
        return fail(
            turn,
            "turn_timeout",
            f"The turn ran out of its {limits.turn_timeout:g} s of working time while {doing}. "
            "Raise Limits(turn_timeout=) if it needs longer.",
            stage=stage,
        )
    return None


def may_cause_crashes(ctx: RuleContext, call: CallState) -> bool:
    return (call.crashes if call.in_background else ctx.turn.crashes) >= ctx.limits.max_crashes


def has_room_for_sub_agent(ctx: RuleContext, call: CallState) -> bool:
    """Earlier calls of the step come first, since they may start at the same moment."""
    ahead = sum(each.number < call.number for each in _sub_agents_to_start(ctx))
    return _sub_agents_left(ctx) > ahead


def sub_agents_for_each(ctx: RuleContext) -> int:
    """How many each of the step's sub-agents that have yet to start may begin in turn."""
    return max(0, _sub_agents_left(ctx) // max(1, len(_sub_agents_to_start(ctx))) - 1)


def _sub_agents_to_start(ctx: RuleContext) -> list[CallState]:
    return [
        each for each in ctx.turn.open_calls if each.check.runs_on == "agent" and not each.child
    ]


def _sub_agents_left(ctx: RuleContext) -> int:
    working = (each.child for each in ctx.turn.open_calls if each.child and each.is_with_child)
    promised: int = sum(each.limits.get("max_sub_agents", 0) for each in working)
    return ctx.limits.max_sub_agents - ctx.turn.sub_agents - promised


def correct_answer(ctx: RuleContext) -> m.Milestone:
    """Send an answer that is not of the output type back, or give up."""
    turn = ctx.turn
    if turn.flaws < ctx.limits.output_attempts:
        return m.Noted(turn.id, f"{turn.flaw} Answer again, with the corrected JSON alone.")
    return fail(
        turn,
        "invalid_output",
        f"{turn.model} gave {turn.flaws} answers that do not fit the output type. The last: "
        f"{turn.flaw} Describe its fields better, or raise Limits(output_attempts=).",
        attempts=turn.flaws,
    )


def warn_or_wrap_up(ctx: RuleContext) -> list[m.Milestone]:
    turn = ctx.turn
    if spent := _spent(ctx):
        reason, what = spent
        advice = "No more tools will run. Tell the user what is done, what is not, and why."
        never_had_any = reason == "max_tool_calls" and not ctx.limits.max_tool_calls
        note = "No tools will run in this turn." if never_had_any else f"{what} {advice}"
        return [m.WrapUpBegan(turn.id, reason), m.Noted(turn.id, note)]
    if turn.repeats == ctx.limits.max_repeats and turn.noted_at_step < turn.steps:
        warning = (
            f"You have repeated the same step {turn.repeats} times with the same results. "
            "Do something else, or answer with what you have."
        )
        return [m.Noted(turn.id, warning)]
    return []


def _spent(ctx: RuleContext) -> tuple[str, str] | None:
    turn, limits = ctx.turn, ctx.limits
    if turn.steps >= limits.max_steps:
        return "max_steps", f"This turn has used its {limits.max_steps} steps."
    if limits.max_tool_calls is not None and turn.calls >= limits.max_tool_calls:
        return "max_tool_calls", f"This turn has used its {limits.max_tool_calls} tool calls."
    if limits.max_turn_tokens and turn.usage.total_tokens >= limits.max_turn_tokens:
        return "max_turn_tokens", f"This turn has used its {limits.max_turn_tokens} tokens."
    # A price can be unknown only after a deploy in the middle of the turn.
    cost = math.inf if turn.usage.cost is None else turn.usage.cost
    if limits.max_cost and turn.usage.total_tokens and cost >= limits.max_cost:
        return "max_cost", "This turn has used its budget."
    if turn.failure_streak >= limits.max_tool_failures:
        return "max_tool_failures", f"{turn.failure_streak} tool calls in a row have failed."
    if turn.repeats >= limits.max_repeats + _REPEATS_AFTER_WARNING:
        return "max_repeats", f"You have repeated the same step {turn.repeats} times."
    return None


def _stage(ctx: RuleContext) -> tuple[str, str]:
    turn = ctx.turn
    if turn.open_calls:
        tools = sorted({call.tool for call in turn.open_calls if call.running})
        return "tool", f"running the tool {', '.join(tools) or turn.open_calls[0].tool}"
    if turn.unchecked:
        return "before_turn", "checking its input"
    if turn.attempt and turn.attempt.cut:
        return "compaction", f"waiting for a summary from {ctx.policy.summary_model.name}"
    if turn.attempt and ctx.streamed():
        return "streaming", f"streaming from {turn.model}"
    return "waiting_for_model", f"waiting for the model {turn.model}"
