"""The durable facts of a session. Their fields and defaults are the stored format.

A milestone holds all that its event shows, so a reader can start anywhere in a journal.
`storage/formats.py` has the names under which they are stored.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rayagent.core.api.schemas import FinalStatus, Pending, PendingKind, Source, TurnError
from rayagent.core.claims import ClaimId
from rayagent.core.commands import (
    Address,
    BatchSettings,
    DelegationResult,
    ForkSnapshot,
    Purpose,
    Sample,
    Score,
    Secret,
)
from rayagent.core.messages import DocumentRef, ImageRef, ModelMessage, Outcome, ToolCall, Usage
from rayagent.core.repairs import Repair
from rayagent.core.replies import Capacity, ToolSchema
from rayagent.core.results import Effect, ToolLocation
from rayagent.core.token_ids import Tokens
from rayagent.core.unknown_writes import UnknownWrite
from rayagent.core.workspace import FileKind, ShellState

EXPIRED = "expired"
"""The reason of the denial that is stored when nobody answers in time."""

# The session


@dataclass(frozen=True, slots=True)
class SessionOpened:
    agent: str
    session: str
    provider_session: str
    metadata: dict[str, Any] = field(default_factory=dict)
    tenant: str = ""


@dataclass(frozen=True, slots=True)
class Forked:
    fork_snapshot: ForkSnapshot


@dataclass(frozen=True, slots=True)
class Imported:
    """The conversation begins with messages that were exchanged elsewhere."""

    digest: str
    messages: tuple[ModelMessage, ...]
    """A user's has all of its documents among its images."""


@dataclass(frozen=True, slots=True)
class Rewound:
    """The conversation goes back to what it was. Files, timers and unknown writes stay."""

    since: tuple[int, int]
    """The position from which messages are dropped."""
    request: str
    """The digest of the request id that is free again."""
    messages: tuple[ModelMessage, ...]
    context: dict[str, str]
    notices: tuple[str, ...]
    active_agent: str
    unheard: tuple[str, ...]
    """The unknown writes of which the user had not yet been warned."""
    inherited: int | None = None
    """How many of the imported or inherited messages stay, unless all do."""


@dataclass(frozen=True, slots=True)
class Acquired:
    """A new owner takes the session."""

    owner: str
    crashed: str = ""
    """The turn that the last owner was working on when it was lost."""


@dataclass(frozen=True, slots=True)
class Released:
    """The owner leaves unfinished work for anyone to take at once."""


@dataclass(frozen=True, slots=True)
class SessionDeleted:
    """A tombstone. Whatever follows is a new session under the same id."""

    children: tuple[Address, ...] = ()
    """To be deleted with it."""


@dataclass(frozen=True, slots=True)
class SessionScrubbed:
    """Nothing is left of what came before the tombstone."""


# Turns


@dataclass(frozen=True, slots=True)
class InputAccepted:
    """Its position in the journal is the id of its turn."""

    request: str = ""
    """`<digest of the request id>:<digest of the input>`, by which a retry is recognized."""
    text: str = ""
    images: tuple[ImageRef, ...] = ()
    purpose: Purpose = "answer"
    urgent: bool = False
    steers: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    context: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any] | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    source: Source = "user"
    timer: str = ""
    call: str = ""
    """The background call whose result this is."""
    secrets: tuple[Secret, ...] = ()
    by: str | None = None
    """Who sent it, if a `Grant` said so."""
    documents: tuple[DocumentRef, ...] = ()
    sample: Sample | None = None

    @property
    def carried_over(self) -> "InputAccepted":
        """The settings that the result of a background call inherits from the turn that made it."""
        return InputAccepted(
            metadata=self.metadata,
            model=self.model,
            limits=self.limits,
            secrets=self.secrets,
            by=self.by,
            sample=self.sample,
        )


@dataclass(frozen=True, slots=True)
class TurnStarted:
    turn: str
    model: str
    version: str | None = None
    unchecked: bool = False
    """Its input stays out of the conversation until `before_turn` has passed it."""


@dataclass(frozen=True, slots=True)
class InputPassed:
    turn: str


@dataclass(frozen=True, slots=True)
class Instructed:
    """The active agent's instructions have been computed for this turn."""

    turn: str
    text: str | None = None
    """None if they are the same as the last time."""


