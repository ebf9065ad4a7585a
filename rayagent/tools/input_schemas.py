"""A tool's own JSON schema in three roles: shown to a model, guiding repairs, and judging."""

import json
import re
from typing import Any

from rayagent.core.digests import digest
from rayagent.core.json_schemas import follow_reference
from rayagent.tools.repairs import Schema, spell

_BRANCHES = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_BRANCHES, "not", "enum", "$schema", "$ref")
_LOCAL_REFERENCE = re.compile(r"#/(\$defs|definitions)/([^/]+)")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_HOLD_SCHEMAS = (*_BRANCHES, "items", "prefixItems", "additionalProperties")
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")


def takes_object(schema: Schema) -> bool:
    """MCP sends arguments by name, so a tool that wants anything else cannot be called."""
    kind = schema.get("type")
    return kind == "object" or kind not in _TYPES or bool(_part(schema, "properties", dict))


def repaired(schema: Any) -> Schema:
    """An object's schema, without the slips that come from how a server's language writes JSON."""
    kept: Schema = _repaired(schema) if isinstance(schema, dict) else {}
    if "required" in kept:
        kept["required"] = [name for name in _part(kept, "required", list) if isinstance(name, str)]
    if not isinstance(kept.get("$schema", ""), str):
        del kept["$schema"]
    return kept | {"type": "object"}


def offered(schema: Schema) -> Schema:
    """Providers take only a plain object with properties. What is left out is still checked."""
    flat = _flattened(schema, schema, ())
    kept = {name: value for name, value in flat.items() if name not in _REFUSED_AT_THE_TOP}
    return kept | {"type": "object", "properties": _part(kept, "properties", dict)}


def outline(schema: Schema) -> Schema:
    """Only the types and defaults, in the dialect that `Repairer` reads."""
    definitions = _part(schema, "definitions", dict) | _part(schema, "$defs", dict)
    # JSON Schema allows unlisted names, but most servers would drop a misspelt one silently.
    may_have_more = {"additionalProperties", "patternProperties", *_BRANCHES} & schema.keys()
    return _outline(offered(schema)) | {
        "$defs": {name: _outline(each) for name, each in definitions.items()},
        "additionalProperties": bool(may_have_more or not schema.get("properties")),
    }


def violations(schema: Schema, arguments: dict[str, Any]) -> list[str]:
    from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped]
    from referencing import Registry

    try:
        dialect = validators.validator_for(schema, Draft202012Validator)
        # With no registry, a reference to a URL would be fetched.
        errors = list(dialect(schema, registry=Registry()).iter_errors(arguments))
    except Exception:
        return []  # The fault is the schema's, so the server has to judge.
    return [
        f"{spell(tuple(error.path))}: {error.message}" if error.path else error.message
        for error in errors
    ]


def _repaired(schema: Any) -> Any:
    if not isinstance(schema, dict):
        if schema in _TYPES:
            return {"type": schema}
        return schema if isinstance(schema, bool) else {}
    kept: Schema = {}
    for keyword, value in schema.items():
        if value is None and keyword not in ("default", "const"):
            continue  # A field that the server left unset.
        if keyword in _HOLD_NAMED_SCHEMAS:  # PHP and Lua write an empty object as [].
            value = {name: _repaired(each) for name, each in _part(schema, keyword, dict).items()}
        elif keyword in _HOLD_SCHEMAS and isinstance(value, list) and value:
            value = [*map(_repaired, value)]
        elif keyword in ("items", "additionalProperties"):
            value = _repaired(value)
        kept[keyword] = value
    return kept


def _flattened(schema: Any, root: Schema, followed: tuple[str, ...]) -> Schema:
    """The schema with what its reference and branches say merged into it."""
    flat = dict(schema) if isinstance(schema, dict) else {}
    if (reference := _part(flat, "$ref", str)).startswith("#/") and reference not in followed:
        target = _repaired(follow_reference(reference, root))
        flat = _both(_flattened(target, root, (*followed, reference)), flat)
    for keyword in _BRANCHES:
        branches = [_flattened(each, root, followed) for each in _part(schema, keyword, list)]
        if branches and keyword != "allOf":
            branches = [_either(keyword, branches)]
        for branch in branches:
            flat = _both(branch, flat)
    return flat


def _both(inner: Any, outer: Any) -> Any:
    """One schema that says what these two do. Where they disagree, `outer` holds."""
    if not (isinstance(inner, dict) and isinstance(outer, dict)):
        return outer
    merged = inner | outer
    if prose := [*filter(None, (_part(each, "description", str) for each in (outer, inner)))]:
        merged["description"] = "\n".join(dict.fromkeys(prose))
    if required := _part(outer, "required", list) + _part(inner, "required", list):
        merged["required"] = _distinct(required)
    properties = dict(_part(outer, "properties", dict))
    for name, each in _part(inner, "properties", dict).items():
        properties[name] = _both(each, properties[name]) if name in properties else each
    return merged | {"properties": properties} if properties else merged


def _either(keyword: str, branches: list[Schema]) -> Schema:
    """The properties of all alternatives, and in words which of them go together."""
    choices: dict[str, list[Any]] = {}
    for branch in branches:
        for name, each in _part(branch, "properties", dict).items():
            choices[name] = _distinct([*choices.get(name, []), each])
    told = "".join(f"\n- {_in_words(branch)}" for branch in branches)
    how_many = "exactly" if keyword == "oneOf" else "at least"
    return {
        "description": f"The arguments must fit {how_many} one of these:{told}",
        "properties": {
            name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()
        },
    }


def _in_words(branch: Schema) -> str:
    properties, required = _part(branch, "properties", dict), _part(branch, "required", list)
    names = []
    for name in dict.fromkeys(map(str, [*properties, *required])):
        each = _part(properties, name, dict)
        values = [each["const"]] if "const" in each else _part(each, "enum", list)
        allowed = " or ".join(json.dumps(value, ensure_ascii=False) for value in values)
        told = f"{name} = {allowed}" if allowed else name
        names.append(told if name in required else f"{told} (optional)")
    parts = (_part(branch, "title", str), ", ".join(names), _part(branch, "description", str))
    return ": ".join(filter(None, parts)) or "anything else"


def _distinct(values: list[Any]) -> list[Any]:
    return list({digest(value): value for value in values}.values())


def _outline(schema: Any) -> Schema:
    if not isinstance(schema, dict):
        return {}
    if _LOCAL_REFERENCE.fullmatch(_part(schema, "$ref", str)):
        return {"$ref": schema["$ref"]}
    if kinds := _part(schema, "type", list):
        return {"anyOf": [_outline(schema | {"type": kind}) for kind in kinds]}
    match _part(schema, "type", str):
        case "object":
            properties = _part(schema, "properties", dict)
            required = _part(schema, "required", list)
            return {
                "type": "object",
                "properties": {name: _member(each) for name, each in properties.items()},
                "required": [name for name in properties if name in required],
                "additionalProperties": True,
            }
        case "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return {"type": "array", "items": _outline(items)}
        case "string" | "integer" | "number" | "boolean" | "null" as kind:
            return {"type": kind}
    branches = _part(schema, "anyOf", list) or _part(schema, "oneOf", list)
    return {"anyOf": [*map(_outline, branches)]}


def _member(schema: Any) -> Schema:
    has_default = isinstance(schema, dict) and "default" in schema
    return _outline(schema) | ({"default": schema["default"]} if has_default else {})


def _part(schema: Any, keyword: str, kind: type) -> Any:
    """Empty unless it is of this kind: a schema may be a boolean, or simply wrong."""
    value = schema.get(keyword) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()
