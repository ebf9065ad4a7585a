"""Changes to the active turn, from its beginning to its end."""

from dataclasses import asdict
from typing import assert_never

from rayagent.core import milestones as m
from rayagent.core import token_ids
from rayagent.core.digests import digest
from rayagent.core.fold import calls, conversation, secrets, sub_agents
from rayagent.core.messages import AssistantMessage, Usage, UserMessage
from rayagent.core.repairs import Repair, Trials
from rayagent.core.state import Attempt, Retry, State, StepState, Turn

_STOP_REASONS = {"stop": "answer", "length": "truncated", "refusal": "refusal", "pause": ""}


def begin(state: State, started: m.TurnStarted, at: float) -> None:
    new = conversation.dequeue(state, started.turn)
    state.turn = Turn(
        new, started.model, started.version, at, len(state.messages), started.unchecked
    )
    if not started.unchecked:
        conversation.admit(state, new.accepted)
    if new.accepted.purpose == "regenerate":
        state.turn.replaces = conversation.take_back_answer(state)
    elif new.accepted.purpose == "retry":
        # It brings no message of its own, so the prompt would end with the rejected answer.
        state.turn.flaw = state.last_flaw


def apply(state: State, turn: Turn, milestone: m.TurnMilestone, at: float) -> None:
    match milestone:
        case m.Steered():
            steer = conversation.dequeue(state, milestone.input).accepted
            conversation.admit(state, steer)
            turn.input.accepted = secrets.merged(turn.input.accepted, steer.secrets)
            turn.last_results = {}
        case m.InputPassed():
            turn.unchecked = False
            conversation.admit(state, turn.input.accepted)
        case m.Instructed():
            turn.instructed.append(state.active_agent)
            if milestone.text is not None:
                state.instructions[state.active_agent] = milestone.text
        case m.HandedOff():
            turn.handoffs += 1
            turn.next_agent = "" if milestone.agent == state.agent else milestone.agent
            if not turn.open_calls:
                calls.change_agent(state, turn)
        case m.Noted():
            conversation.append(state, UserMessage(f"[{milestone.text}]"))
            state.notices = [notice for notice in state.notices if notice != milestone.text]
            state.writes_in_notices.pop(milestone.text, None)
            turn.noted_at_step, turn.flaw = turn.steps, ""
        case m.WrapUpBegan():
            turn.wrap_up = milestone.reason
        case m.TurnParked(paused=True):
            turn.parked = "paused"
        case m.TurnParked():
            turn.parked = "children" if milestone.for_children else "answer"
        case m.TurnStopping():
            turn.stopping, turn.parked, turn.pending = milestone, None, {}
            for call in state.running_in_background:
                call.cancel_requested |= call.turn == turn.id and milestone.reason == "cancelled"
        case m.AttemptStarted():
            turn.attempts += 1
            turn.attempt = Attempt(turn.attempts, milestone.cut)
            if milestone.model and not milestone.cut:
                turn.model = milestone.model
            if milestone.cut != turn.step.trials.cut:  # Those trials were of another request.
                turn.step.trials = Trials(milestone.cut)
        case m.AttemptAbandoned():
            turn.attempt = None
        case m.AttemptFailed():
            _close_attempt(state, turn, milestone.usage)
            _fail_attempt(state, turn, milestone, at)
        case m.ModelReplied():
            _close_attempt(state, turn, milestone.usage)
            _begin_step(state, turn, milestone)
        case m.Compacted():
            _close_attempt(state, turn, milestone.usage)
            conversation.compact(state, milestone)
            state.last_probe = Repair()  # Messages have new indexes now.
            turn.step.summarized, turn.step.overflowed = True, False
            turn.earlier_messages = max(0, turn.earlier_messages - milestone.cut) + 1
        case m.CompactionFailed():
            _close_attempt(state, turn, milestone.usage)
            turn.summary_error = milestone.message
            state.summary_overflows += milestone.overflowed
        case m.CallHeld():
            turn.pending[milestone.pending.call_id] = milestone.pending
            turn.asked_at[milestone.pending.call_id] = at
        case m.ScriptCalled():
            calls.add(state, turn, milestone.call, milestone.check, milestone.script)
        case m.ChildReported():
            sub_agents.apply_report(state, turn, milestone)
        case _:
            assert_never(milestone)


