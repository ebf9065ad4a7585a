"""All that a rule may look at: the state, the agent's settings, the time and random tokens."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.digests import digest
from rayagent.core.limits import Limits
from rayagent.core.replies import Capacity
from rayagent.core.results import ToolSpec
from rayagent.core.state import State, Turn
from rayagent.core.token_estimates import text_tokens

OnUnknown = Literal["tell", "ask", "stop"]


@dataclass(frozen=True, slots=True)
class ModelSpec:
    name: str
    identity: str
    stated: Capacity
    """What the user gave, which wins over the catalog."""
    provider: str = ""
    text_calls: bool = False
    """Whether it writes its calls as text."""
    has_server_tools: bool = False
    enforces_schema_beside_tools: bool = False
    """Most servers that are given a schema for the answer can then call no tool."""
    records_tokens: bool = False


@dataclass(frozen=True, slots=True)
class Policy:
    """An agent without its code, as it applies to one turn."""

    version: str | None
    instructions: str
    """Those that are fixed. Any that are computed come before them."""
    tools: Mapping[str, ToolSpec]
    fixed_tokens: int
    """The estimated tokens of the instructions and tool schemas."""
    limits: Limits
    on_unknown: OnUnknown
    model: ModelSpec
    summary_model: ModelSpec
    served: frozenset[str] = frozenset()
    """The names of all the agents that this runtime can run."""
    has_tools: bool = False
    """Whether the agent has any of its own."""
    typed: bool = False
    """Whether an answer must be of an output type."""
    output_schema: dict[str, Any] | None = None
    """That type in the form which providers can enforce, if it has one."""
    active_agent: str = ""
    """Whose policy this is, if the session's own agent has handed over."""
    tools_by_agent: Mapping[str, Mapping[str, ToolSpec]] = field(default_factory=dict)
    """For calls in the background, which may be of an agent that is no longer active."""
    next_model: str = ""
    """The name of the model to fall back on."""
    checks_input: bool = False
    computes_instructions: bool = False

    @property
    def output_key(self) -> str:
        """As a `schema_key`, for the schema of the answer."""
        return f" {digest(self.output_schema, self.model.identity)}"

    def schema_key(self, tool: str) -> str:
        """A tool that is edited, or offered to another model, is tried with its whole schema."""
        return f"{tool} {digest(vars(self.tools[tool].schema), self.model.identity)}"


@dataclass(frozen=True, slots=True)
class RuleContext:
    state: State
    policy: Policy
    now: float
    catalog: Mapping[str, Capacity]
    """What has been looked up so far, by model identity."""
    streamed: Callable[[], str]
    """The text of the attempt in flight."""
    token: Callable[[], str]
    """Fresh random hex digits."""

    @property
    def turn(self) -> Turn:
        assert self.state.turn
        return self.state.turn

    @property
    def limits(self) -> Limits:
        return self.policy.limits

    @property
    def time_left(self) -> float:
        turn = self.turn
        running = 0 if turn.working_since is None else max(0, self.now - turn.working_since)
        return self.limits.turn_timeout - turn.worked - running

    def window(self, model: ModelSpec) -> int | None:
        listed = self.state.capacities.get(model.identity, Capacity())
        return model.stated.context_window or listed.context_window

    @property
    def context_tokens(self) -> int:
        state, fixed = (
            self.state,
            self.policy.fixed_tokens + text_tokens(self._computed + self._of_row),
        )
        return state.estimated_tokens + max(state.unseen_tokens, fixed)

    @property
    def instructions(self) -> str:
        return "\n\n".join(filter(None, (self._computed, self.policy.instructions, self._of_row)))

    @property
    def _of_row(self) -> str:
        return self.state.sample.instructions if self.state.sample else ""

    @property
    def _computed(self) -> str:
        stored = self.state.instructions if self.policy.computes_instructions else {}
        return stored.get(self.state.active_agent, "")