@dataclass(frozen=True, slots=True)
class HandedOff:
    """Another agent takes over, once the other calls of this step have ended."""

    turn: str
    agent: str


@dataclass(frozen=True, slots=True)
class Steered:
    turn: str
    input: str


@dataclass(frozen=True, slots=True)
class SecretsGiven:
    """All that a turn has from now on, whether it is active or queued."""

    turn: str
    secrets: tuple[Secret, ...]


@dataclass(frozen=True, slots=True)
class Noted:
    """The runtime tells the model something."""

    turn: str
    text: str


@dataclass(frozen=True, slots=True)
class WrapUpBegan:
    turn: str
    reason: str


@dataclass(frozen=True, slots=True)
class TurnParked:
    """Nothing can go on until someone answers, or a sub-agent reports."""

    turn: str
    for_children: bool = False
    """No person is needed, so callers see the turn as running."""
    paused: bool = False
    """It waits for its batch to be resumed."""


@dataclass(frozen=True, slots=True)
class TurnStopping:
    turn: str
    status: Literal["failed", "cancelled"]
    reason: str
    error: TurnError | None = None


@dataclass(frozen=True, slots=True)
class TurnEnded:
    turn: str
    status: FinalStatus
    stop_reason: str
    created_at: float
    started_at: float | None = None
    output: str = ""
    error: TurnError | None = None
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    version: str | None = None
    active_agent: str | None = None


# The model


@dataclass(frozen=True, slots=True)
class ModelDescribed:
    """What the catalog said, kept so that a rebuilt session sends the same request."""

    model: str
    capacity: Capacity


@dataclass(frozen=True, slots=True)
class AttemptStarted:
    turn: str
    cut: int = 0
    """If set, the attempt asks for a summary of this many leading messages."""
    provider: str = ""
    model: str = ""


@dataclass(frozen=True, slots=True)
class AttemptAbandoned:
    """The attempt went with its owner, and so did its text. It counts against no budget."""

    turn: str
    reason: Literal["crash", "handover"]
    next_attempt: int
    """Zero for a summary, which nobody was shown."""


@dataclass(frozen=True, slots=True)
class AttemptFailed:
    turn: str
    reason: str
    message: str = ""
    kept: str = ""
    discarded: bool = False
    usage: Usage = field(default_factory=Usage)
    next_attempt: int = 0
    """Zero when none follows."""
    delay: float = 0
    lower_effort: bool = False
    provider_session: str = ""
    """Replaces the old one, if set."""
    voids_signatures: bool = False
    overloaded: bool = False
    """It is waited out for a time, and not counted among the other transient failures."""
    repair: Repair | None = None
    """What the next attempts leave out. If one gives the step's reply, that lasts."""
    answered: bool = False
    """It was a probe (see `Trials.is_probe`), and the provider accepted it."""
    server_error: bool = False
    """It was refused with a 5xx, so the repair holds for this step only."""
    fallback: str = ""
    """The name of the model that takes over for the rest of the turn."""


@dataclass(frozen=True, slots=True)
class Check:
    """The result of checking a call against its tool's definition, when the model made it."""

    signature: str = ""
    effect: Effect = "read"
    serial: bool = False
    final: bool = False
    runs_on: ToolLocation = "worker"
    approval: bool = False
    arguments: dict[str, Any] | None = None
    """The arguments after repairs and with defaults, if they are not what the model wrote."""
    repairs: str = ""
    problem: str = ""
    only_raises: bool = False
    """The tool has `failures="raised"`, so a result that is delivered for it is never a failure."""
    exact: dict[str, Any] | None = None
    """What the function gets, if that differs: a Decimal as a string, with all its digits."""
    identity: str = ""
    """Equal for calls that do the same. Empty if it is the digest of the name and arguments."""
    claim: str = ""
    """The key of the claim that it will ask for, if its tool has `once_per`."""

    def arguments_of(self, call: ToolCall) -> dict[str, Any]:
        return json.loads(call.arguments) if self.arguments is None else self.arguments


@dataclass(frozen=True, slots=True)
class Offered:
    instructions: str
    tools: tuple[ToolSchema, ...]


