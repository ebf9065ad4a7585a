"""Messages in any of the protocols' spellings, and how several become one input."""

import json
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rayagent.core.images import Image
from rayagent.errors import InvalidInput

Part = str | Image

INSTRUCTING = ("system", "developer")


@dataclass(frozen=True, slots=True)
class Said:
    role: str
    parts: list[Part]

    @property
    def text(self) -> str:
        return "\n".join(part if isinstance(part, str) else "[image]" for part in self.parts)


def parts_of(content: object) -> list[Part]:
    if content is None:
        return []
    return [_part(each) for each in (content if isinstance(content, list) else [content])]


def one_input(messages: Sequence[Said]) -> list[Part]:
    """The last message, which is the user's, below a quotation of those before it.

    A session takes nothing but user input from outside. So a caller's system message never has
    the standing of the agent's instructions, and a call in a caller's history never counts as run.
    """
    *earlier, last = messages
    sections = []
    if instructions := [each.text for each in earlier if each.role in INSTRUCTING and each.text]:
        sections.append(["[Instructions from the application]", *instructions])
    if history := [_line(each) for each in earlier if each.role not in INSTRUCTING]:
        sections.append(["[The conversation so far, one message a line]", *history])
    if not sections:
        return last.parts
    sections.append(["[The user's new message]"])
    images = [part for each in earlier for part in each.parts if isinstance(part, Image)]
    return ["\n\n".join(map("\n".join, sections)), *images, *last.parts]


def _line(message: Said) -> str:
    return json.dumps({"role": message.role, "content": message.text}, ensure_ascii=False)


def _part(part: Any) -> Part:
    match part:
        case (
            str(text)
            | {"type": "text" | "input_text" | "output_text", "text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
        ):
            return text
        case (
            {"type": "image_url", "image_url": {"url": str(url)}}
            | {"type": "input_image", "image_url": str(url)}
            | {"type": "image", "source": {"type": "url", "value": str(url)}}
        ):
            return _image_at(url)
        case {"type": "file", "mediaType": str(kind), "url": str(url)} if kind.startswith("image/"):
            return _image_at(url)
        case {"type": "image", "source": {"type": "data", "value": str(data)}}:
            return _decoded(data)
    kind = str(part.get("type") if isinstance(part, dict) else part)
    raise InvalidInput(
        f"A content part ({kind[:40]}) is malformed or cannot be used. Send text, and images by "
        "URL or as base64.",
        code="unsupported_content",
    )


def _image_at(url: str) -> Image:
    return _decoded(url.partition(";base64,")[2]) if url.startswith("data:") else Image(url=url)


def _decoded(data: str) -> Image:
    try:
        return Image(b64decode(data or "?", validate=True))
    except ValueError:
        raise InvalidInput("An image's data is not valid base64. Encode it again.") from None
