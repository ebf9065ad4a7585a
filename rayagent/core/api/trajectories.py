"""A session as a trainer wants it."""

from typing import Any, Literal

from pydantic import Field, PrivateAttr

from rayagent.core.api.schemas import ApiSchema, BatchRow


class Segment(ApiSchema):
    """Steps of which each one's prompt extends the last one's prompt and reply, as one sequence."""

    reason: Literal["start", "compaction", "prompt_changed"]
    """Why it begins. A prompt changes when a template drops reasoning, or respells a call."""
    prompt_ids: list[int]
    response_ids: list[int]
    """The replies, with all that came between them."""
    loss_mask: list[int]
    """1 for each of those that the model sampled."""
    logprobs: list[float]
    """0 where the mask is."""


class Step(ApiSchema):
    """One stored reply. Without `record_tokens` it has no segment, and its ids are None."""

    turn_id: str
    model: str
    version: str | None = None
    text: str
    finish: str
    segment: int | None = None
    span: tuple[int, int] | None = None
    """Where its reply begins and ends in that segment's `response_ids`."""
    _segment: Segment | None = PrivateAttr(None)

    @property
    def prompt_token_ids(self) -> list[int] | None:
        whole, span = self._segment, self.span
        return whole.prompt_ids + whole.response_ids[: span[0]] if whole and span else None

    @property
    def token_ids(self) -> list[int] | None:
        whole, span = self._segment, self.span
        return whole.response_ids[slice(*span)] if whole and span else None

    @property
    def logprobs(self) -> list[float] | None:
        whole, span = self._segment, self.span
        return whole.logprobs[slice(*span)] if whole and span else None


class Trajectory(ApiSchema):
    row: BatchRow | None = None
    messages: list[dict[str, Any]] = Field(default_factory=list)
    """In the format of Chat Completions, as the model was sent them, and before any summary. The
    instructions, the tools and the reasoning are kept only in a batch, or with `record_tokens`."""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list)
    segments: list[Segment] = Field(default_factory=list)

    def model_post_init(self, _: object) -> None:
        for step in self.steps:
            step._segment = None if step.segment is None else self.segments[step.segment]
