"""From what is new in a request, a message or answers to waiting calls, to the leg it starts."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rayagent.core.commands import WhenBusy
from rayagent.core.limits import Limits
from rayagent.errors import InvalidInput, NotFound
from rayagent.models.model import Model
from rayagent.serve.context import Visit
from rayagent.serve.protocols.content import INSTRUCTING, Part, Said, one_input
from rayagent.serve.protocols.legs import Leg

_MAX_NEW_MESSAGES = 32


@dataclass(frozen=True, slots=True)
class Message:
    parts: list[Part]
    request_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, str] | None = None
    model: Model | None = None
    limits: Limits | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    kind: Literal["approval", "result"]
    call_id: str
    value: Any
    """Whether it is approved, or the result."""
    reason: str | None = None


def new_messages(said: Iterable[tuple[str, Said]], **options: Any) -> list[Message]:
    """One for each user message, keyed by the client's id for it, so that none is taken twice."""
    messages: list[Message] = []
    instructions: list[Said] = []
    for message_id, each in said:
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
    visit: Visit,
    messages: Sequence[Message],
    answers: Sequence[Answer] = (),
    asking_turn: str | None = None,
) -> Leg:
    """Store what is new. All of it is safe to send twice.

    Args:
        asking_turn: The turn that the client believes it answers, for when that waits no more.
    """
    if not messages and not answers:
        raise InvalidInput("Nothing here is new. End with a user message, or answer a call.")
    status = await visit.session.status()
    waiting = {each.call_id for each in status.pending}
    if status.turn and any(each.call_id in waiting for each in answers):
        return await _resume(Leg(visit, status.turn.id), answers, messages)
    if not messages:
        if asking_turn is None:
            raise _unasked(answers[0])
        return await _resume(Leg(visit, asking_turn), answers, ())
    # Any answers are history by now. And a user who writes instead of answering has moved on:
    # in the queue, their message would wait for ever.
    for message in messages:
        if message is not messages[0]:
            status = await visit.session.status()
        leg = await _send(visit, message, "interrupt" if status.status == "waiting" else "queue")
    # Unless this is a repeat of a request that did answer: its message joined the answers' turn.
    if answers and (joined := (await leg.turn.state()).steered_into):
        return await _leg_after(Leg(visit, joined), answers)
    return leg


async def _send(visit: Visit, message: Message, when_busy: WhenBusy) -> Leg:
    turn = await visit.session.send(
        message.parts,
        request_id=message.request_id,
        when_busy=when_busy,
        metadata=visit.metadata(message.metadata),
        context=message.context,
        model=message.model,
        limits=message.limits,
    )
    return Leg(visit, turn.id, until_wait=1)


async def _resume(leg: Leg, answers: Sequence[Answer], messages: Sequence[Message]) -> Leg:
    await leg.turn.state()  # An unknown turn is named as such.
    events = [event async for event in leg.events_so_far()]
    asked = {(each.kind, each.call_id) for each in events if each.type == "input.required"}
    for answer in answers:
        if (answer.kind, answer.call_id) not in asked:
            raise _unasked(answer)
    # Ahead of the answers, so that the model's next step is sure to see them.
    for message in messages:
        await _send(leg.visit, message, "steer")
    for answer in answers:
        # A cancel has closed the call. The rest of the leg tells the client so.
        with suppress(NotFound):
            await _give(leg.visit, answer)
    return await _leg_after(leg, answers)


async def _give(visit: Visit, answer: Answer) -> None:
    session, by = visit.session, visit.signer(None)
    if answer.kind == "result":
        await session.respond(answer.call_id, answer.value, by=by)
    else:
        decide = session.approve if answer.value else session.deny
        await decide(answer.call_id, by=by, reason=answer.reason)


async def _leg_after(leg: Leg, answers: Sequence[Answer]) -> Leg:
    """The turn may wait again between two answers of one request, and that must not end it."""
    waits = 0
    waits_before: dict[tuple[str, str | None], int] = {}
    async for event in leg.events_so_far():
        if event.type == "turn.waiting":
            waits += 1
        elif event.type == "input.received":
            waits_before[event.kind, event.call_id] = waits
    counts = [waits_before.get((each.kind, each.call_id), waits) for each in answers]
    return replace(leg, after_wait=min(counts), until_wait=max(counts) + 1)


def _unasked(answer: Answer) -> InvalidInput:
    return InvalidInput(
        f"This session did not ask for the {answer.kind} of a call {answer.call_id[:80]!r}. "
        "Answer only the calls that its last response left open.",
        code="not_asked",
    )
