"""What requests leave out because a provider refuses it, and the notes that take its place."""

from dataclasses import dataclass, field, replace

from rayagent.core.messages import AssistantMessage, ImageRef, ModelMessage, ToolMessage

_IMAGE_NOTE = "\n[An image is left out here, because the model's provider refused it.]"
_MESSAGE_NOTE = "[A message is left out here, because the model's provider refused it.]"
_RESULT_NOTE = (
    "[This call has ended%s, but its output is left out, because the model's provider refused it. "
    "Do not repeat the call to get it.]"
)


@dataclass(frozen=True, slots=True)
class Repair:
    images: tuple[str, ...] = ()
    """The URL or blob name of each image to leave out."""
    messages: tuple[int, ...] = ()
    """Their indexes in `State.messages`."""
    tools: dict[str, int] = field(default_factory=dict)
    """How far the schema of each is reduced, by `Policy.schema_key`."""


def image_key(image: ImageRef) -> str:
    return image.url or image.blob


def repaired(messages: list[ModelMessage], repair: Repair) -> list[ModelMessage]:
    """Put notes in place of what is left out, so that indexes hold and no call lacks a result."""
    if not (repair.images or repair.messages):
        return messages
    images, indexes = set(repair.images), set(repair.messages)
    return [
        _as_note(message) if index in indexes else without_images(message, images, _IMAGE_NOTE)
        for index, message in enumerate(messages)
    ]


def without_images(message: ModelMessage, keys: set[str], note: str) -> ModelMessage:
    if isinstance(message, AssistantMessage):
        return message
    kept = tuple(image for image in message.images if image_key(image) not in keys)
    notes = note * (len(message.images) - len(kept))
    return replace(message, text=message.text + notes, images=kept) if notes else message


def _as_note(message: ModelMessage) -> ModelMessage:
    if isinstance(message, AssistantMessage):
        calls = tuple(replace(call, arguments="{}") for call in message.calls)
        return replace(message, text=_MESSAGE_NOTE, calls=calls, native=None, unsigned=True)
    if isinstance(message, ToolMessage):
        note = _RESULT_NOTE % (" without a known success" if message.failed else " successfully")
        return replace(message, text=note, images=())
    return replace(message, text=_MESSAGE_NOTE, images=())