def end(state: State, ended: m.TurnEnded) -> None:
    turn = state.turn
    if turn is None or turn.id != ended.turn:
        conversation.drop(state, ended.turn)
        return
    state.turn = None
    if turn.step.trials.refused and ended.error and ended.error.code == "turn_timeout":
        state.unfinished_searches += 1
    if turn.input.accepted.purpose == "answer" and not turn.unchecked:
        state.last_metadata = turn.input.accepted.metadata
    can_go_on = ended.error and not turn.unchecked
    state.failed = _to_try_again(state, turn.input.accepted) if can_go_on else None
    state.last_flaw = turn.flaw
    for message in turn.replaces:  # Nothing came in its place.
        conversation.append(state, message)
    if delegation := state.delegation:
        delegation.last_turn, delegation.typed = ended, turn.typed
        delegation.calls += turn.calls
        delegation.worked += turn.worked
        delegation.sub_agents += turn.sub_agents
    # Only the model's own answer can have told the user of an unknown effect, and only of one
    # that it had heard of.
    if ended.status == "completed" and turn.answered not in ("", "final_tool"):
        queued_results = {each.accepted.call for each in state.queue}
        for call_id, write in state.unknown_writes.items():
            if call_id not in queued_results and not state.notices:
                calls.warn(state, write)


def _to_try_again(state: State, failed: m.InputAccepted) -> m.InputAccepted | None:
    return {"answer": failed, "retry": state.failed}.get(failed.purpose)


def _close_attempt(state: State, turn: Turn, usage: Usage) -> None:
    turn.attempt, turn.crashes = None, 0
    turn.usage += usage
    state.usage += usage


def _fail_attempt(state: State, turn: Turn, failed: m.AttemptFailed, at: float) -> None:
    step = turn.step
    step.failures[failed.reason] = step.failures.get(failed.reason, 0) + 1
    if failed.overloaded:
        step.overloads += 1
        step.overload_wait += failed.delay
    trials = step.trials
    if failed.answered:
        state.last_probe = trials.repair
    if failed.repair:
        (trials.answered if failed.answered else trials.refused).append(trials.repair)
        trials.repair = failed.repair
        trials.server_error |= failed.server_error
    if not trials.cut:  # A summary that was refused is still needed.
        step.overflowed = failed.reason == "context_overflow"
    if failed.next_attempt:
        step.retry = Retry(failed.reason, failed.next_attempt, at + failed.delay)
    if failed.reason == "truncated":
        turn.truncations += 1
        step.hit_output_limit, step.lower_effort = True, failed.lower_effort
    if failed.kept:
        turn.kept, turn.text, turn.replaces = turn.kept + failed.kept, "", []
        conversation.append(state, AssistantMessage(failed.kept, partial=True))
    if failed.voids_signatures:
        state.messages = list(map(conversation.unsigned, state.messages))
    state.provider_session = failed.provider_session or state.provider_session
    if failed.fallback:  # The next model starts with all of its attempts.
        turn.fallbacks += 1
        turn.step, state.last_probe = StepState(retry=step.retry), Repair()


def _begin_step(state: State, turn: Turn, reply: m.ModelReplied) -> None:
    trials, state.last_probe, state.unfinished_searches = turn.step.trials, Repair(), 0
    if trials.repair.size and not trials.server_error and reply.finish != "refusal":
        conversation.keep_repair(state, trials.repair, reply.repair_for or reply.author)
    if kept := reply.for_training:
        if kept.tokens:
            state.last_tokens = token_ids.following(state.last_tokens, kept.tokens)
        if kept.offered:
            state.last_offered = digest(asdict(kept.offered))
    message = AssistantMessage(reply.text, reply.calls, reply.native, reply.author)
    conversation.append(state, message)
    if reply.usage.input_tokens:
        state.unseen_tokens = max(0, reply.usage.total_tokens - state.estimated_tokens)
    turn.steps += 1
    turn.wrap_up_steps += bool(turn.wrap_up)
    turn.step, turn.text = StepState(), reply.text
    turn.replaces = turn.replaces if reply.flaw else []
    for call, check in zip(reply.calls, reply.checks, strict=True):
        calls.add(state, turn, call, check)
    if reply.flaw:
        turn.flaw, turn.flaws = reply.flaw, turn.flaws + 1
    elif not reply.calls:
        turn.answered = _STOP_REASONS[reply.finish]
    if reply.output is not None:
        turn.kept, turn.text, turn.typed = "", reply.output, True
    elif not reply.calls and reply.finish == "pause":
        turn.kept, turn.text = turn.kept + reply.text, ""
    elif reply.calls and turn.kept and not turn.kept.endswith("\n\n"):
        # This reply finished the broken sentence; the answer will be a new paragraph.
        turn.kept, turn.text = f"{turn.kept}{reply.text}\n\n", ""