@dataclass(frozen=True, slots=True)
class ForTraining:
    """What else is kept of a reply in a batch, or of a model that records its tokens."""

    version: str | None = None
    reasoning: str = ""
    tokens: Tokens | None = None
    offered: Offered | None = None
    """None if it is the same as for the last reply."""


@dataclass(frozen=True, slots=True)
class ModelReplied:
    turn: str
    author: str
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    checks: tuple[Check, ...] = ()
    native: Any = None
    finish: Literal["stop", "length", "pause", "refusal"] = "stop"
    usage: Usage = field(default_factory=Usage)
    output: str | None = None
    """The answer as the JSON of the agent's output type."""
    flaw: str = ""
    """Why the answer is not of that type."""
    repair_for: str = ""
    """The model for which a repair now lasts, if it answered in another protocol than its usual."""
    for_training: ForTraining | None = None


@dataclass(frozen=True, slots=True)
class Compacted:
    turn: str
    cut: int
    summary: str
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class CompactionFailed:
    turn: str
    message: str
    usage: Usage = field(default_factory=Usage)
    overflowed: bool = False


# Tools


@dataclass(frozen=True, slots=True)
class CallHeld:
    turn: str
    pending: Pending


@dataclass(frozen=True, slots=True)
class CallAnswered:
    """A decision, a client-side result or a settlement."""

    turn: str
    call: str
    kind: PendingKind
    answer: bool | str
    """Approved, applied, or the digest of the result."""
    by: str | None = None
    reason: str | None = None
    result: str = ""
    """A client-side result that is to be passed on to a sub-agent."""
    failed: bool = False
    ambiguous: bool = False
    """It failed only if the call is no read, which the sub-agent knows and its parent does not."""
    structured: bool = False

    @property
    def is_an_expiry(self) -> bool:
        return (self.answer, self.by, self.reason) == (False, None, EXPIRED)


@dataclass(frozen=True, slots=True)
class ScriptCalled:
    """A script asks for a call. From here on it is like one that the model asked for."""

    turn: str
    script: str
    call: ToolCall
    check: Check


@dataclass(frozen=True, slots=True)
class CallStarted:
    """The intent to run a call. Unless it is a read, it is launched only once this is stored."""

    turn: str
    call: str
    tool: str
    arguments: dict[str, Any]
    attempt: int = 1
    ticket: str = ""
    script: str = ""
    """The call whose script makes this one."""
    child: Address | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    """The child's share of this turn's budgets."""
    claim: ClaimId | None = None
    """The record that this attempt must be the one to create, if its tool has `once_per`."""
    gives_files: bool = False
    """The child begins with a copy of the workspace as it is now."""


@dataclass(frozen=True, slots=True)
class CallWaiting:
    """The call waits for a cluster resource or, with no `message`, has got it."""

    turn: str
    call: str
    message: str = ""


@dataclass(frozen=True, slots=True)
class CallInterrupted:
    """The attempt ended without a result, and it is safe to make another."""

    turn: str
    call: str
    began: bool
    lost: bool
    """Its worker died, which a tool may only cause so many times."""


@dataclass(frozen=True, slots=True)
class CallEnded:
    turn: str
    call: str
    tool: str
    outcome: Outcome
    text: str
    images: tuple[ImageRef, ...] = ()
    duplicate_of: str = ""
    """If this call was refused as a duplicate, the id of the unknown write that it repeats."""
    script: str = ""
    blob: str = ""
    """For a script, the whole of a text that was too long to keep here."""
    structured: bool = False
    repeat_of: str = ""
    """If a claim kept this call from running, the id of the call whose result it got."""


@dataclass(frozen=True, slots=True)
class CallDeferred:
    """The tool has started an outside job, whose result the application will deliver."""

    turn: str
    call: str
    handle: str


@dataclass(frozen=True, slots=True)
class CallCancelled:
    """Someone wants a background call stopped."""

    call: str


@dataclass(frozen=True, slots=True)
class BackgroundEnded:
    """A background call has ended.

    Its result is queued as input. A call that was cancelled starts no turn, and the model only gets
    the `notice`.
    """

    turn: str
    call: str
    tool: str
    outcome: Outcome
    notice: str = ""


# Sub-agents


@dataclass(frozen=True, slots=True)
class DelegationBegan:
    """This session is the sub-agent behind a call of its parent's."""

    parent: Address
    call: str
    writes_under_way: tuple[str, ...] = ()
    in_batch: bool = False


