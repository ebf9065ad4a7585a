"""Messages in any of the protocols' spellings, and how several become one input."""

import json
import re
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rayagent.core.images import Image
from rayagent.errors import InvalidInput

Part = str | Image

INSTRUCTING = ("system", "developer")

# Clients keep these in a message in order to show them, and do not mean them for a model.
_FOR_DISPLAY = re.compile(r"step-start|reasoning|(redacted_)?thinking|(data|source)-.*")


@dataclass(frozen=True, slots=True)
class IncomingMessage:
    role: str
    parts: list[Part]
    name: str | None = None
    """Tells apart several speakers of one role."""

    @property
    def text(self) -> str:
        return "\n".join(part if isinstance(part, str) else "[image]" for part in self.parts)


def parts_of(content: object) -> list[Part]:
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [_part(each) for each in parts if not _is_for_display(each)]


def incoming_call(tool: object, arguments: object) -> IncomingMessage:
    return IncomingMessage("assistant", [f"[calls {tool}({arguments})]"])


def one_input(messages: Sequence[IncomingMessage]) -> list[Part]:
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
    if not sections and not last.name:
        return last.parts
    speaker = f", from {json.dumps(last.name, ensure_ascii=False)}" if last.name else ""
    sections.append([f"[The user's new message{speaker}]"])
    images = [part for each in earlier for part in each.parts if isinstance(part, Image)]
    return ["\n\n".join(map("\n".join, sections)), *images, *last.parts]


def _line(message: IncomingMessage) -> str:
    named = {"name": message.name} if message.name else {}
    return json.dumps({"role": message.role, **named, "content": message.text}, ensure_ascii=False)


def _is_for_display(part: object) -> bool:
    return isinstance(part, dict) and _FOR_DISPLAY.fullmatch(str(part.get("type"))) is not None


def _part(part: Any) -> Part:
    match part:
        case (
            str(text)
            | {"type": "text" | "input_text" | "output_text", "text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
        ):
            return text
        case (
            {"type": "image_url", "image_url": {"url": str(url)} | str(url)}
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
