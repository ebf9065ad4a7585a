"""Changes to tool calls, in a step or in the background, and to unknown writes."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import assert_never

from rayagent.core import milestones as m
from rayagent.core.api.schemas import UnknownEffect
from rayagent.core.digests import digest, idempotency_key
from rayagent.core.fold import conversation
from rayagent.core.messages import ToolCall, ToolMessage
from rayagent.core.state import CallState, Child, State, StepState, Turn
from rayagent.core.unknown_writes import UnknownWrite

_CLOSED_UNKNOWN_WRITES = 100


def add(state: State, turn: Turn, call: ToolCall, check: m.Check, script: str = "") -> None:
    turn.calls += 1
    arguments = check.arguments_of(call)
    identity = check.identity or digest(call.name, call.arguments if check.problem else arguments)
    turn.step.calls.append(
        CallState(
            call.id,
            turn.id,
            call.name,
            arguments,
            identity,
            turn.calls,
            check,
            script,
            written=call.arguments,
            agent=state.active_agent,
        )
    )


def apply(state: State, milestone: m.CallMilestone, at: float) -> None:
    match milestone:
        case m.CallAnswered():
            _answer(state, milestone)
        case m.CallStarted():
            _start(state, state.call(milestone.call), milestone, at)
        case m.CallWaiting():
            state.call(milestone.call).waiting = bool(milestone.message)
        case m.CallInterrupted():
            call = state.call(milestone.call)
            call.running, call.ticket = False, ""
            call.interruptions += 1
            call.losses += milestone.lost
            call.tainted |= milestone.began and call.check.effect != "read"
        case m.CallDeferred():
            call = state.call(milestone.call)
            call.running, call.ticket, call.handle = False, "", milestone.handle
        case m.CallCancelled():
            state.call(milestone.call).cancel_requested = True
        case m.CallEnded():
            assert state.turn
            _end(state, state.turn, milestone, at)
        case m.BackgroundEnded():
            call = state.background.pop(milestone.call)
            call.running = False
            if milestone.outcome == "unknown":
                mark_unknown(state, call, at)
            elif milestone.outcome == "ok" and call.check.effect != "read":
                for queued in (each for each in state.queue if each.accepted.call == call.id):
                    queued.applied_write = call.digest
                if milestone.notice:
                    state.writes_in_notices[milestone.notice] = call.digest
            if milestone.notice:
                state.notices.append(milestone.notice)
        case m.UnknownWriteShared():
            _keep(state, write := replace(milestone.unknown_write))
            if milestone.from_below and write.bars_a_repeat:
                state.notices.append(f"A sub-agent made a call. {write.describe()}")
        case _:
            assert_never(milestone)


def change_agent(state: State, turn: Turn) -> None:
    if turn.next_agent is not None:
        state.active_agent, turn.next_agent, turn.fallbacks = turn.next_agent, None, 0
        turn.step = StepState()


def warn(state: State, write: UnknownWrite) -> None:
    if write.warned_after is None:
        write.warned_after = state.inputs


def _start(state: State, call: CallState, started: m.CallStarted, at: float) -> None:
    call.running, call.waiting = True, False
    call.attempts, call.ticket, call.started_at = started.attempt, started.ticket, at
    call.claim = started.claim
    if started.child:
        assert state.turn
        call.child = Child(started.child, started.limits, state.turn.worked)
        call.child.files = list(state.files.values()) if started.gives_files else []
        state.children.append(started.child)
        state.turn.sub_agents += 1
    for write in state.unknown_writes.values():
        is_claimed = call.claim is not None and call.claim.key == write.claim
        if write.digest == call.digest and write.bars_a_repeat and not is_claimed:
            write.status = "superseded"


def _end(state: State, turn: Turn, ended: m.CallEnded, at: float) -> None:
    call = turn.call(ended.call)
    if ended.outcome == "background":
        # The running job holds this very object, so it moves to the background and the step gets a
        # copy.
        state.background[call.id] = call
        index = turn.step.calls.index(call)
        turn.step.calls[index] = replace(call, check=replace(call.check, final=False))
        call.result_input = turn.input.accepted.carried_over
        # A tool can return its handle after the parent's stop has cancelled all the other calls.
        call.cancel_requested = state.delegation is not None and state.delegation.stopped
        call = turn.step.calls[index]
    call.running, call.ended, turn.crashes = False, ended, 0
    if ended.outcome == "ok":
        turn.failure_streak = 0
        turn.failures.pop(call.digest, None)
        if call.check.effect != "read":
            turn.failures.clear()
    elif ended.outcome in ("error", "unknown"):
        turn.failure_streak += 1
        turn.failures[call.digest] = turn.failures.get(call.digest, 0) + 1
    if ended.outcome == "unknown":
        new = mark_unknown(state, call, at)
        if call.script:  # The script may catch the error, and say nothing of it.
            state.notices.append(f"The script made a call. {new.describe()}")
    if ended.duplicate_of and not call.script:
        warn(state, state.unknown_writes[ended.duplicate_of])
    if call.child:
        turn.pending = {key: each for key, each in turn.pending.items() if each.via != call.id}
    turn.parked = None
    if not turn.open_calls:
        _end_step(state, turn)
        change_agent(state, turn)


def _end_step(state: State, turn: Turn) -> None:
    """Results join the conversation together, so they stand in the order of their calls."""
    calls, turn.step.calls = [call for call in turn.step.calls if not call.script], []
    results = [
        ToolMessage(each.call, each.text, each.images, each.outcome not in ("ok", "background"))
        for each in (call.ended for call in calls)
        if each
    ]
    for result in results:
        conversation.append(state, result)
    texts = [result.text for result in results]
    succeeded = not any(result.failed for result in results)
    this_step = digest([call.digest for call in calls], texts, [repr(r.images) for r in results])
    turn.repeats = (turn.repeats + 1 if this_step == turn.last_step else 1) if succeeded else 0
    turn.last_step = this_step
    # A step that only repeats a part of the last one, and runs nothing, leaves the rest as recent.
    if any(call.attempts or call.digest not in turn.last_results for call in calls):
        turn.last_results = {}
    turn.last_results |= {call.digest: call.ended for call in calls if call.ended}
    if succeeded and all(call.check.final for call in calls):
        turn.kept, turn.text, turn.answered = "", "\n".join(texts), "final_tool"


def mark_unknown(state: State, call: CallState, at: float) -> UnknownWrite:
    _keep(state, new := as_unknown(state, call, at))
    return new


def as_unknown(state: State, call: CallState, at: float) -> UnknownWrite:
    effect = UnknownEffect(
        call_id=call.id,
        tool=call.tool,
        arguments=call.arguments,
        turn_id=call.turn,
        at=datetime.fromtimestamp(at, UTC),
        idempotency_key=idempotency_key(state.agent, state.session, call.id),
    )
    claim = call.claim.key if call.claim else ""
    return UnknownWrite(effect, call.digest, written=call.written, claim=claim)


def _keep(state: State, write: UnknownWrite) -> None:
    closed = [key for key, each in state.unknown_writes.items() if not each.is_unsettled]
    for key in closed[:-_CLOSED_UNKNOWN_WRITES]:
        del state.unknown_writes[key]
    state.unknown_writes[write.effect.call_id] = write


def _answer(state: State, answered: m.CallAnswered) -> None:
    state.remember_answer(answered)
    turn = state.turn
    if turn and (pending := turn.pending.pop(answered.call, None)):
        turn.parked = None
        if pending.via and (child := turn.call(pending.via).child):
            child.answers.append(answered)
            child.needs_answer = False
        elif answered.kind == "approval":
            turn.call(answered.call).approved = answered.answer is True
    if answered.kind == "settlement":
        write = state.unknown_writes[answered.call]
        write.status = "applied" if answered.answer else "not applied"
        if turn and not answered.answer:
            turn.failures.pop(write.digest, None)  # Or its refusals would keep it blocked.
        note = f" Their note: {json.dumps(answered.reason)}" if answered.reason else ""
        state.notices.append(f"An operator has checked. {write.describe()}{note}")
