"""The parts of a streamed response, in the order and detail that chat protocols need."""

from dataclasses import dataclass
from typing import Literal

from rayagent.core.api.schemas import Call, Pending, TurnState
from rayagent.core.messages import Usage
from rayagent.errors import RayAgentError

Channel = Literal["text", "reasoning"]


@dataclass(frozen=True, slots=True)
class StepStarted:
    """What follows belongs to a new assistant message. Its id is the same on every replay."""

    id: str


@dataclass(frozen=True, slots=True)
class Opened:
    channel: Channel


@dataclass(frozen=True, slots=True)
class Wrote:
    channel: Channel
    text: str


@dataclass(frozen=True, slots=True)
class Closed:
    channel: Channel


@dataclass(frozen=True, slots=True)
class Retracted:
    """The step's text so far, if any, is withdrawn. No `Closed` follows for it."""


@dataclass(frozen=True, slots=True)
class Declined:
    """In place of the text of a segment that is `answer_only`: why there is no answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Called:
    """A call first comes into view, or runs now that it is approved."""

    call: Call
    needed_approval: bool


@dataclass(frozen=True, slots=True)
class Asked:
    """A call needs an answer. Clients are told at `Paused`, of those that still do."""

    call: Pending


@dataclass(frozen=True, slots=True)
class Returned:
    call: Call
    outcome: str
    output: str
    by_client: bool

    @property
    def failed(self) -> bool:
        return self.outcome not in ("ok", "background")


@dataclass(frozen=True, slots=True)
class Paused:
    """The segment ends, and the turn waits for the client to answer these."""

    pending: list[Pending]
    usage: Usage


@dataclass(frozen=True, slots=True)
class Finished:
    turn: TurnState
    usage: Usage

    @property
    def declined(self) -> bool:
        """A guardrail blocked the input, or the model or its provider refused it."""
        return self.turn.stop_reason in ("blocked", "refusal")

    @property
    def truncated(self) -> bool:
        return self.turn.stop_reason == "truncated"


@dataclass(frozen=True, slots=True)
class Stuck:
    """The segment ends, and the turn waits for something that the client cannot give."""

    error: RayAgentError


@dataclass(frozen=True, slots=True)
class Broken:
    """The segment cannot be read any further. Its turn may well go on."""

    error: RayAgentError


StreamPart = (
    StepStarted
    | Opened
    | Wrote
    | Closed
    | Retracted
    | Declined
    | Called
    | Asked
    | Returned
    | Paused
    | Finished
    | Stuck
    | Broken
)
