"""The events of a session: one view of its milestones, with live deltas between them."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from rayagent.core import milestones as m
from rayagent.core.api.schemas import ApiSchema, Call, Pending, SessionRef, Source, TurnState
from rayagent.core.api.views import answer, calls_of, ended_turn, moment, reference
from rayagent.core.commands import Purpose
from rayagent.core.messages import DocumentRef, ImageRef, Outcome, Usage
from rayagent.core.replies import Delta


class Event(ApiSchema):
    type: str
    cursor: str
    """Opaque. Reading after it gives the very next event."""
    turn_id: str
    at: datetime


class TurnQueued(Event):
    type: Literal["turn.queued"] = "turn.queued"
    input: str
    images: tuple[ImageRef, ...]
    source: Source = "user"
    purpose: Purpose = "answer"
    documents: tuple[DocumentRef, ...] = ()


class TurnStarted(Event):
    type: Literal["turn.started"] = "turn.started"
    model: str
    version: str | None


class ModelStarted(Event):
    type: Literal["model.started"] = "model.started"
    purpose: Literal["reply", "summary"]
    model: str | None = None


class TextDelta(Event):
    type: Literal["text.delta"] = "text.delta"
    text: str


class ReasoningDelta(Event):
    type: Literal["reasoning.delta"] = "reasoning.delta"
    text: str


class ModelReplied(Event):
    type: Literal["model.replied"] = "model.replied"
    text: str
    calls: list[Call]
    usage: Usage
    model: str | None = None


class ModelRetrying(Event):
    type: Literal["model.retrying"] = "model.retrying"
    reason: str
    attempt: int
    """The number of the attempt about to be made."""
    discarded: bool
    """Whether the failed attempt's text is void. If not, the next attempt continues it."""
    text: str = ""
    """The text that stands."""
    message: str = ""
    delay: float = 0
    fallback: str | None = None
    """The model that makes the next attempt, if it is another."""
    usage: Usage = Usage()
    """Of the attempt that failed."""


class ToolStarted(Event):
    type: Literal["tool.started"] = "tool.started"
    call_id: str
    tool: str
    arguments: dict[str, Any]
    attempt: int
    parent_call_id: str | None = None
    """The call whose script makes this one."""
    child: SessionRef | None = None
    """The session of the sub-agent that takes it."""


class ToolProgress(Event):
    type: Literal["tool.progress"] = "tool.progress"
    call_id: str
    text: str


class ToolFinished(Event):
    type: Literal["tool.finished"] = "tool.finished"
    call_id: str
    tool: str
    outcome: Outcome
    output: str
    images: tuple[ImageRef, ...]
    parent_call_id: str | None = None
    repeat_of: str | None = None
    """The earlier call whose result this is, if the tool has `once_per` and did not run again."""


class BackgroundFinished(Event):
    type: Literal["background.finished"] = "background.finished"
    call_id: str
    tool: str
    outcome: Outcome


class InputRequired(Event, Pending):
    type: Literal["input.required"] = "input.required"


class InputReceived(Event):
    type: Literal["input.received"] = "input.received"
    kind: Literal["approval", "result", "settlement", "secrets", "steer"]
    call_id: str | None = None
    input_id: str | None = None
    """For a steer, the id that sending it returned."""
    answer: bool | None = None
    """Approved, or applied."""
    by: str | None = None
    reason: str | None = None
    expired: bool = False
    """Nobody answered in time."""


class TurnWaiting(Event):
    type: Literal["turn.waiting"] = "turn.waiting"


class AgentChanged(Event):
    type: Literal["agent.changed"] = "agent.changed"
    agent: str
    """It takes over the conversation from the next step on."""


class SessionRewound(Event):
    type: Literal["session.rewound"] = "session.rewound"


class ContextCompacted(Event):
    type: Literal["context.compacted"] = "context.compacted"
    messages: int
    usage: Usage


class SessionRecovered(Event):
    type: Literal["session.recovered"] = "session.recovered"


class SessionDeleted(Event):
    type: Literal["session.deleted"] = "session.deleted"


class TurnFinished(Event, TurnState):
    type: Literal["turn.finished"] = "turn.finished"


EventUnion: TypeAlias = (
    TurnQueued
    | TurnStarted
    | ModelStarted
    | TextDelta
    | ReasoningDelta
    | ModelReplied
    | ModelRetrying
    | ToolStarted
    | ToolProgress
    | ToolFinished
    | BackgroundFinished
    | InputRequired
    | InputReceived
    | TurnWaiting
    | AgentChanged
    | SessionRewound
    | ContextCompacted
    | SessionRecovered
    | SessionDeleted
    | TurnFinished
)
AnyEvent = Annotated[EventUnion, Field(discriminator="type")]


