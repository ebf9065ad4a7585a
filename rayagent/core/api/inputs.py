"""What callers hand over, checked before any of it is stored."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.core.text import encodable
from rayagent.core.turn_context import shortened
from rayagent.errors import InvalidInput

MAX_ID_CHARACTERS = 512
MAX_TEXT_BYTES = 4 << 20
MAX_IMAGES = 32
MAX_METADATA_CHARACTERS = 64 << 10
MAX_NESTING = 32
MAX_CONTEXT_KEYS = 64
MAX_NOTE_CHARACTERS = 4096
MAX_SECRETS = 32
MAX_SECRET_CHARACTERS = 16 << 10

Part = str | Image | Document
Input = Part | Sequence[Part]


def identifier(value: object, what: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARACTERS:
        raise InvalidInput(f"A {what} is a string of 1 to {MAX_ID_CHARACTERS} characters.")
    return encodable(value, what)


def tenant(value: object) -> str:
    """An empty name is refused: it is more likely a failed look-up than a wish for no tenant."""
    return "" if value is None else identifier(value, "tenant")


def note(value: object, what: str) -> str | None:
    if value is not None and (not isinstance(value, str) or len(value) > MAX_NOTE_CHARACTERS):
        raise InvalidInput(f"{what} is a string of at most {MAX_NOTE_CHARACTERS:,} characters.")
    return value and encodable(value, what)


class Content(NamedTuple):
    text: str
    images: tuple[Image, ...]
    documents: tuple[Document, ...]


def content(value: Input, *, may_be_empty: bool = False) -> Content:
    parts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, Part) for part in parts):
        raise InvalidInput("Input is a string, an Image, a Document, or a list of those.")
    text = encodable("\n".join(part for part in parts if isinstance(part, str)), "input")
    images = tuple(part for part in parts if isinstance(part, Image))
    documents = tuple(dict.fromkeys(part for part in parts if isinstance(part, Document)))
    if not (text.strip() or images or documents or may_be_empty):
        raise InvalidInput("The input is empty. Send some text, an image or a document.")
    if len(text.encode()) > MAX_TEXT_BYTES or len(images) + len(documents) > MAX_IMAGES:
        raise InvalidInput(
            f"An input holds at most {MAX_TEXT_BYTES >> 20} MiB of text, and {MAX_IMAGES} images "
            "and documents. Send it in parts, or give the agent a tool that reads it.",
            code="too_large",
        )
    if len({each.name for each in documents}) < len(documents):
        raise InvalidInput("Two documents of the input have the same name. Rename one.")
    return Content(text, images, documents)


def metadata(value: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy in plain JSON, so that tools see the same before and after a restart."""
    room = MAX_METADATA_CHARACTERS

    def copy(item: Any, depth: int) -> Any:
        nonlocal room
        room -= len(item) if isinstance(item, str) else 4
        if room < 0 or depth > MAX_NESTING:
            raise InvalidInput(
                f"Metadata holds at most {MAX_METADATA_CHARACTERS:,} characters, nested "
                f"{MAX_NESTING} deep. Send an id, and look the rest up in the tool.",
                code="too_large",
            )
        match item:
            case str():
                return encodable(item, "metadata")
            case None | bool():
                return item
            case int() if item.bit_length() <= 256:
                return int(item)
            case float() if math.isfinite(item):
                return float(item)
            case list() | tuple():
                return [copy(each, depth + 1) for each in item]
            case Mapping() if all(isinstance(key, str) for key in item):
                return {copy(key, depth): copy(each, depth + 1) for key, each in item.items()}
        raise InvalidInput(
            f"Metadata must be JSON with string keys, and this {type(item).__name__} is not. "
            "Convert it to a string."
        )

    copied: dict[str, Any] = copy(_mapping(value, "Metadata"), 0)
    return copied


def context(value: Mapping[str, object] | None) -> dict[str, str]:
    pairs = _mapping(value, "Context")
    if len(pairs) > MAX_CONTEXT_KEYS:
        raise InvalidInput(f"Context has at most {MAX_CONTEXT_KEYS} keys.", code="too_large")
    if len(set(map(shortened, pairs))) < len(pairs):
        raise InvalidInput("Two keys of the context are the same as text. Rename one of them.")
    return {shortened(key): shortened(each) for key, each in pairs.items() if each is not None}


def secrets(value: Mapping[str, str] | None) -> dict[str, str]:
    pairs = _mapping(value, "secrets")
    if len(pairs) > MAX_SECRETS:
        raise InvalidInput(f"Send at most {MAX_SECRETS} secrets.", code="too_large")
    for name, each in pairs.items():
        identifier(name, "secret's name")
        if not isinstance(each, str) or len(each) > MAX_SECRET_CHARACTERS:
            raise InvalidInput(
                f"The secret {name[:80]!r} must be a string of at most "
                f"{MAX_SECRET_CHARACTERS:,} characters."
            )
    return {str.__str__(name): encodable(each, "secret") for name, each in pairs.items()}


def _mapping(value: object, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InvalidInput(f"{what} is a dict, not a {type(value).__name__}.")
    return value or {}
