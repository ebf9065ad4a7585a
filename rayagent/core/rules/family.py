"""Sub-agents. A child is a session of its own, and it and its parent meet only in letters.

    parent: stores the intent, which names the child; delivers a brief; sleeps
    child:  stores the brief as its input; runs; delivers a report; sleeps
    parent: stores the report, and goes on

Whatever else happens (a question, an answer, an unknown write, a cancel) is one more letter.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.commands import Address, Brief, Cancel, Decide, ErrandEnding, Report, Respond
from rayagent.core.limits import Limits
from rayagent.core.output import Output
from rayagent.core.results import ToolResult
from rayagent.core.rules import doubting, requests
from rayagent.core.scene import Scene
from rayagent.core.state import CallState, Errand, State
from rayagent.errors import Conflict, RayAgentError

_MAX_ANSWER_CHARACTERS = 200_000
_LAST_REPORT = 1 << 62


def child_address(state: State, call: CallState, agent: str) -> Address:
    """The parent's id leads, so that a rule of access which looks at a prefix covers its child."""
    return Address(agent, f"{state.session[:400]}.{call.id}")


def share_of_budgets(scene: Scene, own: Limits) -> dict[str, Any]:
    """The child's limits, where its share of what this turn has left is lower than its own."""
    turn, limits = scene.turn, scene.limits
    siblings = sum(call.check.place == "agent" for call in turn.open_calls)
    share: dict[str, Any] = {
        "turn_timeout": round(max(scene.time_left, 0.001), 3),
        "max_depth": limits.max_depth - 1,
    }
    if limits.max_turn_tokens is not None:
        share["max_turn_tokens"] = max(
            1, (limits.max_turn_tokens - turn.usage.total_tokens) // siblings
        )
    if limits.max_tool_calls is not None:
        share["max_tool_calls"] = max(0, (limits.max_tool_calls - turn.calls) // siblings)
    return {
        name: value
        for name, value in share.items()
        if getattr(own, name) is None or value < getattr(own, name)
    }


# Writing


def letter(state: State, call_id: str) -> tuple[Address, Brief | Report]:
    """To the child behind a call or, with no call, to the parent."""
    if call_id:
        return _brief(state, state.call(call_id))
    assert state.errand
    return state.errand.began.parent, _report(state, state.errand)


def no_answer(call_id: str, why: str) -> Report:
    text = f"The sub-agent gave no answer, and may have done part of its task. {why}"
    return Report(call_id, _LAST_REPORT, ending=ErrandEnding("failed", text))


def _brief(state: State, call: CallState) -> tuple[Address, Brief]:
    assert call.child and state.turn
    answers = (each for each in call.child.answers if each.kind != "settlement")
    return call.child.address, Brief(
        parent=Address(state.agent, state.session),
        call=call.id,
        text=call.arguments["task"],
        metadata=state.turn.input.accepted.metadata,
        limits=call.child.limits,
        doubts=doubting.for_a_child(state),
        writes_under_way=state.writes_under_way,
        answers=tuple(map(_as_command, answers)),
        stop=state.turn.stopping is not None,
    )


def _as_command(answered: m.CallAnswered) -> Decide | Respond:
    if answered.kind == "approval":
        return Decide(answered.call, answered.answer is True, answered.by, answered.reason)
    result = ToolResult(answered.result, "error" if answered.failed else "ok")
    return Respond(answered.call, result, answered.by)


def _report(state: State, errand: Errand) -> Report:
    turn = state.turn
    return Report(
        call=errand.began.call,
        number=errand.letters.written,
        pending=tuple(turn.pending.values()) if turn else (),
        waiting=turn is not None and turn.parked == "answer",
        doubts=tuple(map(replace, state.doubts.values())),
        ending=_ending(state, errand) if state.errand_is_over else None,
    )


def _ending(state: State, errand: Errand) -> ErrandEnding:
    last = errand.last_turn
    if last is None:
        return ErrandEnding("cancelled", "The sub-agent was stopped before it began.")
    text = last.output[:_MAX_ANSWER_CHARACTERS]
    if len(text) < len(last.output):
        text += "\n[The rest of the answer is left out.]"
    if last.status != "completed":
        why = f"failed: {last.error.message}" if last.error else "was stopped."
        text = f"The sub-agent {why} It may have done part of its task.\n{text}".strip()
    typed, worked = errand.typed and text == last.output, round(errand.worked, 3)
    return ErrandEnding(last.status, text, state.usage, errand.calls, worked, typed)


# Reading


def take_brief(state: State, brief: Brief, now: float) -> list[m.Milestone]:
    began = m.ErrandBegan(brief.parent, brief.call, brief.writes_under_way)
    doubts = doubting.merge(state, brief.doubts, from_below=False)
    if not state.session and not state.origin:
        task = m.InputAccepted(
            text=brief.text, metadata=brief.metadata, limits=brief.limits, source="parent"
        )
        return [began, *doubts, m.ErrandStopped() if brief.stop else task]
    if state.errand is None or state.errand.began.call != brief.call:
        raise Conflict("Its session was deleted, or its id is in other use.")
    if brief.stop:
        return [*doubts, *_stop(state, state.errand)]
    for answer in brief.answers:
        # Someone may have answered the child itself, or the question may have expired.
        with suppress(RayAgentError):
            if isinstance(answer, Decide):
                doubts += requests.decide(state, answer, now)
            else:
                doubts += requests.respond(state, answer, Output(answer.result.text), now)
    return doubts


def take_report(state: State, report: Report) -> list[m.Milestone]:
    turn = state.turn
    call = next((c for c in turn.open_calls if c.id == report.call), None) if turn else None
    if not (turn and call and call.child) or call.child.ending or report.number <= call.child.heard:
        return []
    unanswered = [
        each
        for each in report.pending
        if f"{each.kind}:{each.call_id}" not in state.answers and not turn.stopping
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
    return [*doubting.merge(state, report.doubts, from_below=True), reported, *held]


def _stop(state: State, errand: Errand) -> list[m.Milestone]:
    if errand.stopped or state.errand_is_over:
        return []
    turns = [each.id for each in [*state.queue, state.turn] if each]
    cancels = [fact for each in turns for fact in requests.cancel(state, Cancel(each))]
    return [m.ErrandStopped(), *cancels]
