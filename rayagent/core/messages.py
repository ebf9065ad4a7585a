"""The conversation as a model sees it, in no provider's dialect.

The classes have no slots: every request pickles them all, and slots more than double that cost.
"""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

Outcome = Literal["ok", "error", "denied", "cancelled", "unknown", "background"]


@dataclass(frozen=True)
class Usage:
    """Tokens spent. Cached tokens are part of the input, and reasoning is part of the output.

    Two are equal if those four counts are.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    _: KW_ONLY
    cache_write_tokens: int = field(default=0, compare=False)
    """The part of the input that was put in the provider's cache, where that has its own price."""
    cost: float | None = field(default=None, compare=False)
    """Dollars. None unless every model that took part has a known price."""
    by_model: dict[str, "Usage"] = field(default_factory=dict, compare=False, repr=False)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [each.cost for each in (self, other) if each.total_tokens or each.cost is not None]
        by_model = dict(self.by_model)
        for name, usage in other.by_model.items():
            by_model[name] = by_model[name] + usage if name in by_model else usage
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost=None if None in costs or not costs else round(sum(filter(None, costs)), 12),
            by_model=by_model,
        )

    def spent_on(self, model: str, cost: float | None) -> "Usage":
        """One call's tokens, with their price and the name of their model."""
        priced = replace(self, cost=cost)
        return replace(priced, by_model={model: priced}) if self.total_tokens else self


@dataclass(frozen=True)
class ImageRef:
    """An image in the history: the name of a stored blob, or a URL that the provider fetches."""

    blob: str = ""
    media_type: str = ""
    url: str = ""


@dataclass(frozen=True, kw_only=True)
class DocumentRef(ImageRef):
    """A file that came with an input. On its way to a model it is treated as an image is."""

    name: str
    """Its path in the workspace."""
    size: int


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
    images: tuple[DocumentRef | ImageRef, ...] = ()
    role: Literal["user"] = "user"
    refused_by: tuple[str, ...] = ()
    """The `Model.identity` of each model that gets a note in place of this message."""
    refused_images: tuple[tuple[str, int], ...] = ()
    """Likewise for its images: a model's identity, and an index in `images`."""
    resent: bool = False
    """Its turn failed and the user sent it again, so only the later copy goes to the model."""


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

UNKNOWN_AUTHOR = "unknown"
"""Defaults are not stored, so a reply with no author would be read back as a user's message."""
