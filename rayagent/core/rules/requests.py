"""What each command adds to the journal. One that was handled before adds nothing."""

import json
from dataclasses import replace

from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.api.schemas import PendingKind
from rayagent.core.digests import digest
from rayagent.core.messages import Outcome
from rayagent.core.output import Output
from rayagent.core.rules import background
from rayagent.core.rules.endings import cancel_queued
from rayagent.core.rules.outcomes import result_of
from rayagent.core.state import CallState, State, Turn
from rayagent.core.workspace import check_room_for
from rayagent.errors import Conflict, InvalidInput, NotFound, Unavailable


class Repeat(str):
    """The receipt for a command that changed nothing, since it had been handled before."""


def receipt(state: State, command: commands.Command) -> str:
    """The turn that an accepted input became, or the timer that was set. Otherwise empty."""
    if not isinstance(command, commands.Send | commands.Schedule):
        return ""
    return state.requests[digest(command.request_id)].partition(":")[2]


def is_known(state: State, request_id: str) -> bool:
    return digest(request_id) in state.requests


def new_request(state: State, request_id: str, *content: object, variant: str = "") -> str | None:
    """The key by which a retry of this request is recognized. None if this is such a retry."""
    key = digest(request_id)
    fingerprint = digest(*content) + (f".{digest(variant)}" if variant else "")
    # A request with no variant repeats any that has its content.
    if (known := state.requests.get(key)) and not known.startswith(fingerprint):
        raise Conflict(
            f"Request id {request_id!r} was used for other input in this session. Give each "
            "input its own id.",
            code="request_conflict",
        )
    return None if known else f"{key}:{fingerprint}"


def send(
    state: State,
    address: commands.Address,
    command: commands.Send,
    content: Output,
    max_queued: int,
) -> list[m.Milestone]:
    identity = command.purpose, content.text, repr((*content.images, *content.documents))
    request = new_request(state, command.request_id, *identity, variant=command.variant)
    if request is None:
        return []

    turn = state.turn
    if command.purpose == "regenerate" and not (turn or state.messages):
        raise Conflict(f"The {address} has no answer to regenerate. Send some input first.")
    if turn and command.when_busy == "reject":
        raise Conflict(
            f"The {address} is busy with turn {turn.id}. Wait for it, or send with "
            "when_busy='queue', 'steer' or 'interrupt'.",
            code="session_busy",
        )
    metadata = command.metadata
    if command.purpose == "retry":
        # It could only start after that turn, which may answer the input that failed.
        if ahead := turn or next(iter(state.queue), None):
            raise Conflict(
                f"The {address} has gone on to turn {ahead.id}. Wait for it, and try that one "
                "again if it fails.",
                code="session_busy",
            )
        if state.failed is None:
            raise Conflict(
                f"The last turn of the {address} did not fail while it answered an input, so there "
                "is nothing to go on from. Send the input, or regenerate the answer.",
                code="nothing_to_retry",
            )
        metadata = state.failed.metadata | metadata
    elif command.purpose == "regenerate":
        metadata = metadata or state.last_metadata
    if content.documents:
        check_room_for(len(state.files.keys() | {each.name for each in content.documents}))
    interrupts = turn is not None and command.when_busy == "interrupt"
    # An interruption gets one extra slot, so a full queue can still be interrupted.
    if turn and len(state.queue) >= max_queued + interrupts:
        raise Unavailable(
            f"The {address} has {len(state.queue)} inputs waiting. Send this one later, or raise "
            "Limits(max_queued=).",
            code="queue_full",
        )

    accepted = m.InputAccepted(
        request=request,
        text=content.text,
        images=content.images,
        purpose=command.purpose,
        urgent=interrupts,
        steers=turn.id if turn and command.when_busy == "steer" else "",
        metadata=metadata,
        context=command.context,
        model=command.model,
        limits=command.limits,
        source=command.source,
        by=command.by,
        documents=content.documents,
        sample=command.sample,
    )
    return [accepted, *_stop(turn, "interrupted")] if turn and interrupts else [accepted]


def cancel(state: State, command: commands.Cancel) -> list[m.Milestone]:
    if state.turn and state.turn.id == command.turn:
        return _stop(state.turn, "cancelled")
    return [cancel_queued(each) for each in state.queue if each.id == command.turn]


def decide(state: State, command: commands.Decide, now: float) -> list[m.Milestone]:
    if _is_repeat(state, "approval", command.call, command.approve):
        return []
    turn = _waiting_turn(state, "approval", command.call, now)
    answered = m.CallAnswered(
        turn.id, command.call, "approval", command.approve, command.by, command.reason
    )
    if answered.is_an_expiry:  # A person's reason must not pass for the mark of a deadline.
        answered = replace(answered, reason=f"{command.reason}.")
    if command.approve or turn.pending[command.call].via:
        return [answered]
    reason = f" The reason given: {json.dumps(command.reason)}" if command.reason else ""
    text = f"A person denied this call, so it did not run. Do not ask for it again.{reason}"
    return [answered, result_of(turn.call(command.call), "denied", Output(text))]


