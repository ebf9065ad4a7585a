"""What the rules ask of a model, and what comes back.

Like messages, they have no slots, because they are pickled for every call.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.messages import ModelMessage, ToolCall, Usage
from rayagent.core.token_ids import Tokens

RetryReason = Literal[
    "first_token_timeout",
    "stalled",
    "transient",
    "server_tool_timeout",
    "context_overflow",
    "truncated",
]


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Capacity:
    """A model's limits in tokens, as far as they are known."""

    context_window: int | None = None
    max_output_tokens: int | None = None


@dataclass(frozen=True)
class Prompt:
    """Everything that a request is made from. Equal prompts give equal bytes on the wire."""

    instructions: str
    messages: list[ModelMessage]
    provider_session: str
    max_output_tokens: int
    tools: tuple[ToolSchema, ...] = ()
    allow_calls: bool = True
    """If false, as while a turn wraps up, the tools stay listed but none may be chosen."""
    lower_effort: bool = False
    first_token_timeout: float = 0
    """Zero disables it."""
    stall_timeout: float = 240
    blobs: dict[str, bytes] = field(default_factory=dict)
    """The bytes of each stored image in `messages`."""
    output_schema: dict[str, Any] | None = None
    """What the provider is to make the answer fit."""


@dataclass(frozen=True)
class Suspicion:
    """The kind of item in a request that an error seems to be about."""

    kind: Literal["image", "message", "tool", "content", "unknown"]
    """`content` is an image or a message, with no sign of which."""
    named: tuple[str, ...] = ()
    """The URLs of the images, or the names of the tools, that the error points to."""
    server_error: bool = False
    """The status blames the server, so the same request may be answered later."""


@dataclass(frozen=True)
class Failure:
    """Why an attempt ended early."""

    reason: RetryReason | Literal["fatal"]
    code: str
    """What a turn that gives up reports: the reason itself, or a narrower name."""
    message: str
    """What happened, to which model. For a fatal one, also what helps. Never holds a secret."""
    retry_after: float | None = None
    void: bool = False
    """The text streamed so far cannot be built upon."""
    overloaded: bool = False
    """The provider is too busy, which passes in minutes rather than in seconds."""
    suspicion: Suspicion | None = None


@dataclass(frozen=True)
class Reply:
    """One attempt's result. With a `failure`, only `text` and `usage` mean anything."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    native: Any = None
    finish: Literal["stop", "length", "pause", "refusal"] = "stop"
    """`pause`: the provider's own tool loop goes on when this reply is sent back as it is."""
    broken_call: bool = False
    """The output limit cut a call short, so none of `calls` may run."""
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None
    reasoning: str = ""
    tokens: Tokens | None = None
    version: str | None = None
    """Of the model's weights, if its server says."""


@dataclass(frozen=True)
class Delta:
    """Live output of a model or a tool. Never stored."""

    kind: Literal["text", "reasoning", "progress"]
    text: str
