"""What a batch says about each of its rows."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from rayagent.core.api.schemas import (
    ApiSchema,
    FinalStatus,
    Message,
    Pending,
    TurnError,
    UnknownEffect,
)
from rayagent.core.messages import Usage
from rayagent.tools.files import Files


class RowResult(ApiSchema):
    """A conversation goes no further than its first turn that does not complete."""

    batch: str
    id: str
    status: FinalStatus | Literal["waiting"]
    output: str = ""
    """Of the last turn that ran, as are `stop_reason`, `error`, `pending`, `attempts`, `model`."""
    outputs: list[str] = Field(default_factory=list)
    """Of every turn that ran."""
    stop_reason: str | None = None
    error: TurnError | None = None
    pending: list[Pending] = Field(default_factory=list)
    attempts: int = 1
    model: str | None = None
    unknown_effects: list[UnknownEffect] = Field(default_factory=list)
    usage: Usage = Usage()
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: str
    session: str
    sample: int = 0
    seed: int | None = None
    seconds: float = 0
    """From its first turn's start to its last turn's end."""
    score: float | None = None
    """None if the row did not complete, or if the scorer failed."""
    scorer: str | None = None
    score_error: TurnError | None = None


class Rollout(RowResult):
    """What a scorer is given: the result, with the row's inputs and all that came of them."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    inputs: list[str]
    messages: list[Message]
    files: Files
    """The session's, to read. An async scorer awaits `aread`."""
