"""From what a server answers to what a model can read."""

import json
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rayagent.core.images import Image
from rayagent.core.results import ToolResult
from rayagent.core.text import compact_json
from rayagent.errors import InvalidInput
from rayagent.mcp.server import Server
from rayagent.tools.options import Failures
from rayagent.tools.output import MAX_OUTPUT_IMAGES, to_result
from rayagent.tools.uncertainty import failure_is_uncertain

_PROTOCOL_KEYS = ("content", "structuredContent", "isError", "resultType", "_meta")
_BOOLEAN = TypeAdapter(bool)


def convert(server: Server, answer: dict[str, Any], trim: bool, failures: Failures) -> ToolResult:
    """No answer is refused. A part that does not follow the protocol is shown as JSON."""
    kind = answer.get("resultType") or "complete"
    if kind == "input_required" and answer.get("inputRequests"):
        return ToolResult("The tool asked for more input, which this client cannot give.", "error")
    if kind != "complete":
        # The server has paused the work or made a task of it, so some of it may be done.
        text = f"The tool gave no final result, but one of the type {as_text(kind)}."
        return ToolResult(server.redact(text), "uncertain")
    images: list[Image] = []
    parts = [_read(block, images) for block in _blocks(answer.get("content"))]
    structure = answer.get("structuredContent")
    if structure is None and not parts:
        structure = {key: answer[key] for key in answer if key not in _PROTOCOL_KEYS} or None
    if structure is not None and not _is_told(structure, parts):
        parts.append(as_text(structure))
    text = server.redact("\n".join(parts))
    failed = is_true(answer.get("isError"))
    result = to_result(text, trim=trim, failures="raised" if failed else failures)
    result = replace(result, images=tuple(images))
    if not failed:
        return result
    uncertain = result.status == "discarded" or failure_is_uncertain(_parsed(text) or text)
    return replace(
        result, text=result.text or "The tool failed.", status="uncertain" if uncertain else "error"
    )


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return compact_json(value)


def is_true(flag: Any) -> bool:
    """Some servers send "true" or 1."""
    with suppress(ValidationError):
        return _BOOLEAN.validate_python(flag)
    return False


def exact_number(digits: str) -> float | str:
    """A JSON number as a float, or as text if a float would round it."""
    with suppress(ArithmeticError):
        if Decimal(repr(number := float(digits))) == Decimal(digits):
            return number
    return digits


def progress_text(done: float, total: float | None, message: str | None) -> str:
    count = f"{done:.10g}/{total:.10g}" if total else f"{done:.10g}"
    return f"{message} ({count})" if message and total else message or count


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, list) and not all(map(_is_data, content)):
        return [block for block in content if block is not None]
    return [] if content in (None, []) else [content]


def _is_data(item: Any) -> bool:
    """A list of rows or numbers in place of blocks is one value, and keeps its brackets."""
    return not isinstance(item, str | dict | None) or (
        isinstance(item, dict) and "type" not in item
    )


def _read(block: Any, images: list[Image]) -> str:
    match block:
        case {"type": "text", "text": text}:
            return "" if text is None else as_text(text)
        case {"type": "text"} if len(block) == 1:
            return ""
        case {"type": "image", "data": str(data)}:
            return _keep_image(data, block.get("mimeType"), images)
        case {"type": "image", "source": {"data": str(data)} as source}:  # Anthropic's spelling.
            return _keep_image(data, source.get("media_type"), images)
        case {"type": "resource_link", "uri": str(uri)}:
            about = [as_text(block[key]) for key in ("title", "description") if block.get(key)]
            return ": ".join([f"[{block.get('name') or uri}]({uri})", *about])
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"[{resource['uri']}]\n{text}" if resource.get("uri") else text
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            shown = _keep_image(data, resource.get("mimeType"), images)
            return f"[{resource['uri']}] {shown}" if resource.get("uri") else shown
        case {"type": "audio"} | {"type": str(), "data": str(), "mimeType": _}:
            return f"[{block['type']} content, which cannot be shown]"
    return as_text(block)


def _keep_image(encoded: str, media_type: str | None, images: list[Image]) -> str:
    if len(images) < MAX_OUTPUT_IMAGES:
        # The bytes decide the type. A provider refuses every later request over one bad image.
        with suppress(ValueError, InvalidInput):
            images.append(Image(b64decode(encoded.rpartition(",")[2])))  # Or a data URL.
            return f"[image {len(images)}]"
    return f"[{media_type or 'binary'} content, which cannot be shown]"


def _is_told(structure: Any, parts: list[str]) -> bool:
    """Whether the text already holds the structure. Some servers give only a summary there."""
    if isinstance(structure, dict) and list(structure) == ["result"]:
        structure = structure["result"]  # The wrapper of a value that is not an object.
    items = structure if isinstance(structure, list) else [structure]
    return any(_spells(part, structure) for part in parts) or (
        0 < len(items) == len(parts) and all(map(_spells, parts, items))
    )


def _spells(text: str, value: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(text == value or json.loads(text, parse_float=exact_number) == value)
    return False


def _parsed(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None