def respond(
    state: State, command: commands.Respond, output: Output, now: float
) -> list[m.Milestone]:
    answer = digest(command.result.text, repr(output.images))
    if _is_repeat(state, "result", command.call, answer):
        return []

    def outcome(call: CallState) -> Outcome:
        succeeded = call.check.only_raises or command.result.is_success(call.check.effect)
        return "ok" if succeeded else "error"

    if call := background.awaiting_result(state, command.call):
        answered = m.CallAnswered(call.turn, call.id, "result", answer, command.by)
        return [answered, *background.conclude(state, call, outcome(call), output)]
    turn = _waiting_turn(state, "result", command.call, now)
    answered = m.CallAnswered(turn.id, command.call, "result", answer, command.by)
    if not turn.pending[command.call].via:
        call = turn.call(command.call)
        return [answered, *output.files, result_of(call, outcome(call), output)]
    if output.files or output.images:
        raise InvalidInput(
            "Only text of up to 32 KiB is passed on to a sub-agent. Give this result to the "
            "sub-agent's own session, which the tool.started event names."
        )
    status = command.result.status
    return [
        replace(
            answered,
            result=output.text,
            failed=status != "ok",
            ambiguous=status == "ambiguous",
            structured=output.structured,
        )
    ]


def settle(state: State, command: commands.Settle) -> list[m.Milestone]:
    if _is_repeat(state, "settlement", command.call, command.applied):
        return []
    write = state.unknown_writes.get(command.call)
    if write is None:
        raise NotFound(
            f"Call {command.call!r} has no unknown effect to settle. The session's status lists "
            "them under unknown_effects."
        )
    if not write.is_unsettled:
        raise Conflict(f"Call {command.call!r} is closed already, as {write.status}.")
    turn_id = write.effect.turn_id
    return [
        m.CallAnswered(
            turn_id, command.call, "settlement", command.applied, command.by, command.reason
        )
    ]


def delete(state: State, command: commands.Delete) -> list[m.Milestone]:
    # A child that has not begun gets a tombstone too, so that a task which arrives late is refused.
    if not state.session and (state.origin or not command.by_parent):
        return []
    if (since := command.if_idle_since) is not None and (
        not state.may_expire or (state.updated_at or 0) > since
    ):
        raise Conflict("The session has been used since.")
    delegation = state.delegation
    if (
        delegation
        and not command.by_parent
        and (delegation.outbox.owed or not state.delegation_is_over)
    ):
        # Only its report can tell the parent which of its writes have an unknown outcome.
        raise Conflict(
            f"This sub-agent still works for the {delegation.began.parent}. Cancel its turn "
            "first, or delete that session."
        )
    if command.only_if_settled and _has_unsettled_writes(state):
        raise Conflict(
            "A write of this session has no known outcome yet, and deleting it would erase the "
            "record of that. Wait for the write, or have it settled.",
            code="unsettled",
        )
    unfinished = state.deletion.children if state.deletion else ()
    return [m.SessionDeleted((*unfinished, *state.children))]


def _has_unsettled_writes(state: State) -> bool:
    if state.delegation:  # It has reported them, and they are its parent's to settle.
        return False
    return any(each.is_unsettled for each in state.unknown_writes.values()) or any(
        call.ticket or call.tainted or (call.child and call.check.effect != "read")
        for call in state.open_calls
    )


def _stop(turn: Turn, reason: str) -> list[m.Milestone]:
    return [] if turn.stopping else [m.TurnStopping(turn.id, "cancelled", reason)]


def _is_repeat(state: State, kind: PendingKind, call_id: str, answer: bool | str) -> bool:
    earlier = state.answer_to(kind, call_id)
    if earlier is not None and earlier != answer:
        raise Conflict(
            f"The {kind} of call {call_id!r} was answered otherwise before, or has expired. "
            "The first answer stands.",
            code="already_answered",
        )
    return earlier is not None


def _waiting_turn(state: State, kind: PendingKind, call_id: str, now: float) -> Turn:
    turn = state.turn
    if not turn or call_id not in turn.pending:
        raise NotFound(
            f"No call {call_id!r} waits for an answer; its turn may have been cancelled. The "
            "session's status lists those that do under pending."
        )
    if (needed := turn.pending[call_id].kind) != kind:
        raise Conflict(f"Call {call_id!r} waits for its {needed}, not for a {kind}.")
    # The expiry is recorded only by a runtime that serves the agent, and there may be none.
    if (expires_at := turn.pending[call_id].expires_at) and now >= expires_at.timestamp():
        raise Conflict(
            f"The {kind} of call {call_id!r} has expired, which counts as a denial.",
            code="already_answered",
        )
    return turn
