"""The JSON that only HTTP has. The rest is in the core's API schemas."""

from base64 import b64decode
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, create_model

from rayagent.core.api import inputs
from rayagent.core.api.schemas import (
    Answer,
    File,
    FileChange,
    Message,
    SessionStatus,
    Timer,
    Totals,
)
from rayagent.core.commands import WhenBusy
from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.core.limits import Limits
from rayagent.errors import InvalidInput
from rayagent.tools.output import MAX_OUTPUT_IMAGES

_MAX_PARTS = 1024

Note = Annotated[str | None, Field(max_length=inputs.MAX_NOTE_CHARACTERS)]


class Body(BaseModel):
    """A misspelt field is refused, since ignoring it would change what was asked for."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class ImageInput(Body):
    """Either `data` or `url`."""

    data: str = ""
    """A PNG, JPEG, GIF or WebP, in base64."""
    url: str = ""
    """The model's provider fetches it. This server never does."""
    media_type: str = ""

    def decoded(self) -> Image:
        return Image(_bytes(self.data, "An image"), self.media_type, self.url)


class DocumentInput(Body):
    name: str
    """Its path in the session's workspace."""
    data: str
    """In base64."""

    def decoded(self) -> Document:
        return Document(_bytes(self.data, "A document"), name=self.name)


def _bytes(encoded: str, what: str) -> bytes:
    try:
        return b64decode(encoded, validate=True)
    except ValueError:
        raise InvalidInput(f"{what}'s data must be base64, with no prefix.") from None


_LIMITS: dict[str, Any] = {
    name: (each.annotation, each) for name, each in Limits.model_fields.items()
}
TurnLimits = create_model("TurnLimits", __base__=Body, **_LIMITS)


class WithSecrets(Body):
    secrets: dict[str, str] | None = Field(default=None, repr=False)
    """For the turn's tools, hooks and sub-agents. They are never stored."""


class TurnOptions(WithSecrets):
    metadata: dict[str, Any] | None = None
    """Stored, and given to tools and hooks. The model never sees it."""
    model: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """For this turn alone: a model on a server that the agents use already."""
    limits: TurnLimits | None = None  # type: ignore[valid-type]
    """For this turn alone, and no higher than the agent's."""

    def asked_limits(self) -> dict[str, Any]:
        return self.model_dump(include={"limits"}, exclude_unset=True).get("limits") or {}


class NewTurn(TurnOptions):
    input: str | Annotated[list[str | ImageInput | DocumentInput], Field(max_length=_MAX_PARTS)]
    when_busy: WhenBusy = "queue"
    context: dict[str, Any] | None = None
    """Short facts for the model, such as a page's title."""

    def content(self) -> inputs.Input:
        if isinstance(self.input, str):
            return self.input
        return [part if isinstance(part, str) else part.decoded() for part in self.input]


class NewFork(Body):
    id: str
    """Of the new session."""
    turn: str | None = None
    """The turn at whose end it branches off. The last that ended, unless given."""
    before: str | None = None
    """In place of `turn`: the id of a turn or of a message, before which it branches off."""
    metadata: dict[str, Any] | None = None
    """Added to that of the source."""


class ImportedMessages(Body):
    messages: list[dict[str, Any]]
    """In the format of OpenAI's Chat Completions."""
    metadata: dict[str, Any] | None = None


class NewTimer(Body):
    """Exactly one of `at`, `delay` and `cron`."""

    input: str
    at: datetime | None = None
    delay: StrictFloat | None = None
    """In seconds."""
    cron: str | None = None
    timezone: str | None = None
    """Such as `Europe/Paris`. It applies to `cron`, and to an `at` that has no offset."""
    metadata: dict[str, Any] | None = None
    """For each turn that it starts."""


class Decision(WithSecrets):
    approve: StrictBool
    by: Note = None
    reason: Note = None


class Result(WithSecrets):
    result: Any
    images: Annotated[list[ImageInput], Field(max_length=MAX_OUTPUT_IMAGES)] = []
    by: Note = None


class Settlement(WithSecrets):
    applied: StrictBool
    by: Note = None
    reason: Note = None
    everywhere: StrictBool = False
    """Also in the forks and the source that have the same effect."""


class AgentInfo(BaseModel):
    name: str
    model: str
    version: str | None
    tools: list[str]
    takes_input: bool = Field(
        description="False if it is served only as another's sub-agent or handoff."
    )


class Page(BaseModel):
    next: str | None = Field(description="Pass it as `after` for the next page. Null on the last.")


class AgentPage(Page):
    agents: list[AgentInfo]


class SessionPage(Page):
    sessions: list[SessionStatus]


class SessionCount(BaseModel):
    count: int


class TotalsList(BaseModel):
    totals: list[Totals]


class MessagePage(Page):
    messages: list[Message]


class AnswerList(BaseModel):
    answers: list[Answer]


class TimerId(BaseModel):
    id: str


class TimerList(BaseModel):
    timers: list[Timer]


class FileList(BaseModel):
    files: list[File]


class Diff(BaseModel):
    changes: list[FileChange]


class Health(BaseModel):
    status: str = "ok"
