"""What callers see of a session. The same fields travel as JSON."""

from datetime import datetime
from typing import Any, Literal, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field

from rayagent.core import output_types
from rayagent.core.messages import DocumentRef, ImageRef, Outcome, Usage
from rayagent.core.workspace import FileKind
from rayagent.errors import Conflict

FinalStatus = Literal["completed", "failed", "cancelled"]
Status = Literal["idle", "running", "waiting"]
PendingKind = Literal["approval", "result", "settlement", "secrets"]
Source = Literal["user", "timer", "tool", "parent", "batch"]
Output = TypeVar("Output")


class ApiSchema(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class TurnError(ApiSchema):
    code: str
    message: str
    details: dict[str, Any] = {}


class Call(ApiSchema):
    call_id: str
    tool: str
    arguments: dict[str, Any]


class Pending(Call):
    """A call that waits for a person or for the application."""

    kind: PendingKind
    expires_at: datetime | None = None
    via: str | None = None
    """If a sub-agent made the call, the id of this session's call to that sub-agent."""
    asked_at: datetime | None = Field(default=None, exclude_if=lambda at: at is None)


class BackgroundCall(Call):
    """A call whose result will arrive as input."""

    turn_id: str
    handle: str | None = None
    """Of the outside job whose result the application has yet to deliver."""
    started_at: datetime | None = None


class UnknownEffect(Call):
    """A write that may or may not have happened."""

    turn_id: str
    at: datetime
    idempotency_key: str


class Answer(ApiSchema):
    """What was stored in answer to a call. The first stands."""

    call_id: str
    kind: PendingKind
    answer: bool | None = None
    """Approved, or applied. None for a result."""
    by: str | None = None
    reason: str | None = None
    expired: bool = False
    """Nobody answered in time."""
    at: datetime


class RetryState(ApiSchema):
    reason: str
    attempt: int
    not_before: datetime


class TurnState(ApiSchema):
    id: str
    status: Literal["queued", "running", "waiting"] | FinalStatus
    output: str = ""
    stop_reason: str | None = None
    error: TurnError | None = None
    pending: list[Pending] = []
    retry: RetryState | None = None
    usage: Usage = Usage()
    model: str | None = None
    """The last that was asked for a reply, which may be a fallback."""
    version: str | None = None
    active_agent: str | None = None
    """The agent that has taken over the conversation, if one has."""
    steered_into: str | None = None
    """The turn that took this input in, and whose state this is."""
    paused: bool = Field(default=False, exclude_if=lambda paused: not paused)
    """It is `running`, but waits between two steps until its batch is resumed."""
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def at_rest(self) -> bool:
        """Whether it has ended or waits for a person."""
        return self.status not in ("queued", "running")

    @overload
    def output_as(self, output_type: type[Output]) -> Output: ...
    @overload
    def output_as(self, output_type: Any) -> Any: ...
    def output_as(self, output_type: Any) -> Any:
        """The answer of an agent that has this `output_type`."""
        if self.stop_reason in ("refusal", "blocked") or self.status != "completed":
            why = self.error.message if self.error else self.stop_reason or self.status
            raise Conflict(f"Turn {self.id} has no typed answer: {why}", code="no_answer")
        return self.output if output_type is str else output_types.parse(output_type, self.output)


class TurnSummary(ApiSchema):
    """How a turn ended. `session.turn(id)` has its output too."""

    id: str
    status: FinalStatus
    stop_reason: str
    error: TurnError | None = None
    usage: Usage = Usage()
    model: str | None = None
    finished_at: datetime


class ActorInfo(ApiSchema):
    id: str
    node: str
    pid: int
    sessions: int = 1
    """How many are awake in it. Above 1, this session shares its actor."""


class SessionRef(ApiSchema):
    agent: str
    id: str


class ForkPoint(SessionRef):
    turn_id: str
    """The last turn that had ended there. Empty if none had."""
    before: str | None = Field(None, exclude_if=lambda value: value is None)
    """The message before which it branches off, if it was made that way."""


class Timer(ApiSchema):
    id: str
    input: str
    due_at: datetime
    cron: str | None = None
    timezone: str | None = None


class File(ApiSchema):
    path: str
    size: int
    kind: FileKind = Field(default="file", exclude_if=lambda kind: kind == "file")
    """A link's content is its target. A folder is listed only while it is empty."""


class FileChange(File):
    """What a turn did to one path. A file that it deleted is described as it was."""

    change: Literal["added", "modified", "deleted"]
    patch: str | None = None
    """A unified diff. None for what is no text, or too large to compare."""


class BatchRow(ApiSchema):
    """The row of a batch that a session runs."""

    batch: str
    id: str
    sample: int = 0
    seed: int | None = None
    turns_left: int = 0
    """How many of its inputs have yet to be sent."""
    has_own_id: bool = False
    """If not, `id` is its number among the rows when it was last sent."""
    score: float | None = None
    scorer: str | None = None
    """The latest that has scored its last turn, or failed to."""
    score_error: TurnError | None = None


class SessionStatus(ApiSchema):
    agent: str
    id: str
    tenant: str | None = None
    status: Status
    title: str | None = None
    """The beginning of its first message."""
    last_turn: TurnSummary | None = None
    """The latest that ran and has ended."""
    actor: ActorInfo | None = None
    turn: TurnState | None = None
    queue: list[TurnState] = []
    pending: list[Pending] = []
    unknown_effects: list[UnknownEffect] = []
    background: list[BackgroundCall] = []
    timers: list[Timer] = []
    parent: SessionRef | None = None
    """The session whose sub-agent this is. Its calls are answered and settled there."""
    forked_from: ForkPoint | None = None
    row: BatchRow | None = Field(default=None, exclude_if=lambda row: row is None)
    active_agent: str | None = None
    """The agent that has taken over the conversation, if one has."""
    usage: Usage = Usage()
    metadata: dict[str, Any] = {}
    """As sent with the session's first input."""
    created_at: datetime | None = None
    """None for a session that has had no input."""
    updated_at: datetime | None = None


class Sums(ApiSchema):
    """What some sessions did in some hours."""

    turns: int = 0
    """Those that ended then."""
    failures: dict[str, int] = {}
    """How many of them failed, by their error's code."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0
    """Dollars. None if a model with no known price took part."""
    waiting_approvals: int = 0
    """Those that were asked for then, and still wait."""
    median_seconds: float | None = None
    """Of the turns' working time, to within a tenth. Waiting for a person is not work."""
    p95_seconds: float | None = None


class Totals(Sums):
    """What one agent did for one tenant in one hour."""

    agent: str
    tenant: str | None = None
    hour: datetime


class Message(ApiSchema):
    """One line of a session's full history."""

    id: str = ""
    """For `fork(before=)`."""
    role: Literal["user", "assistant", "tool"]
    content: str
    turn_id: str
    """Empty for what was imported, or inherited by a fork."""
    at: datetime
    source: Source | None = None
    """Who sent a message with the role `user`."""
    images: list[ImageRef] = []
    documents: list[DocumentRef] = []
    calls: list[Call] = []
    call_id: str | None = None
    tool: str | None = None
    outcome: Outcome | None = None
    repeat_of: str | None = None
    """The earlier call whose result this is, if the tool has `once_per` and did not run again."""
    turn_status: FinalStatus | None = Field(default=None, exclude_if=lambda status: not status)
    """On the last message of a turn that a fork inherited, if that failed or was cancelled."""
