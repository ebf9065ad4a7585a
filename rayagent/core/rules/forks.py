"""A fork begins as a copy of what its source was at the end of a turn. No effect runs again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from rayagent.core import milestones as m
from rayagent.core.api.schemas import ForkPoint
from rayagent.core.api.views import trace_turn
from rayagent.core.commands import Address, Fork, ForkSnapshot, Rewind
from rayagent.core.digests import digest
from rayagent.core.fold import apply
from rayagent.core.fold.calls import mark_unknown
from rayagent.core.messages import AssistantMessage, ImageRef, ModelMessage
from rayagent.core.state import Dropped, State
from rayagent.core.text import quote_call
from rayagent.core.workspace import ShellState
from rayagent.errors import Conflict, NotFound, Unavailable

_Ref = TypeVar("_Ref", bound=ImageRef)
_MAX_WRITES_TOLD = 20
Rename = Callable[[str], str]
"""From the name of one of the source's blobs to that of the fork's copy."""


def branch_point(records: Sequence[m.Record], source: Address, turn_id: str | None) -> int:
    """How many of the records lead up to the end of that turn, or of the last to have ended."""
    ends = {
        fact.turn: count
        for count, (_, _, fact) in enumerate(records, 1)
        if isinstance(fact, m.TurnEnded) and fact.started_at is not None
    }
    wanted = trace_turn(records, turn_id)[0] if turn_id else next(reversed(ends), None)
    if wanted in ends:
        return ends[wanted]
    inputs = [each.position.turn_id for each in records if _is_input(each)]
    if not records or (turn_id and turn_id not in inputs):
        raise no_such_turn(source)
    raise Conflict(
        f"A fork starts at a turn that ran and has ended, and the {source} has no such "
        f"{f'turn {turn_id}' if turn_id else 'turn'}. Wait for it, or name an earlier one."
    )


def point_before(records: Sequence[m.Record], source: Address, message_id: str) -> int:
    """How many of the records come before that message joined the conversation."""
    for count, (position, _, fact) in enumerate(records):
        is_reply = isinstance(fact, m.ModelReplied | m.AttemptFailed)
        if message_id == (position.message_id if is_reply else _input_taken_by(fact)):
            return count
    if message_id in (each.position.turn_id for each in records if _is_input(each)):
        raise Conflict(f"Turn {message_id} of the {source} has not started. Name an earlier one.")
    raise no_such_message(source)


def end_of_inheritance(records: Sequence[m.Record], source: Address) -> int:
    for count, record in enumerate(records, 1):
        if isinstance(record.milestone, m.Forked | m.Imported):
            return count
    raise no_such_message(source)


def dropped_in(records: Sequence[m.Record]) -> list[Dropped]:
    return [Dropped.by(fact, at) for at, _, fact in records if isinstance(fact, m.Rewound)]


def fork_snapshot(
    records: Sequence[m.Record], count: int, rename: Rename, before: str | None = None
) -> ForkSnapshot:
    state, last_turn = State(), ""
    for record in records[:count]:
        apply(state, record)
        if isinstance(ended := record.milestone, m.TurnEnded) and ended.started_at is not None:
            last_turn = ended.turn
    then = ForkSnapshot(
        point=ForkPoint(agent=state.agent, id=state.session, turn_id=last_turn, before=before),
        messages=tuple(_with_images_renamed(each, rename) for each in state.messages),
        context=state.context,
        notices=(
            *state.notices,
            *(each.accepted.text for each in state.queue if each.accepted.call),
            *(f"The result of call {each} will not arrive here." for each in state.background),
        ),
        unknown_writes=(),
        files=tuple((each.path, rename(each.blob), each.size) for each in state.files.values()),
        history=(),
        active_agent=state.active_agent,
        file_kinds={path: each.kind for path, each in state.files.items() if each.kind != "file"},
        shell=None if state.shell == ShellState() else state.shell,
    )
    background_writes = [call for call in state.background.values() if call.check.effect != "read"]
    known = {key: (each.status, each.warned_after) for key, each in state.unknown_writes.items()}
    # A write that the source made after the fork point may have changed the outside world too, so
    # the fork inherits later unknown writes as well.
    for record in records[count:]:
        apply(state, record)
    for call in background_writes:
        if call.id not in state.unknown_writes:
            mark_unknown(state, call, records[count - 1].at)
    unknown_writes, notices = [], list(then.notices)
    for key, write in state.unknown_writes.items():
        status, warned_after = known.get(key, (None, None))
        unknown_writes.append(replace(write, warned_after=None if warned_after is None else 0))
        if status != write.status:
            notices.append(f"From another branch of this conversation: {write.describe()}")
    if before is not None:
        notices += _writes_that_stand(records[count:])
    return replace(then, unknown_writes=tuple(unknown_writes), notices=tuple(notices))


def renamed(images: Sequence[_Ref], rename: Rename) -> tuple[_Ref, ...]:
    return tuple(replace(each, blob=rename(each.blob)) if each.blob else each for each in images)


def begin(state: State, address: Address, command: Fork) -> list[m.Milestone]:
    if state.forked_from == command.fork_snapshot.point:
        return []
    if state.session:
        raise taken(address)
    if state.origin != command.origin:
        raise Unavailable(f"The {address} was deleted while it was being forked. Try again.")
    return [m.Forked(command.fork_snapshot)]


def rewind_to_input(records: Sequence[m.Record], message_id: str) -> Rewind | None:
    """To before the latest input that has this request id, or else the turn of that id."""
    inputs = [(at, fact) for at, _, fact in records if isinstance(fact, m.InputAccepted)]
    requested = [at for at, fact in inputs if fact.request.startswith(f"{digest(message_id)}:")]
    if not (found := requested or [at for at, _ in inputs if at.turn_id == message_id]):
        return None
    # It may never have started, so the first to start of it and all later inputs is looked for.
    later = {at.turn_id for at, _ in inputs if at >= found[-1]}
    starts = (n for n, each in enumerate(records) if _input_taken_by(each.milestone) in later)
    command = rewind_to(records, count := next(starts, len(records)))
    if any(each.covers(m.Position(*command.since)) for each in dropped_in(records)):
        return None
    # These records may end in mid-step. The turn could end before the command arrives, and the
    # session would then go back to calls that have no results.
    if count == len(records) and _ends_in_a_turn(records):
        raise _busy_for_an_edit()
    return replace(command, request_id=message_id if requested else "")


def rewind_to(records: Sequence[m.Record], count: int) -> Rewind:
    entry, offset = (
        records[count].position if records[count:] else (records[-1].position.entry + 1, 0)
    )
    seen = sum(map(_is_input, records)), len(dropped_in(records))
    return Rewind(fork_snapshot(records, count, str, before=""), (entry, offset), "", seen)


def rewind(state: State, command: Rewind) -> list[m.Milestone]:
    if command.seen != (state.inputs, len(state.dropped)):
        return []
    if state.turn or state.queue:
        raise _busy_for_an_edit()
    then = command.fork_snapshot
    heard = {each.effect.call_id for each in then.unknown_writes if each.warned_after is not None}
    return [
        m.Rewound(
            command.since,
            digest(command.request_id),
            then.messages,
            then.context,
            then.notices,
            then.active_agent,
            unheard=tuple(call_id for call_id in state.unknown_writes if call_id not in heard),
            inherited=command.inherited,
        )
    ]


def is_repeat(state: State, source: Address, turn_id: str | None, before: str | None) -> bool:
    """Whether this session is that fork already, whatever has become of its source since."""
    point = state.forked_from
    if point is None or Address(point.agent, point.id, state.tenant) != source:
        return False
    return before == point.before and turn_id in (None, point.turn_id)


def no_such_message(source: Address) -> NotFound:
    return NotFound(
        f"The {source} has no such message to fork before. Pass the id of a turn, or of a user's "
        "or an assistant's message."
    )


def no_such_turn(source: Address) -> NotFound:
    return NotFound(f"There is no such turn to fork from in the {source}.")


def taken(address: Address) -> Conflict:
    return Conflict(f"The {address} exists already. Give the fork a new id.", code="session_exists")


def _busy_for_an_edit() -> Conflict:
    message = "The session is busy. Cancel its turn before editing a message."
    return Conflict(message, code="session_busy")


def _ends_in_a_turn(records: Sequence[m.Record]) -> bool:
    started = {fact.turn for _, _, fact in records if isinstance(fact, m.TurnStarted)}
    return bool(started - {fact.turn for _, _, fact in records if isinstance(fact, m.TurnEnded)})


def _with_images_renamed(message: ModelMessage, rename: Rename) -> ModelMessage:
    if isinstance(message, AssistantMessage):
        return message
    return replace(message, images=renamed(message.images, rename))


def _is_input(record: m.Record) -> bool:
    return isinstance(record.milestone, m.InputAccepted)


def _input_taken_by(milestone: m.Milestone) -> str | None:
    match milestone:
        case m.TurnStarted(turn=input_id) | m.Steered(input=input_id):
            return input_id
    return None


def _writes_that_stand(later: Sequence[m.Record]) -> list[str]:
    """An edited message often asks for the same again, and the model no longer sees it done."""
    started: dict[str, m.CallStarted] = {}
    made = []
    for _, _, fact in later:
        match fact:
            case m.CallStarted() if fact.ticket or fact.child:
                started[fact.call] = fact
            case m.CallEnded(outcome="ok") | m.BackgroundEnded(outcome="ok") if (
                fact.call in started
            ):
                made.append(quote_call(fact.tool, started[fact.call].arguments))
    if len(made) > _MAX_WRITES_TOLD:
        made[_MAX_WRITES_TOLD:] = [f"{len(made) - _MAX_WRITES_TOLD} more"]
    told = "In another branch of this conversation these calls were made, and their effects stand"
    return [f"{told}: {', '.join(made)}"] if made else []