def delta_event(delta: Delta, turn_id: str, call_id: str, at: float, cursor: str) -> AnyEvent:
    head: dict[str, Any] = {"cursor": cursor, "turn_id": turn_id, "at": moment(at)}
    if delta.kind == "progress":
        return ToolProgress(**head, call_id=call_id, text=delta.text)
    return (TextDelta if delta.kind == "text" else ReasoningDelta)(**head, text=delta.text)


def milestone_event(record: m.Record, cursor: str) -> AnyEvent | None:
    """At most one event a milestone, so that a position is all a cursor needs."""
    fact = record.milestone

    def head(turn_id: str) -> dict[str, Any]:
        return {"cursor": cursor, "turn_id": turn_id, "at": moment(record.at)}

    match fact:
        case m.InputAccepted():
            return TurnQueued(
                **head(record.position.turn_id),
                input=fact.text,
                images=fact.images,
                source=fact.source,
                purpose=fact.purpose,
                documents=fact.documents,
            )
        case m.TurnStarted():
            return TurnStarted(**head(fact.turn), model=fact.model, version=fact.version)
        case m.AttemptStarted():
            return ModelStarted(
                **head(fact.turn),
                purpose="summary" if fact.cut else "reply",
                model=fact.model or None,
            )
        case m.ModelReplied():
            return ModelReplied(
                **head(fact.turn),
                text=fact.text,
                calls=calls_of(fact),
                usage=fact.usage,
                model=fact.author.rpartition("@")[0] or None,
            )
        case m.AttemptFailed() if fact.next_attempt:
            return ModelRetrying(
                **head(fact.turn),
                reason=fact.reason,
                attempt=fact.next_attempt,
                discarded=fact.discarded,
                text=fact.kept,
                message=fact.message,
                delay=fact.delay,
                fallback=fact.fallback or None,
                usage=fact.usage,
            )
        case m.AttemptAbandoned() if fact.next_attempt:
            return ModelRetrying(
                **head(fact.turn), reason=fact.reason, attempt=fact.next_attempt, discarded=True
            )
        case m.CallStarted():
            return ToolStarted(
                **head(fact.turn),
                call_id=fact.call,
                tool=fact.tool,
                arguments=fact.arguments,
                attempt=fact.attempt,
                parent_call_id=fact.script or None,
                child=reference(fact.child) if fact.child else None,
            )
        case m.CallWaiting() if fact.message:
            return ToolProgress(**head(fact.turn), call_id=fact.call, text=fact.message)
        case m.CallEnded():
            return ToolFinished(
                **head(fact.turn),
                call_id=fact.call,
                tool=fact.tool,
                outcome=fact.outcome,
                output=fact.text,
                images=fact.images,
                parent_call_id=fact.script or None,
                repeat_of=fact.repeat_of or None,
            )
        case m.BackgroundEnded():
            return BackgroundFinished(
                **head(fact.turn), call_id=fact.call, tool=fact.tool, outcome=fact.outcome
            )
        case m.CallHeld():
            pending = fact.pending.model_copy(update={"asked_at": moment(record.at)})
            return InputRequired(**head(fact.turn), **dict(pending))
        case m.CallAnswered():
            return InputReceived(**head(fact.turn) | dict(answer(fact, record.at)))
        case m.SecretsGiven():
            return InputReceived(**head(fact.turn), kind="secrets")
        case m.Steered():
            return InputReceived(**head(fact.turn), kind="steer", input_id=fact.input)
        case m.TurnParked() if not (fact.for_children or fact.paused):
            return TurnWaiting(**head(fact.turn))
        case m.HandedOff():
            return AgentChanged(**head(fact.turn), agent=fact.agent)
        case m.Rewound():
            return SessionRewound(**head(""))
        case m.Compacted():
            return ContextCompacted(**head(fact.turn), messages=fact.cut, usage=fact.usage)
        case m.Acquired() if fact.crashed:
            return SessionRecovered(**head(fact.crashed))
        case m.SessionDeleted():
            return SessionDeleted(**head(""))
        case m.TurnEnded():
            return TurnFinished(**head(fact.turn), **dict(ended_turn(fact, record.at)))
    return None
