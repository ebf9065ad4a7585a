"""Reading JSON from servers that omit fields, send null for them, and split characters."""

import json
from typing import Any

import orjson

from rayagent.core.text import valid_utf8

Json = dict[str, Any]


def parse(data: bytes | bytearray) -> Any:
    """Raises ValueError unless the data is JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # orjson refuses half a surrogate pair, whose other half may be in the next delta.
        try:
            return json.loads(data.decode(errors="replace"), strict=False)
        except RecursionError:
            raise ValueError("JSON nested too deeply") from None


def is_json_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 40 else 0


def as_arguments(value: Any) -> str:
    """A call's arguments as text, though some servers send them parsed."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def storable(value: Any) -> Any:
    """The JSON value, mended. Raises ValueError or TypeError if it cannot be serialized."""
    if not value:
        return None
    # json lets lone surrogates through, to be replaced. orjson checks that the rest can be stored.
    return orjson.loads(
        orjson.dumps(orjson.loads(valid_utf8(json.dumps(value, ensure_ascii=False))))
    )
