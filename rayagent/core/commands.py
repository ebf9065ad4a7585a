"""What callers ask of a session. Each is safe to send twice."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.api.schemas import FinalStatus, ForkPoint, Pending, Source
from rayagent.core.images import Image
from rayagent.core.messages import ModelMessage, Usage
from rayagent.core.results import ToolResult
from rayagent.core.unknown_writes import UnknownWrite

WhenBusy = Literal["queue", "steer", "interrupt", "reject"]
Purpose = Literal["answer", "compact", "regenerate"]


@dataclass(frozen=True)
class Address:
    agent: str
    session: str

    def __str__(self) -> str:
        return f"session {self.session!r} of {self.agent!r}"


@dataclass(frozen=True, slots=True)
class Send:
    request_id: str
    text: str = ""
    images: tuple[Image, ...] = ()
    purpose: Purpose = "answer"
    source: Source = "user"
    when_busy: WhenBusy = "queue"
    metadata: dict[str, Any] = field(default_factory=dict)
    context: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any] | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict, repr=False)
    """The credentials that `model` names by its `key_id`. No rule reads them."""


@dataclass(frozen=True, slots=True)
class Cancel:
    turn: str


@dataclass(frozen=True, slots=True)
class Decide:
    call: str
    approve: bool
    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Respond:
    call: str
    result: ToolResult
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Settle:
    call: str
    applied: bool
    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class MoveToBackground:
    """Move a running call to the background."""

    call: str


@dataclass(frozen=True, slots=True)
class CancelCall:
    """Stop a call that is in the background."""

    call: str


@dataclass(frozen=True, slots=True)
class Schedule:
    """Exactly one of `at`, `delay` and `cron` is set."""

    request_id: str
    text: str
    at: float | None = None
    delay: float | None = None
    cron: str = ""
    timezone: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Unschedule:
    timer: str


@dataclass(frozen=True, slots=True)
class PutFile:
    path: str
    data: bytes
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class DeleteFile:
    path: str


@dataclass(frozen=True, slots=True)
class ForkSnapshot:
    """What a fork inherits from its source. The blobs that it names are the fork's own copies."""

    point: ForkPoint
    messages: tuple[ModelMessage, ...]
    context: dict[str, str]
    notices: tuple[str, ...]
    unknown_writes: tuple[UnknownWrite, ...]
    files: tuple[tuple[str, str, int], ...]
    """The path, blob and size of each."""
    history: tuple[str, ...]
    """Blobs that each hold a page of the full conversation."""


@dataclass(frozen=True, slots=True)
class Fork:
    fork_snapshot: ForkSnapshot
    origin: int
    """The new session's `State.origin` when its blobs were copied. Their names begin with it."""
    metadata: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Delete:
    by_parent: bool = False


@dataclass(frozen=True, slots=True)
class Resume:
    """Asks for nothing. Like any command it wakes the session, which then goes on by itself."""


# Messages between a session and its sub-agent. Each carries all that the recipient needs to know so
# far, so it is safe for one to be repeated, or replaced or overtaken by a later one.


@dataclass(frozen=True, slots=True)
class SubAgentTask:
    """From the parent: the task, and all answers and unknown writes since."""

    parent: Address
    call: str
    text: str
    metadata: dict[str, Any]
    limits: dict[str, Any]
    unknown_writes: tuple[UnknownWrite, ...]
    writes_under_way: tuple[str, ...]
    answers: tuple[Decide | Respond, ...]
    stop: bool


@dataclass(frozen=True, slots=True)
class DelegationResult:
    status: FinalStatus
    text: str
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    worked: float = 0
    typed: bool = False


@dataclass(frozen=True, slots=True)
class SubAgentReport:
    """From the sub-agent: what it waits for, its unknown writes and, at last, its result."""

    call: str
    number: int
    pending: tuple[Pending, ...] = ()
    waiting: bool = False
    unknown_writes: tuple[UnknownWrite, ...] = ()
    ending: DelegationResult | None = None


Opening = Send | Schedule | PutFile | Fork
"""The commands that create a session if it does not exist."""

Command = (
    Opening
    | Cancel
    | Decide
    | Respond
    | Settle
    | MoveToBackground
    | CancelCall
    | Unschedule
    | DeleteFile
    | Delete
    | Resume
    | SubAgentTask
    | SubAgentReport
)


def stops_work(command: Command) -> bool:
    """Whether the command must not wait for another runtime to finish the session's work."""
    return isinstance(command, Cancel | CancelCall | Delete) or (
        isinstance(command, SubAgentTask) and command.stop
    )
