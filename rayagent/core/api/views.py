"""The API schemas, filled in from the state and from milestones."""

from collections.abc import Iterable
from datetime import UTC, datetime

from rayagent.core import milestones as m
from rayagent.core.api.schemas import (
    Answer,
    BackgroundCall,
    BatchRow,
    Call,
    RetryState,
    SessionRef,
    SessionStatus,
    Timer,
    TurnState,
)
from rayagent.core.commands import Address
from rayagent.core.state import CallState, Input, State, Turn


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def session_status(state: State, address: Address) -> SessionStatus:
    turn = _active_turn(state, state.turn) if state.turn else None
    waiting = turn is not None and turn.status == "waiting"
    running = turn or state.queue or state.running_in_background
    # A sub-agent shares its unknown writes with its parent, and only the parent lists them.
    unknown_writes = () if state.delegation else state.unknown_writes.values()
    return SessionStatus(
        agent=address.agent,
        id=address.session,
        tenant=address.tenant or None,
        status="waiting" if waiting else "running" if running else "idle",
        turn=turn,
        title=state.title or None,
        last_turn=state.last_turn,
        queue=[_queued_turn(each) for each in state.queue],
        pending=turn.pending if turn else [],
        unknown_effects=[each.effect for each in unknown_writes if each.is_unsettled],
        background=list(map(_background_call, state.background.values())),
        timers=sorted(map(timer, state.timers.values()), key=lambda each: each.due_at),
        parent=reference(state.delegation.began.parent) if state.delegation else None,
        forked_from=state.forked_from,
        row=batch_row(state),
        active_agent=state.active_agent or None,
        usage=state.usage,
        metadata=state.metadata,
        created_at=_moment_if(state.created_at),
        updated_at=_moment_if(state.updated_at),
    )


def batch_of(state: State) -> str:
    return state.session.rpartition("-")[0] if state.in_batch and not state.delegation else ""


def batch_row(state: State) -> BatchRow | None:
    if (sample := state.sample) is None:
        return None
    is_current = state.score and state.last_turn and state.score.turn == state.last_turn.id
    score = state.score if is_current else None
    return BatchRow(
        batch=batch_of(state),
        id=sample.row,
        sample=sample.number,
        seed=sample.sampling.get("seed"),
        turns_left=sample.turns_left,
        has_own_id=sample.has_own_id,
        score=score.value if score else None,
        scorer=score.scorer if score else None,
        score_error=score.error if score else None,
    )


def open_turn(state: State, turn_id: str) -> TurnState | None:
    """The turn, if it is active or queued."""
    if state.turn and state.turn.id == turn_id:
        return _active_turn(state, state.turn)
    return next((_queued_turn(each) for each in state.queue if each.id == turn_id), None)


def trace_turn(records: Iterable[m.Record], turn_id: str) -> tuple[str, TurnState | None]:
    """Follow an input into the turn that it steered, if any, and to that turn's end, if any."""
    for record in records:
        match record.milestone:
            case m.Steered() as steered if steered.input == turn_id:
                turn_id = steered.turn
            case m.TurnEnded() as ended if ended.turn == turn_id:
                return turn_id, ended_turn(ended, record.at)
    return turn_id, None


def seen_from(turn_id: str, turn: TurnState) -> TurnState:
    """`turn`, as the sender of the input `turn_id` sees it."""
    if turn.id == turn_id:
        return turn
    return turn.model_copy(update={"id": turn_id, "steered_into": turn.id})


def ended_turn(ended: m.TurnEnded, at: float) -> TurnState:
    return TurnState(
        id=ended.turn,
        status=ended.status,
        output=ended.output,
        stop_reason=ended.stop_reason,
        error=ended.error,
        usage=ended.usage,
        model=ended.model,
        version=ended.version,
        active_agent=ended.active_agent,
        created_at=moment(ended.created_at),
        started_at=_moment_if(ended.started_at),
        finished_at=moment(at),
    )


def answer(answered: m.CallAnswered, at: float) -> Answer:
    return Answer(
        call_id=answered.call,
        kind=answered.kind,
        answer=answered.answer if isinstance(answered.answer, bool) else None,
        by=answered.by,
        reason=answered.reason,
        expired=answered.is_an_expiry,
        at=moment(at),
    )


def calls_of(reply: m.ModelReplied) -> list[Call]:
    return [
        Call(call_id=call.id, tool=call.name, arguments=check.arguments_of(call))
        for call, check in zip(reply.calls, reply.checks, strict=True)
    ]


def reference(address: Address) -> SessionRef:
    return SessionRef(agent=address.agent, id=address.session)


def timer(timer_set: m.TimerSet) -> Timer:
    return Timer(
        id=timer_set.timer,
        input=timer_set.text,
        due_at=moment(timer_set.due),
        cron=timer_set.cron or None,
        timezone=timer_set.timezone or None,
    )


def _background_call(call: CallState) -> BackgroundCall:
    return BackgroundCall(
        call_id=call.id,
        tool=call.tool,
        arguments=call.arguments,
        turn_id=call.turn,
        handle=call.handle,
        started_at=moment(call.started_at),
    )


def _active_turn(state: State, turn: Turn) -> TurnState:
    retry = None
    if due := turn.step.retry:
        retry = RetryState(
            reason=due.reason, attempt=due.attempt, not_before=moment(due.not_before)
        )
    return TurnState(
        id=turn.id,
        status="waiting" if turn.parked == "answer" else "running",
        output=turn.kept + turn.text,
        pending=[
            each.model_copy(update={"asked_at": moment(turn.asked_at[call_id])})
            for call_id, each in turn.pending.items()
        ],
        retry=retry,
        paused=turn.parked == "paused",
        usage=turn.usage,
        model=turn.model,
        version=turn.version,
        active_agent=state.active_agent or None,
        created_at=moment(turn.input.at),
        started_at=moment(turn.started_at),
    )


def _queued_turn(queued: Input) -> TurnState:
    return TurnState(id=queued.id, status="queued", created_at=moment(queued.at))


def _moment_if(at: float | None) -> datetime | None:
    return None if at is None else moment(at)
