"""From a record of a dataset to the fields of a row."""

import json
import math
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from rayagent.batches.rows import FIELDS, SETTINGS
from rayagent.errors import InvalidInput

Columns = Mapping[str, str]
"""From a field of a row to the column that holds it."""

_BY_THEIR_NAME = ("id", "input", "turns", "messages", "metadata")
"""A dataset's own `model` or `context` column seldom means what a row's field does."""
INPUTS = ("input", "turns", "messages")
_STRUCTURED: dict[str, Any] = {
    **dict.fromkeys(("turns", "messages"), list | tuple),
    **dict.fromkeys(("metadata", "context", "files", "sampling"), Mapping),
}
_OPENAI_NAMES = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
_OPENAI_IGNORED = ("stream", "store", "user", "metadata")


def checked(columns: Columns | None) -> dict[str, str]:
    given = dict(columns or {})
    if not given.keys() <= set(FIELDS) or not all(isinstance(e, str) for e in given.values()):
        raise InvalidInput(f"columns names the column for any of {', '.join(FIELDS)}.")
    return given


def as_fields(record: object, columns: Columns, is_a_table: bool) -> object:
    """Without `columns`, a JSON record is taken as it is, so that a misspelt field is refused."""
    if not isinstance(record, Mapping):
        return record
    if "custom_id" in record and isinstance(record.get("body"), Mapping) and not columns:
        return _from_openai(record)
    return _mapped(record, columns) if columns or is_a_table else record


def find(name: str, names: list[str]) -> str | None:
    """As a person would read a heading."""
    alike = (each for each in names if each.strip().casefold() == name.strip().casefold())
    return name if name in names else next(alike, None)


def _mapped(record: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    names, rest, fields = list(map(str, record)), dict(record), {}
    for field, name in columns.items():
        if (found := find(name, names)) is None:
            raise no_column(name, names)
        fields[field] = _parsed(record[found], found) if field in _STRUCTURED else record[found]
        rest.pop(found, None)
    is_mapped = any(each in fields for each in INPUTS)
    for field in _BY_THEIR_NAME:
        found = find(field, list(map(str, rest)))
        is_taken = field in fields or (is_mapped and field in INPUTS)
        # A column of that name with something else in it is the dataset's own.
        fits = found and isinstance(rest[found], _STRUCTURED.get(field, object))
        if found and fits and not is_taken:
            fields[field] = rest.pop(found)
    if not any(each in fields for each in INPUTS):
        raise no_column("input", names)
    if _are_messages(fields.get("input")):
        fields["messages"] = fields.pop("input")
    elif type(fields.get("input")) in (int, float):
        fields["input"] = str(fields["input"])
    own = fields.get("metadata") or {}
    metadata = {**rest, **own} if isinstance(own, Mapping) else own
    return fields | {
        "id": fields.get("id") if fields.get("id") != "" else None,
        "metadata": _plain(metadata),
    }


def _parsed(cell: object, column: str) -> object:
    """A CSV has only text, so a list or an object is written there as JSON."""
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell) if cell.strip() else None
    except (ValueError, RecursionError):
        raise InvalidInput(f"The column {column!r:.60} must hold JSON, and this is not.") from None


def no_column(name: str, names: list[str]) -> InvalidInput:
    return InvalidInput(
        f"There is no column {name!r}, but {', '.join(f'{each!r:.40}' for each in names[:20])}. "
        "Name the input's with --input-column NAME, or columns={'input': NAME}."
    )


def _are_messages(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(e, Mapping) and "role" in e for e in value)


def _plain(value: Any) -> Any:
    """A table has dates, decimals, bytes and NaN, and JSON has none of them."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _from_openai(request: Mapping[str, Any]) -> dict[str, Any]:
    """A line of OpenAI's batch format, for Chat Completions or Responses."""
    given = {name: value for name, value in request["body"].items() if value is not None}
    body = {_OPENAI_NAMES.get(name, name): value for name, value in given.items()}
    url = str(request.get("url") or "/v1/chat/completions")
    if not url.endswith(("/chat/completions", "/responses")):
        raise InvalidInput(f"Of OpenAI's batch format, {url!r:.60} is no conversation to run.")
    if isinstance(body.get("input"), list):
        body["messages"] = body.pop("input")
    fields = {name: body.pop(name) for name in (*INPUTS, "instructions", "model") if name in body}
    sampling = {name: body.pop(name) for name in SETTINGS if name in body}
    metadata = body.get("metadata")
    if left := [
        name for name in body if name not in _OPENAI_IGNORED and (name, body[name]) != ("n", 1)
    ]:
        raise InvalidInput(
            f"A request in OpenAI's batch format cannot have {left[0]!r:.60} here. Tools and the "
            "output type are the agent's, and --samples gives several answers."
        )
    return fields | {"id": request["custom_id"], "sampling": sampling, "metadata": metadata}
