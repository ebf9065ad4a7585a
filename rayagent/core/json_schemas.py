"""Tools' schemas in forms that more providers take. Calls are checked against the originals."""

import json
from dataclasses import replace
from typing import Any

from rayagent.core.replies import ToolSchema
from rayagent.core.text import compact_json

SIMPLIFIED, IN_PROSE, WITHHELD = 1, 2, 3
"""How far a tool's schema is reduced for a provider that has refused it."""

_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_NOT_WORTH_TELLING = ("title", "$schema", "$id", "$defs", "definitions", "additionalProperties")
_MAX_DEPTH, _MAX_PARTS = 8, 2000


def with_items(schema: Any) -> Any:
    """OpenAI and Gemini refuse an array without `items`, which is how a tuple is described."""
    if not isinstance(schema, dict):
        return schema
    mended = dict(schema)
    if isinstance(schema.get("items"), list):  # A tuple, before JSON Schema 2020-12.
        mended["prefixItems"] = mended.pop("items")
    for keyword, value in list(mended.items()):
        if keyword in _ONE_SCHEMA:
            mended[keyword] = with_items(value)
        elif keyword in _LISTS_OF_SCHEMAS and isinstance(value, list):
            mended[keyword] = list(map(with_items, value))
        elif keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            mended[keyword] = {name: with_items(each) for name, each in value.items()}
    if "array" in _as_list(mended.get("type")) and not isinstance(mended.get("items"), dict):
        members = {json.dumps(each): each for each in _as_list(mended.get("prefixItems"))}
        kinds = list(members.values())
        mended["items"] = {"anyOf": kinds} if len(kinds) > 1 else next(iter(kinds), {})
    return mended


def follow_reference(reference: str, root: dict[str, Any]) -> dict[str, Any]:
    """The part of a schema that a `$ref` within it names. Empty if there is none."""
    for step in reference.split("/")[1:]:
        root = _as_dict(root.get(step))
    return root


def reduced(tool: ToolSchema, level: int) -> ToolSchema | None:
    """What a keyword said moves into a description, so that the model still reads it."""
    if level == SIMPLIFIED:
        return replace(tool, parameters=_Simplifier(tool.parameters).simplify(tool.parameters))
    if level == IN_PROSE:
        told = (
            f"{tool.description}\n\nIts arguments fit this schema: {compact_json(tool.parameters)}"
        )
        return ToolSchema(tool.name, told.lstrip(), {"type": "object", "properties": {}})
    return None if level == WITHHELD else tool


class _Simplifier:
    """Keeps one type for each value, its members, and a list of strings to choose from."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._parts_left = _MAX_PARTS  # References that are followed can multiply a schema's size.

    def simplify(self, given: Any, depth: int = 0) -> dict[str, Any]:
        self._parts_left -= 1
        rest = self._flattened(given)
        types = [each for each in _as_list(rest.pop("type", None)) if each != "null"]
        simple: dict[str, Any] = {"type": next((t for t in types if t in _TYPES), "string")}
        if len(types) != 1:
            rest["type"] = types or "any"
        goes_on = depth < _MAX_DEPTH and self._parts_left > 0
        if simple["type"] == "object":
            members = _as_dict(rest.pop("properties", None)) if goes_on else {}
            simple["properties"] = {n: self.simplify(s, depth + 1) for n, s in members.items()}
            required = _as_list(rest.pop("required", None))
            if required := [each for each in members if each in required]:
                simple["required"] = required
        elif simple["type"] == "array":
            items = rest.pop("items", None)
            simple["items"] = self.simplify(items if goes_on else None, depth + 1)
        elif simple["type"] == "string" and _are_strings(rest.get("enum")):
            simple["enum"] = rest.pop("enum")
        description = str(rest.pop("description", ""))
        told = {name: value for name, value in rest.items() if name not in _NOT_WORTH_TELLING}
        if description := f"{description} {compact_json(told) if told else ''}".strip():
            simple["description"] = description
        return simple

    def _flattened(self, given: Any) -> dict[str, Any]:
        """With its reference followed, and with the first of its alternatives standing for all."""
        schema = dict(_as_dict(given))
        inner: Any
        for _ in range(_MAX_DEPTH):
            if "$ref" in schema:
                inner = follow_reference(str(schema.pop("$ref")), self._root)
            elif keyword := next((k for k in ("anyOf", "oneOf", "allOf") if k in schema), None):
                branches = [b for b in _as_list(schema.pop(keyword)) if b != {"type": "null"}]
                inner = branches[0] if branches else None
                if len(branches) > 1:
                    schema["and" if keyword == "allOf" else "or"] = branches[1:]
            else:
                break
            schema = _as_dict(inner) | schema
        return schema


def _are_strings(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(each, str) and each for each in values)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