@dataclass(frozen=True, slots=True)
class DelegationStopped:
    pass


@dataclass(frozen=True, slots=True)
class ChildReported:
    turn: str
    call: str
    number: int
    pending: tuple[str, ...] = ()
    waiting: bool = False
    ending: DelegationResult | None = None


@dataclass(frozen=True, slots=True)
class UnknownWriteShared:
    """A write that bars its repeat, other than by ending as unknown in this session.

    Most are learnt from the parent or, if `from_below`, from a sub-agent.
    """

    unknown_write: UnknownWrite
    from_below: bool = False


@dataclass(frozen=True, slots=True)
class MessageDelivered:
    """A message to the parent or to a sub-agent has been stored by its recipient."""

    call: str
    """The call to the child that got it. Empty if it went to the parent."""
    number: int


# Batches


@dataclass(frozen=True, slots=True)
class BatchAdjusted:
    settings: BatchSettings


@dataclass(frozen=True, slots=True)
class Scored:
    score: Score


# Timers and files


@dataclass(frozen=True, slots=True)
class TimerSet:
    timer: str
    text: str
    due: float
    cron: str = ""
    timezone: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    request: str = ""

    @property
    def is_the_models(self) -> bool:
        """One that a caller sets always has a request id."""
        return not self.request


@dataclass(frozen=True, slots=True)
class TimerFired:
    timer: str
    next_due: float | None = None


@dataclass(frozen=True, slots=True)
class TimerCancelled:
    timer: str


@dataclass(frozen=True, slots=True)
class FileWritten:
    path: str
    blob: str
    size: int
    kind: FileKind = "file"
    shared: bool = False
    """Another file has or had this blob, as after a copy or a rename."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A call is sent thousands of these, and a frozen dataclass's own way is five times slower.
        return FileWritten, (self.path, self.blob, self.size, self.kind, self.shared)


@dataclass(frozen=True, slots=True)
class FileDeleted:
    path: str


@dataclass(frozen=True, slots=True)
class ShellChanged:
    shell: ShellState


TurnMilestone = (
    Steered
    | InputPassed
    | Instructed
    | HandedOff
    | Noted
    | WrapUpBegan
    | TurnParked
    | TurnStopping
    | AttemptStarted
    | AttemptAbandoned
    | AttemptFailed
    | ModelReplied
    | Compacted
    | CompactionFailed
    | CallHeld
    | ScriptCalled
    | ChildReported
)
"""The milestones that only ever concern the active turn."""

CallMilestone = (
    CallAnswered
    | CallStarted
    | CallWaiting
    | CallInterrupted
    | CallDeferred
    | CallCancelled
    | CallEnded
    | BackgroundEnded
    | UnknownWriteShared
)

Milestone = (
    TurnMilestone
    | CallMilestone
    | SessionOpened
    | Forked
    | Imported
    | Rewound
    | Acquired
    | Released
    | SessionDeleted
    | SessionScrubbed
    | InputAccepted
    | SecretsGiven
    | TurnStarted
    | TurnEnded
    | ModelDescribed
    | DelegationBegan
    | DelegationStopped
    | MessageDelivered
    | TimerSet
    | TimerFired
    | TimerCancelled
    | FileWritten
    | FileDeleted
    | ShellChanged
    | BatchAdjusted
    | Scored
)


class Position(NamedTuple):
    """Where a milestone is in its journal. Entries count from 1, and so do offsets within one."""

    entry: int = 0
    offset: int = 0

    @property
    def turn_id(self) -> str:
        """A turn is named after the position of its input, so it is found without an index."""
        return f"t{self.entry}-{self.offset}"

    @property
    def message_id(self) -> str:
        """For a message of the model's or of a tool's. A user's has the id of its input."""
        return f"m{self.entry}-{self.offset}"

    @classmethod
    def of_turn(cls, turn_id: str) -> "Position | None":
        match = re.fullmatch(r"t([1-9][0-9]{0,11})-([1-9][0-9]{0,8})", turn_id)
        return cls(int(match[1]), int(match[2])) if match else None

    def previous(self) -> "Position":
        return Position(self.entry, self.offset - 1)


class Record(NamedTuple):
    position: Position
    at: float
    milestone: Milestone
