"""Stores a request's new messages and answers, and finds the segment that responds to them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rayagent.core.api.inputs import Part
from rayagent.core.commands import WhenBusy
from rayagent.core.limits import Limits
from rayagent.errors import InvalidInput, NotFound
from rayagent.models.model import Model
from rayagent.serve.context import AuthorizedRequest
from rayagent.serve.grants import Action
from rayagent.serve.protocols.content import INSTRUCTING, IncomingMessage, one_input
from rayagent.serve.protocols.segments import Segment

_MAX_NEW_MESSAGES = 32


@dataclass(frozen=True, slots=True)
class Message:
    parts: list[Part]
    request_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, str] | None = None
    model: Model | None = None
    limits: Limits | None = None
    variant: str = ""
    """See `commands.Send.variant`."""


@dataclass(frozen=True, slots=True)
class Answer:
    kind: Literal["approval", "result"]
    call_id: str
    value: Any
    """Whether it is approved, or the result."""
    reason: str | None = None

    @property
    def action(self) -> Action:
        return "approve" if self.kind == "approval" else "respond"


def first_action(messages: Sequence[object], answers: Sequence[Answer]) -> Action:
    """What to authorize first. Beside a message, answers may be only history."""
    return answers[0].action if answers and not messages else "send"


def new_messages(incoming: Iterable[tuple[str, IncomingMessage]], **options: Any) -> list[Message]:
    """One `Message` for each user message, with the client's id as its request id."""
    messages: list[Message] = []
    instructions: list[IncomingMessage] = []
    for message_id, each in incoming:
        if each.role in INSTRUCTING:
            instructions.append(each)
        else:
            messages.append(Message(one_input([*instructions, each]), message_id, **options))
            instructions = []
    if instructions:
        raise InvalidInput("A system message must be followed by a user message. Add one.")
    if len(messages) > _MAX_NEW_MESSAGES:
        raise InvalidInput(f"Send at most {_MAX_NEW_MESSAGES} new messages at once.")
    return messages


async def begin(
    authorized: AuthorizedRequest,
    messages: Sequence[Message],
    answers: Sequence[Answer] = (),
    asking_turn: str | None = None,
) -> Segment:
    """Store what is new. All of it is safe to send twice.

    Args:
        asking_turn: The turn that the client believes it answers, for when that waits no more.
    """
    if not messages and not answers:
        raise InvalidInput("Nothing here is new. End with a user message, or answer a call.")
    status = await authorized.session.status()
    waiting = {each.call_id for each in status.pending}
    if status.turn and any(each.call_id in waiting for each in answers):
        return await _resume(Segment(authorized, status.turn.id), answers, messages)
    if not messages:
        if asking_turn is None:
            raise _unasked(answers[0])
        return await _resume(Segment(authorized, asking_turn), answers, ())
    # Any answers are history by now. And a user who writes instead of answering has moved on:
    # in the queue, their message would wait for ever.
    for message in messages:
        if message is not messages[0]:
            status = await authorized.session.status()
        segment = await _send(
            authorized, message, "interrupt" if status.status == "waiting" else "queue"
        )
    # If this is a retry of a request whose answers were taken, its message was steered into their
    # turn. Respond with that turn, as the first time.
    if answers and (joined := (await segment.turn.state()).steered_into):
        return await _segment_after(Segment(authorized, joined), answers)
    return segment


async def _send(authorized: AuthorizedRequest, message: Message, when_busy: WhenBusy) -> Segment:
    session = authorized.session
    session._variant = message.variant
    turn = await session.send(
        message.parts,
        request_id=message.request_id,
        when_busy=when_busy,
        metadata=message.metadata,
        context=message.context,
        model=message.model,
        limits=message.limits,
    )
    return Segment(authorized, turn.id, until_wait=1)


async def _resume(
    segment: Segment, answers: Sequence[Answer], messages: Sequence[Message]
) -> Segment:
    await segment.turn.state()  # An unknown turn is named as such.
    events = [event async for event in segment.events_so_far()]
    asked = {(each.kind, each.call_id) for each in events if each.type == "input.required"}
    for answer in answers:
        if (answer.kind, answer.call_id) not in asked:
            raise _unasked(answer)
        # Before anything is stored, so that a request is refused whole.
        await segment.authorized.caller.require(segment.authorized.address, answer.action)
    # The messages are stored before the answers, so that the model's next step is sure to see them.
    for message in messages:
        await _send(segment.authorized, message, "steer")
    for answer in answers:
        # A cancel has closed the call. The rest of the segment tells the client so.
        with suppress(NotFound):
            await _give(segment.authorized, answer)
    return await _segment_after(segment, answers)


async def _give(authorized: AuthorizedRequest, answer: Answer) -> None:
    session = authorized.session
    if answer.kind == "result":
        await session.respond(answer.call_id, answer.value)
    else:
        decide = session.approve if answer.value else session.deny
        await decide(answer.call_id, reason=answer.reason)


async def _segment_after(segment: Segment, answers: Sequence[Answer]) -> Segment:
    """The segment that follows these answers.

    They are stored one by one, so the turn may wait again between two of them. The segment runs
    past such waits.
    """
    waits = 0
    waits_before: dict[tuple[str, str | None], int] = {}
    async for event in segment.events_so_far():
        if event.type == "turn.waiting":
            waits += 1
        elif event.type == "input.received":
            waits_before[event.kind, event.call_id] = waits
    counts = [waits_before.get((each.kind, each.call_id), waits) for each in answers]
    return replace(segment, after_wait=min(counts), until_wait=max(counts) + 1)


def _unasked(answer: Answer) -> InvalidInput:
    return InvalidInput(
        f"This session did not ask for the {answer.kind} of a call {answer.call_id[:80]!r}. "
        "Answer only the calls that its last response left open.",
        code="not_asked",
    )
