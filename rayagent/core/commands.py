"""What callers ask of a session. Each is safe to send twice."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.api.schemas import FinalStatus, ForkPoint, Pending, Source, TurnError
from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.core.messages import ModelMessage, Usage
from rayagent.core.results import ToolResult
from rayagent.core.unknown_writes import UnknownWrite
from rayagent.core.workspace import FileKind, NewFile, ShellState

WhenBusy = Literal["queue", "steer", "interrupt", "reject"]
Purpose = Literal["answer", "compact", "regenerate", "retry"]


@dataclass(frozen=True)
class Address:
    agent: str
    session: str
    tenant: str = ""

    def __str__(self) -> str:
        whose = f" for the tenant {self.tenant!r}" if self.tenant else ""
        return f"session {self.session!r} of {self.agent!r}{whose}"


@dataclass(frozen=True, slots=True)
class Secret:
    """What a journal keeps of a secret. Its value is only ever in memory."""

    name: str
    key_id: str
    by: str | None = None
    """Whose it is, if it came with a `Grant` that says so."""
    holder: Address | None = None
    """The session that has the value, if a sub-agent inherited it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WithSecrets:
    secrets: tuple[Secret, ...] = ()
    keys: dict[str, Any] = field(default_factory=dict, repr=False)
    """The values of the secrets, and a model's credentials, by `key_id`. No rule reads them."""


@dataclass(frozen=True, slots=True)
class Sample:
    """Which run of which row of a batch a turn belongs to, and what that row sets."""

    row: str
    number: int = 0
    sampling: dict[str, Any] = field(default_factory=dict)
    """Settings of `Model`. They apply to whichever model answers."""
    instructions: str = ""
    turns_left: int = 0
    """How many of the row's inputs follow this one."""
    has_own_id: bool = False
    """If not, `row` is only where it stood among the rows."""


@dataclass(frozen=True, slots=True)
class BatchSettings:
    """What a batch can change while its rows run. Each takes effect before the next request."""

    paused: bool = False
    model: dict[str, Any] | None = None
    """For turns that have none of their own."""
    replaces: str = ""
    """Names the agent's own model. If a restart brings another, that is the newer choice."""


@dataclass(frozen=True, slots=True)
class Send(WithSecrets):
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
    by: str | None = None
    variant: str = ""
    """If set, this repeats only a request with the same one, and conflicts with any other."""
    documents: tuple[Document, ...] = ()
    sample: Sample | None = None
    batch_settings: BatchSettings | None = None
    """These are taken also from a request that is a repeat."""


@dataclass(frozen=True, slots=True)
class Score:
    scorer: str
    turn: str
    """The last that had ended."""
    value: float | None
    error: TurnError | None = None


@dataclass(frozen=True, slots=True)
class Cancel:
    turn: str


@dataclass(frozen=True, slots=True)
class Decide(WithSecrets):
    call: str
    approve: bool
    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Respond(WithSecrets):
    call: str
    result: ToolResult
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Settle(WithSecrets):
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
class PutFiles:
    files: dict[str, NewFile]
    metadata: dict[str, Any] = field(default_factory=dict)
    only_at_the_start: bool = False
    """They are left out once the session has had input, since a turn may have changed them."""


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
    active_agent: str = ""
    file_kinds: dict[str, FileKind] = field(default_factory=dict)
    """Of those that are not plain files."""
    shell: ShellState | None = None


@dataclass(frozen=True, slots=True)
class Fork:
    fork_snapshot: ForkSnapshot
    origin: int
    """The new session's `State.origin` when its blobs were copied. Their names begin with it."""
    metadata: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Rewind:
    """Go back to before a message, as a fork does, but in the same session."""

    fork_snapshot: ForkSnapshot
    since: tuple[int, int]
    """The position of the first milestone that no longer counts."""
    request_id: str
    """That of the message, which can then be used again. Empty if it is known by another id."""
    seen: tuple[int, int]
    """How many inputs and rewinds the session had. If it has had more since, nothing is done."""
    inherited: int | None = None
    """If the message was imported or inherited, how many of those stay."""


@dataclass(frozen=True, slots=True)
class Import:
    messages: list[dict[str, Any]]
    """In the format of OpenAI's Chat Completions."""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Delete:
    by_parent: bool = False
    by: str | None = None
    only_if_settled: bool = False
    """Refuse if that would erase the record of a write whose outcome is not known."""
    if_idle_since: float | None = None
    """Refuse if the session has changed since then, or waits for anything."""


@dataclass(frozen=True, slots=True)
class Resume(WithSecrets):
    """Like any command it wakes the session, which then goes on by itself."""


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
    secrets: tuple[Secret, ...] = ()
    in_batch: bool = False
    files: tuple[tuple[str, NewFile], ...] = ()
    """The parent has copied their blobs to the child."""


@dataclass(frozen=True, slots=True)
class DelegationResult:
    status: FinalStatus
    text: str
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    worked: float = 0
    typed: bool = False
    sub_agents: int = 0


@dataclass(frozen=True, slots=True)
class SubAgentReport:
    """From the sub-agent: what it waits for, its unknown writes and, at last, its result."""

    call: str
    number: int
    pending: tuple[Pending, ...] = ()
    waiting: bool = False
    unknown_writes: tuple[UnknownWrite, ...] = ()
    ending: DelegationResult | None = None


Opening = Send | Schedule | PutFiles | Fork | Import
"""The commands that create a session if it does not exist."""

Control = Decide | Respond | Settle | Cancel | CancelCall | Unschedule | Delete
"""The commands that answer or stop what is already there. They are taken however full a pool is."""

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
    | Rewind
    | Score
    | SubAgentTask
    | SubAgentReport
)


def stops_work(command: Command) -> bool:
    """Whether the command must not wait for another runtime to finish the session's work."""
    if isinstance(command, Delete):
        return command.if_idle_since is None
    return isinstance(command, Cancel | CancelCall) or (
        isinstance(command, SubAgentTask) and command.stop
    )
