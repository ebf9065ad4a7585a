"""A fork begins as a copy of what its source was at the end of a turn. No effect runs again."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.api.schemas import ForkPoint
from rayagent.core.api.views import trace_turn
from rayagent.core.commands import Address, Fork, ForkSnapshot
from rayagent.core.fold import apply
from rayagent.core.fold.calls import mark_unknown
from rayagent.core.messages import AssistantMessage, ImageRef, ModelMessage
from rayagent.core.state import State
from rayagent.errors import Conflict, NotFound, Unavailable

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
    inputs = [each.position.turn_id for each in records if type(each.milestone) is m.InputAccepted]
    if not records or (turn_id and turn_id not in inputs):
        raise no_such_turn(source)
    raise Conflict(
        f"A fork starts at a turn that ran and has ended, and the {source} has no such "
        f"{f'turn {turn_id}' if turn_id else 'turn'}. Wait for it, or name an earlier one."
    )


def fork_snapshot(records: Sequence[m.Record], count: int, rename: Rename) -> ForkSnapshot:
    state = State()
    for record in records[:count]:
        apply(state, record)
    ended = records[count - 1].milestone
    assert isinstance(ended, m.TurnEnded)
    then = ForkSnapshot(
        point=ForkPoint(agent=state.agent, id=state.session, turn_id=ended.turn),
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
    )
    unheard = [call for call in state.background.values() if call.check.effect != "read"]
    known = {key: (each.status, each.warned_after) for key, each in state.unknown_writes.items()}
    # A write that the source made after the fork point may have changed the outside world too, so
    # the fork inherits later unknown writes as well.
    for record in records[count:]:
        apply(state, record)
    for call in unheard:
        if call.id not in state.unknown_writes:
            mark_unknown(state, call, records[count - 1].at)
    unknown_writes, notices = [], list(then.notices)
    for key, write in state.unknown_writes.items():
        status, warned_after = known.get(key, (None, None))
        unknown_writes.append(replace(write, warned_after=None if warned_after is None else 0))
        if status != write.status:
            notices.append(f"From another branch of this conversation: {write.describe()}")
    return replace(then, unknown_writes=tuple(unknown_writes), notices=tuple(notices))


def renamed(images: Sequence[ImageRef], rename: Rename) -> tuple[ImageRef, ...]:
    return tuple(replace(each, blob=rename(each.blob)) if each.blob else each for each in images)


def begin(state: State, address: Address, command: Fork) -> list[m.Milestone]:
    if state.forked_from == command.fork_snapshot.point:
        return []
    if state.session:
        raise taken(address)
    if state.origin != command.origin:
        raise Unavailable(f"The {address} was deleted while it was being forked. Try again.")
    return [m.Forked(command.fork_snapshot)]


def is_repeat(state: State, source: Address, turn_id: str | None) -> bool:
    """Whether this session is that fork already, whatever has become of its source since."""
    point = state.forked_from
    if point is None or Address(point.agent, point.id, state.tenant) != source:
        return False
    return turn_id in (None, point.turn_id)


def no_such_turn(source: Address) -> NotFound:
    return NotFound(f"There is no such turn to fork from in the {source}.")


def taken(address: Address) -> Conflict:
    return Conflict(f"The {address} exists already. Give the fork a new id.", code="session_exists")


def _with_images_renamed(message: ModelMessage, rename: Rename) -> ModelMessage:
    if isinstance(message, AssistantMessage):
        return message
    return replace(message, images=renamed(message.images, rename))
