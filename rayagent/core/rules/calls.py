"""Which of a step's calls run now, which wait for a person, and which are refused unrun."""

import json
from datetime import UTC, datetime

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Pending, PendingKind
from rayagent.core.output import Output
from rayagent.core.rules import background, budgets, duplicate_writes
from rayagent.core.rules.context import RuleContext
from rayagent.core.rules.outcomes import end_call, result_of
from rayagent.core.state import CallState

_INVALID_CALLS_BEFORE_SCHEMA = 2


def advance(ctx: RuleContext) -> list[m.Milestone]:
    turn = ctx.turn
    if given_up := _give_up_on_child(ctx):
        return given_up
    for pending in turn.pending.values():
        if pending.expires_at and ctx.now >= pending.expires_at.timestamp() and not pending.via:
            return _expire(ctx, pending)
    if repeated := _answer_repeat(ctx):
        return repeated
    group = {call.id for call in _current_group(ctx)}
    for call in turn.open_calls:
        if (moment := background.moves_at(ctx, call)) is not None and ctx.now >= moment:
            return background.move(call)
        if call.id in turn.pending or call.ticket or call.child:
            continue
        # People are asked about the whole step at once, though its calls then run in order.
        awaited = _awaited(call)
        if (awaited or call.id in group) and (refusal := _refuse(ctx, call)):
            return refusal
        if awaited:
            return [_hold(ctx, call, awaited)]
    if turn.parked or runnable(ctx):
        return []
    needs_answer = any(not each.via for each in turn.pending.values()) or any(
        call.child.needs_answer for call in turn.open_calls if call.child
    )
    return [m.TurnParked(turn.id, for_children=not needs_answer)]


def runnable(ctx: RuleContext) -> list[CallState]:
    pending = ctx.turn.pending
    unsettled = any(each.kind == "settlement" for each in pending.values())
    return [
        call
        for call in _current_group(ctx)
        if not call.is_with_child and (call.running or not (unsettled or call.id in pending))
        if not (unsettled and call.check.runs_on == "script")
    ]


def wind_down(ctx: RuleContext) -> list[m.Milestone]:
    """End the open calls of a turn that is stopping.

    A call with a ticket or a sub-agent is left to its job, since only the supervisor or the child
    knows whether it took effect.
    """
    turn = ctx.turn
    scripts_with_a_call = {call.script for call in turn.open_calls}
    left = [call for call in turn.open_calls if call.id not in scripts_with_a_call]
    if given_up := _give_up_on_child(ctx):
        return given_up
    for call in left:
        if not (call.ticket or call.child):
            when = "while this call ran" if call.running else "before this call ran"
            return end_call(ctx, call, "cancelled", Output(f"The turn was stopped {when}."))
    if not turn.parked and all(call.is_with_child for call in left):
        return [m.TurnParked(turn.id, for_children=True)]
    return []


def _answer_repeat(ctx: RuleContext) -> list[m.Milestone]:
    """Models that write calls as text often repeat what has just succeeded. It is not run again.

    Reads do run, unless the whole step is repeated and all of it succeeded, since they may look at
    what the other calls change.
    """
    turn, earlier = ctx.turn, ctx.turn.last_results
    if not ctx.policy.model.text_calls:
        return []
    calls = [call for call in turn.step.calls if not call.script]
    nothing_changes = {call.digest for call in calls} == earlier.keys() and all(
        ended.outcome == "ok" for ended in earlier.values()
    )
    for call in calls:
        changes_things = _changes_things(ctx, call) or call.check.runs_on == "script"
        ended = earlier.get(call.digest)
        if ended is None and changes_things and not call.check.problem:
            # A new write may undo an earlier one, as in "on, off, on", so what follows is meant.
            break
        if call.ended or call.attempts or call.id in turn.pending:
            continue
        if ended and ended.outcome == "ok" and (changes_things or nothing_changes):
            return [result_of(call, "ok", Output(ended.text, ended.images))]
    return []


def _give_up_on_child(ctx: RuleContext) -> list[m.Milestone]:
    """End a call whose sub-agent this runtime no longer serves, since it would never report."""
    for call in ctx.turn.open_calls:
        child = call.child if call.is_with_child else None
        if child and child.address.agent not in ctx.policy.served and not child.outbox.owed:
            output = Output("The sub-agent was renamed or removed before it had answered.")
            return end_call(
                ctx, call, "error" if call.check.effect == "read" else "unknown", output
            )
    return []


