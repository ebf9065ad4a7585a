"""The content of a message, as any of the chat protocols spells it."""

import mimetypes
import re
from base64 import b64decode
from hashlib import sha256
from typing import Any

from rayagent.core.api.inputs import Part
from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.errors import InvalidInput

# Clients keep these in a message in order to show them, and do not mean them for a model.
_FOR_DISPLAY = re.compile(r"step-start|reasoning|(redacted_)?thinking|(data|source)-.*")


def parts_of(content: object) -> list[Part]:
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [_part(each) for each in parts if not _is_for_display(each)]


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
            return Image(_decoded(data))
        case {"type": "file", "mediaType": _, "url": str(url)} if url.startswith("data:"):
            return _document(url, part.get("filename"))
        case {"type": "file", "file": {"file_data": str(data), **file}} | {
            "type": "input_file",
            "file_data": str(data),
            **file,
        }:
            return _document(data, file.get("filename"))
        case {"type": "document", "source": {"type": "data", "value": str(data), **source}}:
            named = part["metadata"] if isinstance(part.get("metadata"), dict) else {}
            return _document(
                data, named.get("filename") or named.get("name"), source.get("mimeType")
            )
    kind = str(part.get("type") if isinstance(part, dict) else part)
    raise InvalidInput(
        f"A content part ({kind[:40]}) is malformed or cannot be used. Send text, images by URL "
        "or as base64, and files as base64.",
        code="unsupported_content",
    )


def _image_at(url: str) -> Image:
    return Image(_decoded(url)) if url.startswith("data:") else Image(url=url)


def _document(encoded: str, name: object, media_type: object = None) -> Document:
    data = _decoded(encoded)
    if encoded.startswith("data:"):
        media_type = encoded[5:200].partition(";")[0]
    if not name:
        suffix = mimetypes.guess_extension(str(media_type)) or ""
        name = f"document-{sha256(data).hexdigest()[:8]}{suffix}"
    # Some clients send the whole path that the file has on their machine.
    return Document(data, name=re.split(r"[/\\]", str(name))[-1])


def _decoded(encoded: str) -> bytes:
    if encoded.startswith("data:"):
        encoded = encoded.partition(";base64,")[2]
    try:
        return b64decode(encoded or "?", validate=True)
    except ValueError:
        raise InvalidInput("A file's data is not valid base64. Encode it again.") from None
