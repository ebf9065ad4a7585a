"""A session as its milestones leave it. `fold.apply` is the only thing that changes one."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Answer, ForkPoint, Pending, TurnSummary
from rayagent.core.claims import ClaimId
from rayagent.core.commands import Address, BatchSettings, DelegationResult, Sample, Score
from rayagent.core.messages import ModelMessage, Usage
from rayagent.core.repairs import Repair, Trials
from rayagent.core.replies import Capacity
from rayagent.core.unknown_writes import UnknownWrite
from rayagent.core.workspace import ShellState

REPEAT_WINDOW = 1000
"""How many of its latest request ids, and of its latest answers, a session knows again."""


@dataclass(slots=True)
class Input:
    id: str
    number: int
    """Counts all the session's inputs, from 1."""
    at: float
    accepted: m.InputAccepted
    applied_write: str = ""
    """If this input is the result of a background write that succeeded, that call's digest."""


@dataclass(slots=True)
class Outbox:
    """Counts the messages from a parent to its sub-agent, or the other way.

    It holds no message. Only the latest one matters, and that is built from the state when it is
    sent. `written` goes up whenever its content would change.
    """

    content_digest: str = ""
    written: int = 0
    delivered: int = 0

    @property
    def owed(self) -> bool:
        return self.delivered < self.written


@dataclass(slots=True)
class Child:
    address: Address
    limits: dict[str, Any]
    worked_before: float
    """The parent's working time when the child was sent off."""
    outbox: Outbox = field(default_factory=Outbox)
    answers: list[m.CallAnswered] = field(default_factory=list)
    last_report: int = 0
    needs_answer: bool = False
    ending: DelegationResult | None = None
    files: list[m.FileWritten] = field(default_factory=list)
    """Those that it is to begin with, until it has its task."""


@dataclass(slots=True)
class CallState:
    id: str
    turn: str
    tool: str
    arguments: dict[str, Any]
    digest: str
    number: int
    """Counts the turn's calls, from 1."""
    check: m.Check
    script: str = ""
    """The call whose script made this one."""
    written: str = ""
    """The arguments as the model wrote them."""
    agent: str = ""
    """The one that had taken over when the call was made, if one had."""
    approved: bool = False
    running: bool = False
    started_at: float = 0
    attempts: int = 0
    interruptions: int = 0
    losses: int = 0
    ticket: str = ""
    claim: ClaimId | None = None
    waiting: bool = False
    tainted: bool = False
    """An earlier attempt began, and nobody knows how it ended."""
    child: Child | None = None
    ended: m.CallEnded | None = None

    result_input: m.InputAccepted | None = None
    """Set once the call is in the background, where it may outlive its turn. Its result will be
    queued as a copy of this input, which has that turn's metadata, model and limits."""
    handle: str | None = None
    cancel_requested: bool = False
    crashes: int = 0

    @property
    def in_background(self) -> bool:
        return self.result_input is not None

    @property
    def is_with_child(self) -> bool:
        return self.child is not None and self.child.ending is None


@dataclass(slots=True)
class Attempt:
    number: int
    cut: int


@dataclass(slots=True)
class Retry:
    reason: str
    attempt: int
    not_before: float


@dataclass(slots=True)
class StepState:
    """The part of a turn's state that is reset by each complete reply from the model."""

    failures: dict[str, int] = field(default_factory=dict)
    retry: Retry | None = None
    hit_output_limit: bool = False
    """An attempt ran into the output limit, so the next asks for smaller parts."""
    lower_effort: bool = False
    overflowed: bool = False
    summarized: bool = False
    overloads: int = 0
    overload_wait: float = 0
    trials: Trials = field(default_factory=Trials)
    calls: list[CallState] = field(default_factory=list)
    """The calls that this step's reply asked for. Emptied once all have a result."""