def _current_group(ctx: RuleContext) -> list[CallState]:
    """The calls that may run now.

    A step's calls are split, in order, into groups that run in parallel. A serial call is a group
    by itself. This is what is unfinished of the first group that has anything unfinished.
    """
    if inner := [call for call in ctx.turn.open_calls if call.script]:
        return inner
    groups: list[list[CallState]] = []
    for call in ctx.turn.step.calls:
        if groups and _may_join(ctx, groups[-1], call):
            groups[-1].append(call)
        else:
            groups.append([call])
    for group in groups:
        if unfinished := [call for call in group if call.ended is None]:
            return unfinished
    return []


def _may_join(ctx: RuleContext, group: list[CallState], call: CallState) -> bool:
    first, delegates = group[0].check, call.check.runs_on == "agent"
    room = ctx.limits.max_parallel_agents if delegates else ctx.limits.max_parallel_tools
    same_lane = delegates == (first.runs_on == "agent") and not (first.serial or call.check.serial)
    return same_lane and len(group) < room


def _changes_things(ctx: RuleContext, call: CallState) -> bool:
    spec = ctx.policy.tools.get(call.tool)
    return call.check.effect != "read" or bool(spec and spec.changes_files)


def _awaited(call: CallState) -> PendingKind | None:
    if call.check.approval and not call.approved:
        return "approval"
    return "result" if call.check.runs_on == "client" else None


def _hold(ctx: RuleContext, call: CallState, kind: PendingKind) -> m.CallHeld:
    timeout = ctx.limits.approval_timeout
    expires_at = datetime.fromtimestamp(ctx.now + timeout, UTC) if timeout else None
    pending = Pending(
        call_id=call.id, tool=call.tool, arguments=call.arguments, kind=kind, expires_at=expires_at
    )
    return m.CallHeld(ctx.turn.id, pending)


def _expire(ctx: RuleContext, pending: Pending) -> list[m.Milestone]:
    turn = ctx.turn
    output = Output("Nobody answered in time, so this call counts as denied and did not run.")
    return [
        m.CallAnswered(turn.id, pending.call_id, pending.kind, False, reason=m.EXPIRED),
        *end_call(ctx, turn.call(pending.call_id), "denied", output),
    ]


def _refuse(ctx: RuleContext, call: CallState) -> list[m.Milestone]:
    if write := duplicate_writes.find_original(ctx, call):
        known = "did take effect" if write.status == "applied" else "has an unknown outcome"
        text = (
            f"Refused, and not run: an identical call {known}, and repeating it could do the same "
            "thing twice. Check with a read and tell the user. It can run once they ask again."
        )
        return end_call(ctx, call, "error", Output(text), duplicate_of=write.effect.call_id)
    if objection := _defect(ctx, call) or (not call.attempts and _objection(ctx, call)):
        return end_call(ctx, call, "error", Output(objection))
    return []


def _defect(ctx: RuleContext, call: CallState) -> str:
    spec, problem = ctx.policy.tools.get(call.tool), call.check.problem
    if problem and spec and ctx.turn.failures.get(call.digest, 0) >= _INVALID_CALLS_BEFORE_SCHEMA:
        return f"{problem}\nThe schema of its arguments: {json.dumps(spec.schema.parameters)}"
    if not problem and (spec is None or spec.signature != call.check.signature):
        return f"Not run: the tool {call.tool} was changed or removed after this call was made."
    return problem


def _objection(ctx: RuleContext, call: CallState) -> str:
    turn, limits = ctx.turn, ctx.limits
    if turn.wrap_up or turn.failure_streak >= limits.max_tool_failures:
        return "Not run: this turn is wrapping up, and no more tools will run. Answer the user."
    if limits.max_tool_calls is not None and call.number > limits.max_tool_calls:
        return f"Not run: this turn has used its {limits.max_tool_calls} tool calls."
    if _changes_things(ctx, call) and turn.input.accepted.purpose == "regenerate":
        return "Not run: you are answering again, and may only read. Earlier results stand."
    if call.check.effect != "read" and call.digest in ctx.state.writes_under_way:
        return "Not run: an identical call is in the background. Its result will arrive."
    if call.check.runs_on == "agent" and not limits.max_depth:
        return "Not run: sub-agents may not be nested any deeper. Do the work yourself."
    if call.check.runs_on == "agent" and not budgets.has_room_for_sub_agent(ctx, call):
        return f"Not run: this turn has used its {limits.max_sub_agents} sub-agents. Do without."
    if (failures := turn.failures.get(call.digest, 0)) >= limits.max_identical_failures:
        return (
            f"Blocked, and not run: this same call has failed {failures} times and nothing has "
            "changed since. Try other arguments or another way, or tell the user."
        )
    return ""
