"""From whatever a tool returns to what a model can read."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from rayagent.core.images import Image
from rayagent.core.results import INLINE_BYTES, ToolResult
from rayagent.core.text import valid_utf8
from rayagent.tools import tables, trimming
from rayagent.tools.failures import guess_status
from rayagent.tools.options import Failures
from rayagent.tools.text import describe

MAX_OUTPUT_BYTES = 32 << 20
MAX_OUTPUT_IMAGES = 64
_MAX_DEPTH = 100
_MAX_HANDLE_CHARACTERS = 512
_MAX_INTEGER_BITS = 14_000
"""Python refuses to write an integer of more than 4,300 digits."""


class _Unusable(Exception):
    """Completes the sentence "Its output ..."."""


class _TooLarge(_Unusable):
    """A limit on the whole output, which leaving one part out does not lift."""


@dataclasses.dataclass(frozen=True, slots=True)
class Deferred:
    """Return this from a tool that has started an outside job.

    The model carries on. Whenever the job ends, give its result to `session.respond`, with the
    `ctx.call_id` of this call.
    """

    handle: str
    """Names the job to the model and to operators."""


def to_result(
    value: Any,
    *,
    trim: bool = False,
    failures: Failures = "guessed",
    redact: Callable[[str], str] = str,
) -> ToolResult:
    """Text as it is, anything else as compact JSON, and images apart. Never raises."""
    if isinstance(value, Deferred):
        handle = redact(valid_utf8(str(value.handle)))
        return ToolResult(handle[:_MAX_HANDLE_CHARACTERS], deferred=True)
    converter = _Converter()
    try:
        plain = converter.convert(value)
        text = plain if isinstance(plain, str) else trimming.compact(plain)
        size = len(text.encode())
        _check_size(size)
        # Before trimming, because half of a secret would not be recognized.
        if (redacted := redact(text)) != text:
            text, plain = redacted, redacted if isinstance(plain, str) else _structure_in(redacted)
        # A table's column may well be named "error".
        is_judged = failures == "guessed" and not tables.is_table(value)
    except _Unusable as reason:
        return _lost(str(reason))
    except BaseException as error:
        return _lost(f"cannot be written as JSON ({describe(error, redact)})")

    content = _structure_in(plain) if isinstance(plain, str) else plain
    return ToolResult(
        text,
        guess_status(content) if is_judged else "ok",
        tuple(converter.images),
        trimming.trim(content, INLINE_BYTES) if trim and size > INLINE_BYTES else None,
        structured=not isinstance(plain, str),
    )


class _Converter:
    """Makes plain JSON values, and stops as soon as they are sure to be too large."""

    def __init__(self) -> None:
        self.images: list[Image] = []
        self._least_bytes = 0
        self._enclosing: set[int] = set()

    def convert(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise _Unusable(f"is nested more than {_MAX_DEPTH} levels deep")
        if isinstance(value, Enum):
            return self.convert(value.value, depth + 1)
        self._least_bytes += len(value) if isinstance(value, str) else 1
        _check_size(self._least_bytes)
        match value:
            case str():
                return valid_utf8(value)
            case int() if value.bit_length() > _MAX_INTEGER_BITS:
                raise _Unusable("has too many digits")
            case None | int():
                return value
            case float():
                return value if math.isfinite(value) else str(value)
            case Image():
                self.images.append(value)
                if len(self.images) > MAX_OUTPUT_IMAGES:
                    raise _TooLarge(f"is over the limit of {MAX_OUTPUT_IMAGES} images")
                return f"[image {len(self.images)}]"
        if id(value) in self._enclosing:
            raise _Unusable("contains itself")
        self._enclosing.add(id(value))
        try:
            return self._compound(value, depth + 1)
        finally:
            self._enclosing.remove(id(value))

    def _compound(self, value: Any, depth: int) -> Any:
        if (members := _members(value)) is not None:
            pairs = [[self._part(key, depth), self._part(item, depth)] for key, item in members]
            named = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
            # An object would lose a value to a repeated label, or to keys such as 1 and "1".
            return named if len(named) == len(pairs) else pairs
        if isinstance(value, list | tuple):
            self._least_bytes += max(len(value) - 1, 0)
            return [self._part(item, depth) for item in value]
        return self.convert(_simplify(value), depth)

    def _part(self, value: Any, depth: int) -> Any:
        """One part that cannot be converted must not cost the model all the others."""
        try:
            return self.convert(value, depth)
        except (_TooLarge, MemoryError):
            raise
        except Exception as error:
            reason = error if isinstance(error, _Unusable) else "cannot be written as JSON"
            note = f"[{type(value).__name__} left out: it {reason}]"
            self._least_bytes += len(note)
            return note


def _members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The labels and values of something that has both. A label may be repeated."""
    if isinstance(value, dict):
        return value.items()
    if type(value) in (list, tuple) or isinstance(value, BaseModel):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if (columns := tables.columns_of(value)) is not None:
        return columns
    if hasattr(type(value), "_fields") and hasattr(value, "_asdict"):  # Named tuples and their like
        return zip(value._fields, value, strict=True)
    if tables.is_array(value) or not hasattr(value, "keys"):
        return None
    if hasattr(value, "items"):
        return list(value.items())
    # A database row is read by position, since a join can give two columns one name.
    labels = value.keys()
    return zip(labels, value, strict=True) if isinstance(value, Sequence) else dict(value).items()


def _simplify(value: Any) -> Any:
    """The same thing in types that are closer to JSON's."""
    if isinstance(value, BaseModel):
        with suppress(ValueError):
            return value.model_dump(mode="json")
        return value.model_dump()  # Its fields are then converted one by one.
    if isinstance(value, bytes | bytearray | memoryview):
        return str(value, "utf-8")
    if isinstance(value, BaseException):
        return describe(value)
    if isinstance(value, Iterator):
        raise _Unusable("is an iterator, which may never end, and not a list")
    if tables.is_array(value):
        return tables.unpack(value)
    if isinstance(value, Collection):
        _check_size(len(value))
        return list(value)
    return to_jsonable_python(value)


def _check_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise _TooLarge(f"is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB")


def _lost(reason: str) -> ToolResult:
    return ToolResult(
        f"The tool did run, but its output {reason}, so it was discarded. Whatever the call "
        "changed stays changed: do not repeat it to get the output.",
        "discarded",
    )


def _structure_in(text: str) -> Any:
    """Tools often pass on a service's JSON as text."""
    if re.match(r"\s*[\[{]", text):
        with suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    return text
