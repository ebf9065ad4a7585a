"""What requests leave out because a provider refuses it, and the notes that take its place.

A message keeps its content and is only marked, since another model may well accept it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from rayagent.core.messages import AssistantMessage, DocumentRef, ModelMessage, ToolMessage

_REFUSED = "is left out here, because the model's provider refused it"
_MESSAGE_NOTE = "[A message is left out here, because the model's provider refused it.]"
_RESULT_NOTE = (
    "[This call has ended%s, but its output is left out, because the model's provider refused it. "
    "Do not repeat the call to get it.]"
)


@dataclass(frozen=True, slots=True)
class Repair:
    """The items that one request leaves out."""

    images: tuple[tuple[int, int], ...] = ()
    """For each, the index of its message, and its index among that message's images."""
    messages: tuple[int, ...] = ()
    """Their indexes in `State.messages`."""
    tools: dict[str, int] = field(default_factory=dict)
    """How far the schema of each is reduced, by `Policy.schema_key`."""

    @property
    def size(self) -> int:
        """All the schemas count as one item, because reducing them loses so little."""
        return len(self.images) + len(self.messages) + bool(self.tools)

    def within(self, other: "Repair") -> "Repair":
        """Only the items that the other leaves out too."""
        return Repair(
            tuple(sorted(set(self.images).intersection(other.images))),
            tuple(sorted(set(self.messages).intersection(other.messages))),
            {key: level for key, level in self.tools.items() if key in other.tools},
        )

    def includes(self, other: "Repair") -> bool:
        return (
            set(self.images).issuperset(other.images)
            and set(self.messages).issuperset(other.messages)
            and all(self.tools.get(key, 0) >= level for key, level in other.tools.items())
        )


@dataclass(slots=True)
class Trials:
    """What a step has learned since the provider first refused its request."""

    cut: int = 0
    """If set, the request is for a summary of this many leading messages."""
    repair: Repair = field(default_factory=Repair)
    """The one in force."""
    refused: list[Repair] = field(default_factory=list)
    """Those with which the request was still refused. The first is empty."""
    answered: list[Repair] = field(default_factory=list)
    """Those of the probes that were accepted."""
    server_error: bool = False
    """One of the refusals was a 5xx. That may have been an outage, so no repair is kept."""

    @property
    def is_probe(self) -> bool:
        """Whether the request is sent only to learn if the provider accepts it.

        A repair of several items may leave out harmless ones too. The model would then reply
        without knowing things that it should, so that reply is neither shown nor used.
        """
        return self.repair.size > 1 and self.repair not in self.answered


def marked(messages: list[ModelMessage], repair: Repair, model: str) -> list[ModelMessage]:
    """With the repair's items marked as refused by the model of that identity."""
    result = list(messages)
    for index in repair.messages:
        result[index] = replace(result[index], refused_by=(*result[index].refused_by, model))
    for index, position in repair.images:
        message = result[index]
        assert not isinstance(message, AssistantMessage)
        refused = (*message.refused_images, (model, position))
        result[index] = replace(message, refused_images=refused)
    return result


def as_sent(message: ModelMessage, *models: str) -> ModelMessage:
    """With notes in place of what these models refuse, so that no call lacks a result."""
    if message.refused_by and any(model in message.refused_by for model in models):
        return _as_note(message)
    if isinstance(message, AssistantMessage) or not message.refused_images:
        return message
    positions = {position for model, position in message.refused_images if model in models}
    return _without_images_at(message, positions, _REFUSED)


def without_images(message: ModelMessage, blobs: set[str]) -> ModelMessage:
    images = () if isinstance(message, AssistantMessage) else message.images
    positions = [at for at, image in enumerate(images) if image.blob in blobs]
    return _without_images_at(message, positions, "is no longer available")


def _without_images_at(message: ModelMessage, positions: Collection[int], why: str) -> ModelMessage:
    if isinstance(message, AssistantMessage) or not positions:
        return message
    kept = tuple(image for at, image in enumerate(message.images) if at not in positions)
    notes = (
        f"\n[{'A document' if isinstance(each, DocumentRef) else 'An image'} {why}.]"
        for at, each in enumerate(message.images)
        if at in positions
    )
    return replace(message, text=message.text + "".join(notes), images=kept)


def _as_note(message: ModelMessage) -> ModelMessage:
    if isinstance(message, AssistantMessage):
        calls = tuple(replace(call, arguments="{}") for call in message.calls)
        return replace(message, text=_MESSAGE_NOTE, calls=calls, native=None, unsigned=True)
    if isinstance(message, ToolMessage):
        note = _RESULT_NOTE % (" without a known success" if message.failed else " successfully")
        return replace(message, text=note, images=())
    return replace(message, text=_MESSAGE_NOTE, images=())
