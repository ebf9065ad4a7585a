"""What callers ask of a session. Each is safe to send twice."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.doubts import Doubt
from rayagent.core.heritage import Heritage
from rayagent.core.images import Image
from rayagent.core.messages import Usage
from rayagent.core.results import ToolResult
from rayagent.core.shapes import FinalStatus, Pending, Source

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
class Detach:
    """Move a running call to the background."""

    call: str


@dataclass(frozen=True, slots=True)
class Halt:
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
class Fork:
    heritage: Heritage
    origin: int
    """That of the new session, when the blobs were named for it."""
    metadata: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Delete:
    by_parent: bool = False


@dataclass(frozen=True, slots=True)
class Resume:
    """Asks for nothing. Like any command it wakes the session, which then goes on by itself."""


# Letters between a session and its sub-agent. Each says all there is to say, so one may be lost to
# a later one, repeated, or overtaken.


@dataclass(frozen=True, slots=True)
class Brief:
    parent: Address
    call: str
    text: str
    metadata: dict[str, Any]
    limits: dict[str, Any]
    doubts: tuple[Doubt, ...]
    writes_under_way: tuple[str, ...]
    answers: tuple[Decide | Respond, ...]
    stop: bool


@dataclass(frozen=True, slots=True)
class ErrandEnding:
    status: FinalStatus
    text: str
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    worked: float = 0
    typed: bool = False


@dataclass(frozen=True, slots=True)
class Report:
    call: str
    number: int
    pending: tuple[Pending, ...] = ()
    waiting: bool = False
    doubts: tuple[Doubt, ...] = ()
    ending: ErrandEnding | None = None


Opening = Send | Schedule | PutFile | Fork
"""Those by which a caller can create a session."""

Command = (
    Opening
    | Cancel
    | Decide
    | Respond
    | Settle
    | Detach
    | Halt
    | Unschedule
    | DeleteFile
    | Delete
    | Resume
    | Brief
    | Report
)


def stops_work(command: Command) -> bool:
    """Such a command cannot wait until the runtime that does the work has finished."""
    return isinstance(command, Cancel | Halt | Delete) or (
        isinstance(command, Brief) and command.stop
    )
