"""What a batch says about each of its rows."""

from typing import Any, Literal

from pydantic import Field

from rayagent.core.api.schemas import ApiSchema, FinalStatus, Pending, TurnError, UnknownEffect
from rayagent.core.messages import Usage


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