@dataclass(slots=True)
class Turn:
    input: Input
    model: str
    version: str | None
    started_at: float
    earlier_messages: int = 0
    """How many of the live context's messages came before this turn's input."""

    unchecked: bool = False
    """Its input waits for `before_turn`."""
    instructed: list[str] = field(default_factory=list)
    """The agents whose instructions have been computed in this turn."""
    handoffs: int = 0
    next_agent: str | None = None
    """Who takes over when the step's calls have ended."""
    fallbacks: int = 0
    """How many of the active agent's models have been given up."""
    worked: float = 0
    working_since: float | None = None
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    attempts: int = 0
    calls: int = 0
    crashes: int = 0
    sub_agents: int = 0
    """How many sessions it has begun, with those that they have reported beginning."""
    truncations: int = 0
    summary_error: str = ""

    step: StepState = field(default_factory=StepState)
    attempt: Attempt | None = None
    pending: dict[str, Pending] = field(default_factory=dict)
    asked_at: dict[str, float] = field(default_factory=dict)
    """When each of this turn's calls last began to wait for an answer."""
    parked: Literal["answer", "children", "paused"] | None = None

    failures: dict[str, int] = field(default_factory=dict)
    """How often each call has failed, by its digest."""
    failure_streak: int = 0
    last_step: str = ""
    """A digest of the last step's calls and results."""
    last_results: dict[str, m.CallEnded] = field(default_factory=dict)
    """By call digest, of the last step that did more than repeat. New input empties it."""
    repeats: int = 0
    noted_at_step: int = 0
    wrap_up: str = ""
    wrap_up_steps: int = 0

    kept: str = ""
    """Text from attempts that broke off. It belongs to the output."""
    text: str = ""
    flaw: str = ""
    """What is wrong with the last answer, until the model has been told."""
    flaws: int = 0
    typed: bool = False
    """Whether `text` is the JSON of an output type."""
    replaces: list[ModelMessage] = field(default_factory=list)
    """The answer that is being regenerated, until the new one begins."""
    answered: str = ""
    """Why the turn is complete, once it is."""
    stopping: m.TurnStopping | None = None

    @property
    def id(self) -> str:
        return self.input.id

    @property
    def open_calls(self) -> list[CallState]:
        return [call for call in self.step.calls if call.ended is None]

    def call(self, call_id: str) -> CallState:
        return next(call for call in self.step.calls if call.id == call_id)


@dataclass(slots=True)
class Delegation:
    """What a sub-agent's session keeps for its parent."""

    began: m.DelegationBegan
    outbox: Outbox = field(default_factory=Outbox)
    stopped: bool = False
    last_turn: m.TurnEnded | None = None
    typed: bool = False
    calls: int = 0
    worked: float = 0
    sub_agents: int = 0


