"""Repairing the slips in a model's JSON, and leaving all else as it was written.

This works on the JSON and not on validated values. The outcome is validated again where the tool
runs, so it has to stay what the model sent: not a masked secret, or a validator's output.
"""

import json
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from rayagent.core.text import valid_utf8
from rayagent.tools.text import shorten

Schema = dict[str, Any]
Path = tuple[str | int, ...]

MAX_DEPTH = 64
DECIMAL = "x-decimal"
"""Marks the alternatives of a schema that stand for a `Decimal`."""
_EXACT_FLOATS = 2**53


class _WrittenFloat(float):
    """Remembers its digits, which a `Decimal` keeps and a float may not."""

    def __init__(self, text: str) -> None:
        self.text = text


_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    _WrittenFloat: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def parse(text: str) -> Any:
    """JSON's value, or ValueError. Faster parsers round large integers without a word."""
    try:
        return json.loads(text, object_pairs_hook=_unambiguous, parse_float=_WrittenFloat)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def spell(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"`{shorten(''.join(steps).removeprefix('.'), 100)}`"


def rewrite(value: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """A copy in which every part has been passed through `change`, the innermost first."""
    if isinstance(value, dict):
        value = {name: rewrite(each, change, (*path, name)) for name, each in value.items()}
    elif isinstance(value, list):
        value = [rewrite(each, change, (*path, index)) for index, each in enumerate(value)]
    return change(path, value)


class Repairer:
    """Notes each harmless slip that it repairs, and each problem that it cannot."""

    def __init__(self, root: Schema) -> None:
        self._definitions: dict[str, Schema] = root.get("$defs", {})
        self.repaired: list[Path] = []
        self.problems: list[str] = []
        self.blanks: dict[Path, bool] = {}
        """Nulls and blanks that only validation can judge, and whether each member is required."""
        self.sets: set[Path] = set()
        self.optional: dict[Path, Schema] = {}
        """The schema of each member that could have been left out."""
        self.decimals: dict[Path, Any] = {}
        """Each value of a `Decimal`, with a fraction as the text that was written."""

    def conform(self, value: Any, schema: Schema, path: Path = ()) -> Any:
        choices = self._choices(schema)
        if isinstance(value, str) and not _fitting(value, choices):
            value = self._unquote(value, choices, path)
        if flaw := _flaw(value, path):
            self.problems.append(f"{spell(path)} {flaw}")
            return None
        if is_whole(value) and not _fitting(value, choices):
            value = int(value)

        fitting = _fitting(value, choices)
        if not fitting:
            expected = " or ".join(dict.fromkeys(str(choice["type"]) for choice in choices))
            got = shorten(json.dumps(value, ensure_ascii=False), 60)
            self.problems.append(f"{spell(path)} must be of type {expected}, not {got}")
        elif isinstance(value, dict):
            return self._conform_object(value, _only(fitting, value), path)
        elif isinstance(value, list):
            return self._conform_array(value, fitting[0] if len(fitting) == 1 else {}, path)
        elif all(DECIMAL in choice for choice in fitting):
            return self._conform_decimal(value, path)
        elif all(c.get("type") == "number" for c in fitting) and abs(value) > sys.float_info.max:
            self.problems.append(f"{spell(path)} is too large a number")
        return float(value) if isinstance(value, float) else value

    def _conform_decimal(self, value: Any, path: Path) -> Any:
        self.decimals[path] = getattr(value, "text", value)
        if not isinstance(value, _WrittenFloat):
            return value
        # Hooks compare amounts, so a number stays one unless a float would change its value.
        return float(value) if Decimal(repr(value)) == Decimal(value.text) else value.text

    def _unquote(self, text: str, choices: list[Schema], path: Path) -> Any:
        try:
            value = parse(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            return text
        if not _fitting(int(value) if is_whole(value) else value, choices):
            return text
        self.repaired.append(path)
        return value

    def _conform_object(self, value: dict[str, Any], schema: Schema, path: Path) -> dict[str, Any]:
        known = schema.get("properties", {})
        # pydantic would drop a misspelt field of a nested model silently.
        others = schema.get("additionalProperties", "properties" not in schema)
        conformed: dict[str, Any] = {}
        for name, member in value.items():
            required = name in schema.get("required", ())
            if name in known and not required:
                self.optional[*path, name] = known[name]
            if name in known and _is_blank(member):
                choices = self._choices(known[name])
                may_be_absent = not required or bool(_fitting(None, choices))
                if may_be_absent and not _fitting(member, choices):
                    conformed |= {name: None} if required else {}
                    continue
                if may_be_absent:
                    self.blanks[*path, name] = required
            if name in known or others is not False:
                inner = known.get(name, others if isinstance(others, dict) else {})
                conformed[name] = self.conform(member, inner, (*path, name))
            else:
                expected = f"expected: {', '.join(known)}" if known else "none is expected"
                self.problems.append(f"{spell((*path, name))} is unknown ({expected})")
        return conformed

    def _conform_array(self, value: list[Any], schema: Schema, path: Path) -> list[Any]:
        leading, rest = schema.get("prefixItems", []), schema.get("items") or {}
        if schema.get("uniqueItems"):
            self.sets.add(path)
        return [
            self.conform(item, leading[index] if index < len(leading) else rest, (*path, index))
            for index, item in enumerate(value)
        ]

    def _choices(self, schema: Schema) -> list[Schema]:
        """The alternatives that a schema allows, with references followed."""
        if "$ref" in schema:
            return self._choices(self._definitions.get(schema["$ref"].rpartition("/")[2], {}))
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            return [choice for branch in branches for choice in self._choices(branch)]
        return [schema]


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for name, value in pairs:
        if members[name] is not value and members[name] != value:
            raise ValueError(f"{spell((name,))} is given twice")
    return members


def _flaw(value: Any, path: Path) -> str:
    """Why a value cannot be stored, whatever the schema says."""
    if len(path) > MAX_DEPTH:
        return f"is nested more than {MAX_DEPTH} levels deep"
    if isinstance(value, float) and not math.isfinite(value):
        return "must be a finite number"
    texts = value if isinstance(value, dict) else [value] if isinstance(value, str) else []
    if any(valid_utf8(text) != text for text in texts):
        return "holds half of a surrogate pair"
    return ""


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS


def _fitting(value: Any, choices: list[Schema]) -> list[Schema]:
    kind = _JSON_TYPES[type(value)]
    kinds = (kind, "number") if kind == "integer" else (kind,)
    return [c for c in choices if not isinstance(c.get("type"), str) or c["type"] in kinds]


def _only(choices: list[Schema], value: dict[str, Any]) -> Schema:
    """The one alternative that an object's fields point to. In doubt, nothing is repaired."""
    if len(choices) > 1:
        choices = [
            choice
            for choice in choices
            if all(name in value for name in choice.get("required", ()))
            and all(
                value[name] == field["const"]
                for name, field in choice.get("properties", {}).items()
                if "const" in field and name in value
            )
        ]
    return choices[0] if len(choices) == 1 else {}
