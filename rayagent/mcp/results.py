"""From what a server answers to what a model can read."""

import json
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from typing import Any

import mcp_types as types

from rayagent.core.images import Image
from rayagent.core.results import ToolResult
from rayagent.errors import InvalidInput
from rayagent.mcp.server import Server
from rayagent.tools.output import MAX_OUTPUT_IMAGES, to_result
from rayagent.tools.uncertainty import failure_is_uncertain


def convert(server: Server, answer: types.CallToolResult, trim: bool) -> ToolResult:
    images: list[Image] = []
    parts = [_read(block, images) for block in answer.content]
    structure = answer.structured_content
    if structure is not None and not _is_told(structure, parts):
        parts.append(json.dumps(structure, ensure_ascii=False, separators=(",", ":")))
    text = server.redact("\n".join(parts))
    result = replace(to_result(text, trim=trim), images=tuple(images))
    if not answer.is_error or result.status != "ok":
        return result
    in_doubt = failure_is_uncertain(_parsed(text) or text)
    return replace(
        result, text=result.text or "The tool failed.", status="uncertain" if in_doubt else "error"
    )


def progress_text(done: float, total: float | None, message: str | None) -> str:
    count = f"{done:.10g}/{total:.10g}" if total else f"{done:.10g}"
    return f"{message} ({count})" if message and total else message or count


def _read(block: types.ContentBlock, images: list[Image]) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _keep_image(block.data, block.mime_type, images)
        case types.ResourceLink():
            about = f": {block.description}" if block.description else ""
            return f"[{block.name}]({block.uri}){about}"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return f"[{resource.uri}] {_keep_image(resource.blob, resource.mime_type, images)}"
    return f"[{block.type} content, which cannot be shown]"


def _keep_image(encoded: str, media_type: str | None, images: list[Image]) -> str:
    if len(images) < MAX_OUTPUT_IMAGES:
        # The bytes decide the type. A provider refuses every later request over one bad image.
        with suppress(ValueError, InvalidInput):
            images.append(Image(b64decode(encoded)))
            return f"[image {len(images)}]"
    return f"[{media_type or 'binary'} content, which cannot be shown]"


def _is_told(structure: Any, parts: list[str]) -> bool:
    """Most servers repeat their structure as text. Some give only a summary there."""
    if isinstance(structure, dict) and list(structure) == ["result"]:
        structure = structure["result"]  # The wrapper of a value that is not an object.
    items = structure if isinstance(structure, list) else [structure]
    return any(_spells(part, structure) for part in parts) or (
        0 < len(items) == len(parts) and all(map(_spells, parts, items))
    )


def _spells(text: str, value: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(text == value or json.loads(text) == value)
    return False


def _parsed(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None
