"""From whatever a tool returns to what a model can read."""

import dataclasses
import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from rayagent.core.images import Image
from rayagent.core.results import INLINE_BYTES, ToolResult
from rayagent.core.text import valid_utf8
from rayagent.tools import trimming
from rayagent.tools.options import Failures
from rayagent.tools.text import describe
from rayagent.tools.uncertainty import failure_is_uncertain

MAX_OUTPUT_BYTES = 32 << 20
MAX_OUTPUT_IMAGES = 64
_MAX_DEPTH = 100
_MAX_HANDLE_CHARACTERS = 512
_FAILURE_TEXT = re.compile(r"\s*(error|failed)(?![\w-]|\.\w)", re.IGNORECASE)


class _Unusable(Exception):
    """Completes the sentence "Its output ..."."""


@dataclasses.dataclass(frozen=True, slots=True)
class Deferred:
    """Return this from a tool that has started an outside job.

    The model carries on. Whenever the job ends, give its result to `session.respond`, with the
    `ctx.call_id` of this call.
    """

    handle: str
    """Names the job to the model and to operators."""


def to_result(value: Any, *, trim: bool = False, failures: Failures = "guessed") -> ToolResult:
    """Text as it is, anything else as compact JSON, and images apart. Never raises."""
    if isinstance(value, Deferred):
        return ToolResult(valid_utf8(str(value.handle))[:_MAX_HANDLE_CHARACTERS], deferred=True)
    converter = _Converter()
    try:
        plain = converter.convert(value)
        text = plain if isinstance(plain, str) else trimming.compact(plain)
        size = len(text.encode())
        _check_size(size)
    except _Unusable as reason:
        return _lost(str(reason))
    except BaseException as error:
        return _lost(f"cannot be written as JSON ({describe(error)})")

    content = _structure_in(plain) if isinstance(plain, str) else plain
    return ToolResult(
        text,
        _status(content) if failures == "guessed" else "ok",
        tuple(converter.images),
        trimming.trim(content, INLINE_BYTES) if trim and size > INLINE_BYTES else None,
        structured=not isinstance(plain, str),
    )


class _Converter:
    """Makes plain JSON values, and stops as soon as they are sure to be too large."""

    def __init__(self) -> None:
        self.images: list[Image] = []
        self._least_bytes = 0

    def convert(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise _Unusable(f"contains itself, or is nested more than {_MAX_DEPTH} levels deep")
        if isinstance(value, Enum):
            return self.convert(value.value, depth + 1)
        self._least_bytes += len(value) if isinstance(value, str) else 1
        _check_size(self._least_bytes)
        match value:
            case str():
                return valid_utf8(value)
            case None | int():
                return value
            case float():
                return value if math.isfinite(value) else str(value)
            case list() | tuple():
                self._least_bytes += max(len(value) - 1, 0)
                return [self.convert(item, depth + 1) for item in value]
            case dict():
                return {
                    self._key(key, depth): self.convert(item, depth + 1)
                    for key, item in value.items()
                }
            case Image():
                self.images.append(value)
                if len(self.images) > MAX_OUTPUT_IMAGES:
                    raise _Unusable(f"is over the limit of {MAX_OUTPUT_IMAGES} images")
                return f"[image {len(self.images)}]"
        return self.convert(_simplify(value), depth + 1)

    def _key(self, key: Any, depth: int) -> str:
        plain = self.convert(key, depth + 1)
        return plain if isinstance(plain, str) else json.dumps(plain)


def _simplify(value: Any) -> Any:
    """The same thing in types that are closer to JSON's."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, bytes | bytearray):
        return value.decode()
    if isinstance(value, Iterator):
        raise _Unusable("is an iterator, which may never end, and not a list")
    if hasattr(value, "tolist"):  # Arrays and their scalars.
        return value.tolist()
    if hasattr(value, "keys"):  # Mappings and database rows.
        return dict(value)
    if isinstance(value, Collection):
        _check_size(len(value))
        return list(value)
    return to_jsonable_python(value)


def _check_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise _Unusable(f"is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB")


def _lost(reason: str) -> ToolResult:
    return ToolResult(
        f"The tool did run, but its output {reason}, so it was discarded. Whatever the call "
        "changed stays changed: do not repeat it to get the output.",
        "error",
    )


def _structure_in(text: str) -> Any:
    """Tools often pass on a service's JSON as text."""
    if re.match(r"\s*[\[{]", text):
        with suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    return text


def _status(content: Any) -> Literal["ok", "error", "uncertain"]:
    if isinstance(content, dict):
        failed = (
            content.get("ok") is False
            or content.get("success") is False
            or content.get("isError") is True
            or content.get("error") not in (None, False, "")
        )
    else:
        failed = isinstance(content, str) and _FAILURE_TEXT.match(content) is not None
    if not failed:
        return "ok"
    return "uncertain" if failure_is_uncertain(content) else "error"
