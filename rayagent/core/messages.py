"""The conversation as a model sees it, in no provider's dialect.

The classes have no slots: every request pickles them all, and slots more than double that cost.
"""

from dataclasses import dataclass
from typing import Any, Literal

Outcome = Literal["ok", "error", "denied", "cancelled", "unknown", "background"]


@dataclass(frozen=True)
class Usage:
    """Tokens spent. Cached tokens are part of the input, and reasoning is part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


@dataclass(frozen=True)
class ImageRef:
    """An image in the history: the name of a stored blob, or a URL that the provider fetches."""

    blob: str = ""
    media_type: str = ""
    url: str = ""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As the model wrote them, so not always JSON."""
    id: str = ""
    """Our own, given when the reply is stored. Providers omit and reuse theirs."""
    provider_id: str = ""
    native: Any = None
    """JSON that the provider wants back on this call, such as a thought signature."""


@dataclass(frozen=True)
class UserMessage:
    text: str
    images: tuple[ImageRef, ...] = ()
    role: Literal["user"] = "user"
    refused_by: tuple[str, ...] = ()
    """The `Model.identity` of each model that gets a note in place of this message."""
    refused_images: tuple[tuple[str, int], ...] = ()
    """Likewise for its images: a model's identity, and an index in `images`."""


@dataclass(frozen=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    native: Any = None
    """JSON that the provider wants back: reasoning, signatures, its own tools' results."""
    author: str = ""
    """The `Model.identity` that wrote it. `native`, here and on calls, goes to no other."""
    partial: bool = False
    """The stream broke off after this text."""
    unsigned: bool = False
    """Its signatures are void: the provider refused them, or what they bind was compacted."""
    role: Literal["assistant"] = "assistant"
    refused_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class ToolMessage:
    call_id: str
    text: str
    images: tuple[ImageRef, ...] = ()
    failed: bool = False
    role: Literal["tool"] = "tool"
    refused_by: tuple[str, ...] = ()
    refused_images: tuple[tuple[str, int], ...] = ()


ModelMessage = UserMessage | AssistantMessage | ToolMessage