class Tally(NamedTuple):
    """What a session did in one hour. Its sub-agents keep their own."""

    turns: int = 0
    failures: tuple[tuple[str, int], ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced: bool = False
    durations: tuple[tuple[int, int], ...] = ()
    """How many of the turns fall in each of `durations.bucket`'s ranges."""


class Dropped(NamedTuple):
    """The part of a journal whose messages a rewind has dropped."""

    since: m.Position
    until: m.Position
    inherited: int | None

    @classmethod
    def by(cls, rewound: m.Rewound, position: m.Position) -> "Dropped":
        return cls(m.Position(*rewound.since), position, rewound.inherited)

    def covers(self, position: m.Position) -> bool:
        return self.since <= position < self.until


@dataclass(slots=True)
class State:
    agent: str = ""
    session: str = ""
    """Empty until the first input, and again after deletion."""
    tenant: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: float | None = None
    updated_at: float | None = None
    owner: str = ""
    origin: int = 0
    """The entry that holds the last tombstone."""
    deletion: m.SessionDeleted | None = None
    """The tombstone, until all before it has been erased."""
    forked_from: ForkPoint | None = None
    imported: str = ""
    """The digest of the messages with which it began."""
    dropped: list[Dropped] = field(default_factory=list)
    active_agent: str = ""
    """The one that has taken over the conversation. Empty for the session's own."""
    instructions: dict[str, str] = field(default_factory=dict)
    """The last that were computed, for each value of `active_agent`."""
    last_metadata: dict[str, Any] = field(default_factory=dict)
    """That of the last turn whose input joined the conversation. A fork begins with its own."""
    failed: m.InputAccepted | None = None
    """The input of the last turn, if that failed and can be tried again."""
    last_flaw: str = ""
    """What was wrong with the last turn's answer, if the model has not been told."""
    delegation: Delegation | None = None
    children: list[Address] = field(default_factory=list)
    last_entries: list[int] = field(default_factory=list)
    """Those with which its latest owners ended. Each may yet be finding out if its write won."""

    title: str = ""
    first_metadata: dict[str, Any] = field(default_factory=dict)
    """That of its first input, if something with other metadata came before that."""
    last_turn: TurnSummary | None = None
    in_batch: bool = False
    """Whether it is a batch's row, or works for one."""
    sample: Sample | None = None
    batch_settings: BatchSettings = field(default_factory=BatchSettings)
    score: Score | None = None
    last_tokens: str = ""
    """The last recorded prompt with its reply, as `tokens.following` gives it."""
    last_offered: str = ""
    """The digest of the last instructions and tools that were kept with a reply."""
    hours: dict[int, Tally] = field(default_factory=dict)
    """By the hour's first second, for the last month in which it did anything."""
    last_answers: list[Answer] = field(default_factory=list)

    inputs: int = 0
    queue: list[Input] = field(default_factory=list)
    turn: Turn | None = None
    background: dict[str, CallState] = field(default_factory=dict)
    timers: dict[str, m.TimerSet] = field(default_factory=dict)
    timer_turns: int = 0
    """How often the model's own timers have fired since anybody else last sent input."""
    usage: Usage = field(default_factory=Usage)

    provider_session: str = ""
    capacities: dict[str, Capacity] = field(default_factory=dict)
    messages: list[ModelMessage] = field(default_factory=list)
    """The live context: a summary, if there is one, and all that came after."""
    estimated_tokens: int = 0
    unseen_tokens: int = 0
    """By how much the provider's last count exceeded the estimate."""
    summary_overflows: int = 0
    """Summary requests in a row that were too long, for a window smaller than was assumed."""
    reduced_schemas: dict[str, int] = field(default_factory=dict)
    """The schema reductions (`Repair.tools`) that the provider accepted, which now stay."""
    last_probe: Repair = field(default_factory=Repair)
    """What the last accepted probe left out, until its search ends. If the turn ends first, as by
    its timeout, the next turn's search starts from here."""
    unfinished_searches: int = 0
    """How many turns have timed out in that search since the model last answered."""
    context: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    """Notes that the model will be given before its next step."""
    writes_in_notices: dict[str, str] = field(default_factory=dict)
    """For each of those that tells of a background write's success, that write's digest."""

    requests: dict[str, str] = field(default_factory=dict)
    """Request id digest -> input digest and turn or timer id, oldest first."""
    answers: dict[str, bool | str] = field(default_factory=dict)
    """Kind and call id -> the answer given, oldest first."""
    unknown_writes: dict[str, UnknownWrite] = field(default_factory=dict)
    files: dict[str, m.FileWritten] = field(default_factory=dict)
    shell: ShellState = field(default_factory=ShellState)
    file_writes: int = 0
    new_blobs: dict[str, None] = field(default_factory=dict)
    """Of the files written since the last point at which a fork could begin."""
    unreachable: dict[str, None] = field(default_factory=dict)
    """The blobs of files that were replaced or deleted before there was another such point."""

    @property
    def address(self) -> Address:
        return Address(self.agent, self.session, self.tenant)

    @property
    def working(self) -> bool:
        """Whether there is work that a change of owner would interrupt."""
        has_turn = not self.turn.parked if self.turn else self.queue
        return bool(has_turn or self.deletion or self.running_in_background)

    @property
    def busy(self) -> bool:
        """Whether there is anything to do that needs nobody's answer."""
        cancelling = any(call.cancel_requested for call in self.background.values())
        return self.working or cancelling or bool(self.undelivered_messages)

    @property
    def may_expire(self) -> bool:
        """Whether it waits for nothing and for nobody."""
        unsettled = any(each.is_unsettled for each in self.unknown_writes.values())
        return not (self.turn or self.busy or self.background or self.timers or unsettled)

    @property
    def open_calls(self) -> list[CallState]:
        return [*self.background.values(), *(self.turn.open_calls if self.turn else ())]

    @property
    def running_in_background(self) -> list[CallState]:
        return [call for call in self.background.values() if call.handle is None]

    @property
    def writes_under_way(self) -> tuple[str, ...]:
        """The digests of background writes, which the model may not start a second time.

        One that has succeeded still counts while its result is queued or in a note, since the model
        has not seen it. A sub-agent also counts those that its parent had when it began.
        """
        queued = (each.applied_write for each in self.queue if each.applied_write)
        own = (call.digest for call in self.background.values() if call.check.effect != "read")
        return (
            *own,
            *queued,
            *self.writes_in_notices.values(),
            *(self.delegation.began.writes_under_way if self.delegation else ()),
        )

    @property
    def undelivered_messages(self) -> dict[str, int]:
        """Recipient -> message number. A child is its call's id, and the parent is `""`."""
        calls = self.turn.open_calls if self.turn else ()
        outboxes = {call.id: call.child.outbox for call in calls if call.child}
        outboxes |= {"": self.delegation.outbox} if self.delegation else {}
        return {key: each.written for key, each in outboxes.items() if each.owed}

    @property
    def key_ids(self) -> set[str]:
        """The names of the credentials and secrets of the turns that may yet need them."""
        inputs = [each.accepted for each in self.queue]
        inputs += [self.turn.input.accepted] if self.turn else []
        inputs += [call.result_input for call in self.background.values() if call.result_input]
        used = [each.model or self.batch_settings.model or {} for each in inputs]
        models = {each["key_id"] for each in used if "key_id" in each}
        return models | {one.key_id for each in inputs for one in each.secrets if not one.holder}

    @property
    def delegation_is_over(self) -> bool:
        begun = self.delegation is not None and (self.delegation.stopped or self.inputs > 0)
        return begun and not (self.turn or self.queue or self.background)

    @property
    def current_input(self) -> Input | None:
        """The input of the active turn, or else of the one about to start."""
        return self.turn.input if self.turn else next(iter(self.queue), None)

    def open_input(self, turn_id: str) -> Input | None:
        inputs = [*self.queue, self.turn.input] if self.turn else self.queue
        return next((each for each in inputs if each.id == turn_id), None)

    def call(self, call_id: str) -> CallState:
        if call_id in self.background:
            return self.background[call_id]
        assert self.turn
        return self.turn.call(call_id)

    def has(self, call: CallState) -> bool:
        in_step = self.turn.step.calls if self.turn else ()
        return any(each is call for each in (*in_step, *self.background.values()))

    def remember_request(self, request: str, answer: str) -> None:
        if request:
            request_id, _, content = request.partition(":")
            _remember(self.requests, request_id, f"{content}:{answer}")

    def answer_to(self, kind: str, call: str) -> bool | str | None:
        return self.answers.get(f"{kind}:{call}")

    def remember_answer(self, answered: m.CallAnswered) -> None:
        _remember(self.answers, f"{answered.kind}:{answered.call}", answered.answer)


def _remember(window: dict[str, Any], key: str, value: object) -> None:
    window[key] = value
    if len(window) > REPEAT_WINDOW:
        del window[next(iter(window))]
