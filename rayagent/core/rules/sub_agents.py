"""Sub-agents. A child is a session of its own, which shares only messages with its parent.

    parent: stores the intent, which names the child; delivers the task; sleeps
    child:  stores the task as its input; runs; delivers a report; sleeps
    parent: stores the report, and goes on

Whatever else happens (a question, an answer, an unknown write, a cancel) is one more message.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.commands import (
    Address,
    Cancel,
    Decide,
    DelegationResult,
    Respond,
    SubAgentReport,
    SubAgentTask,
)
from rayagent.core.limits import Limits
from rayagent.core.output import Output
from rayagent.core.results import ResultStatus, ToolResult
from rayagent.core.rules import budgets, duplicate_writes, files, requests, secrets
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import CallState, Delegation, State
from rayagent.core.workspace import NewFile, for_another_session
from rayagent.errors import Conflict, RayAgentError

_MAX_ANSWER_CHARACTERS = 200_000
_LAST_REPORT = 1 << 62
_LEAST_COST = 1e-9


def child_address(state: State, call: CallState, agent: str) -> Address:
    """The child's id starts with the parent's, so an access rule on a prefix covers both."""
    return Address(agent, f"{state.session[:400]}.{call.id}", state.tenant)


def share_of_budgets(ctx: RuleContext, own: Limits) -> dict[str, Any]:
    """The child's limits, where its share of what this turn has left is lower than its own."""
    turn, limits = ctx.turn, ctx.limits
    siblings = sum(call.check.runs_on == "agent" for call in turn.open_calls)
    share: dict[str, Any] = {
        "turn_timeout": round(max(ctx.time_left, 0.001), 3),
        "max_depth": limits.max_depth - 1,
    }
    if limits.max_turn_tokens is not None:
        share["max_turn_tokens"] = max(
            1, (limits.max_turn_tokens - turn.usage.total_tokens) // siblings
        )
    if limits.max_cost is not None:
        share["max_cost"] = max(_LEAST_COST, (limits.max_cost - (turn.usage.cost or 0)) / siblings)
    if limits.max_tool_calls is not None:
        share["max_tool_calls"] = max(0, (limits.max_tool_calls - turn.calls) // siblings)
    lower = {
        name: value
        for name, value in share.items()
        if getattr(own, name) is None or value < getattr(own, name)
    }
    # Always stated, since what the child may yet use is kept from its siblings.
    return lower | {"max_sub_agents": min(own.max_sub_agents, budgets.sub_agents_for_each(ctx))}


# Sending


def next_message(state: State, call_id: str) -> tuple[Address, SubAgentTask | SubAgentReport]:
    """The recipient and the message: for the child of `call_id` or, if empty, for the parent."""
    if call_id:
        return _task(state, state.call(call_id))
    assert state.delegation
    return state.delegation.began.parent, _report(state, state.delegation)


def blobs_to_copy(state: State, call_id: str) -> dict[str, str]:
    """Our name -> the child's, for those that it must have before it gets the next message."""
    child = state.call(call_id).child if call_id else None
    return (
        {each.blob: _for_a_child(each.blob) for each in child.files if each.blob} if child else {}
    )


def _for_a_child(blob: str) -> str:
    return for_another_session(blob, origin=0)  # A session that was ever deleted takes no task.


def no_answer(call_id: str, why: str) -> SubAgentReport:
    text = f"The sub-agent gave no answer, and may have done part of its task. {why}"
    return SubAgentReport(call_id, _LAST_REPORT, ending=DelegationResult("failed", text))


def _task(state: State, call: CallState) -> tuple[Address, SubAgentTask]:
    assert call.child and state.turn
    answers = (each for each in call.child.answers if each.kind != "settlement")
    return call.child.address, SubAgentTask(
        parent=state.address,
        call=call.id,
        text=call.arguments["task"],
        metadata=state.turn.input.accepted.metadata,
        limits=call.child.limits,
        unknown_writes=duplicate_writes.for_a_child(state),
        writes_under_way=state.writes_under_way,
        answers=tuple(map(_as_command, answers)),
        stop=state.turn.stopping is not None,
        secrets=secrets.for_a_child(state),
        in_batch=state.in_batch,
        files=tuple(
            (each.path, NewFile(kind=each.kind, stored=(_for_a_child(each.blob), each.size)))
            for each in call.child.files
        ),
    )


def _as_command(answered: m.CallAnswered) -> Decide | Respond:
    if answered.kind == "approval":
        return Decide(answered.call, answered.answer is True, answered.by, answered.reason)
    failure: ResultStatus = "ambiguous" if answered.ambiguous else "error"
    status = failure if answered.failed else "ok"
    result = ToolResult(answered.result, status, structured=answered.structured)
    return Respond(answered.call, result, answered.by)


def _report(state: State, delegation: Delegation) -> SubAgentReport:
    turn = state.turn
    return SubAgentReport(
        call=delegation.began.call,
        number=delegation.outbox.written,
        pending=tuple(turn.pending.values()) if turn else (),
        waiting=turn is not None and turn.parked == "answer",
        unknown_writes=tuple(map(replace, state.unknown_writes.values())),
        ending=_ending(state, delegation) if state.delegation_is_over else None,
    )


def _ending(state: State, delegation: Delegation) -> DelegationResult:
    last = delegation.last_turn
    if last is None:
        return DelegationResult("cancelled", "The sub-agent was stopped before it began.")
    if last.stop_reason == "blocked":
        return DelegationResult("failed", f"The sub-agent did not take the task: {last.output}")
    text = last.output[:_MAX_ANSWER_CHARACTERS]
    if len(text) < len(last.output):
        text += "\n[The rest of the answer is left out.]"
    if last.status != "completed":
        why = f"failed: {last.error.message}" if last.error else "was stopped."
        text = f"The sub-agent {why} It may have done part of its task.\n{text}".strip()
    typed, worked = delegation.typed and text == last.output, round(delegation.worked, 3)
    return DelegationResult(
        last.status, text, state.usage, delegation.calls, worked, typed, delegation.sub_agents
    )


# Receiving


def take_task(state: State, task: SubAgentTask, now: float) -> list[m.Milestone]:
    began = m.DelegationBegan(task.parent, task.call, task.writes_under_way, task.in_batch)
    changes = duplicate_writes.merge(state, task.unknown_writes, from_below=False)
    if not state.session and not state.origin:
        accepted = m.InputAccepted(
            text=task.text, metadata=task.metadata, limits=task.limits, source="parent"
        )
        changes += files.change(state, dict(task.files))[0]
        return [began, *changes, m.DelegationStopped() if task.stop else accepted]
    if state.delegation is None or state.delegation.began.call != task.call:
        raise Conflict("Its session was deleted, or its id is in other use.")
    if task.stop:
        return [*changes, *_stop(state, state.delegation)]
    for answer in task.answers:
        # Someone may have answered the child itself, or the question may have expired.
        with suppress(RayAgentError):
            if isinstance(answer, Decide):
                changes += requests.decide(state, answer, now)
            else:
                output = Output(answer.result.text, structured=answer.result.structured)
                changes += requests.respond(state, answer, output, now)
    return changes


def take_report(state: State, report: SubAgentReport) -> list[m.Milestone]:
    turn = state.turn
    call = next((c for c in turn.open_calls if c.id == report.call), None) if turn else None
    if (
        not (turn and call and call.child)
        or call.child.ending
        or report.number <= call.child.last_report
    ):
        return []
    unanswered = [
        each
        for each in report.pending
        if state.answer_to(each.kind, each.call_id) is None and not turn.stopping
    ]
    reported = m.ChildReported(
        turn.id,
        call.id,
        report.number,
        tuple(each.call_id for each in unanswered),
        waiting=report.waiting and len(unanswered) == len(report.pending),
        ending=report.ending,
    )
    held = [
        m.CallHeld(turn.id, mirror)
        for mirror in (each.model_copy(update={"via": call.id}) for each in unanswered)
        if (known := turn.pending.get(mirror.call_id)) is None or known.kind != mirror.kind
    ]
    return [*duplicate_writes.merge(state, report.unknown_writes, from_below=True), reported, *held]


def _stop(state: State, delegation: Delegation) -> list[m.Milestone]:
    if delegation.stopped or state.delegation_is_over:
        return []
    turns = [each.id for each in [*state.queue, state.turn] if each]
    cancels = [fact for each in turns for fact in requests.cancel(state, Cancel(each))]
    return [m.DelegationStopped(), *cancels]
