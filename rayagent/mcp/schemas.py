"""A server's JSON schema in three roles: shown to a model, guiding repairs, and judging."""

import re
from typing import Any

from rayagent.tools.repairs import Schema, spell

_BRANCHES = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_BRANCHES, "not", "enum", "$schema", "$ref")
_LOCAL_REFERENCE = re.compile(r"#/(\$defs|definitions)/([^/]+)")


def offered(schema: Schema) -> Schema:
    """Providers take only a plain object with properties. What is left out is still checked."""
    schema = _followed(schema, schema) | schema
    properties: Schema = {}
    for keyword in _BRANCHES:
        for branch in _part(schema, keyword, list):
            properties |= _part(_followed(branch, schema), "properties", dict)
    kept = {name: value for name, value in schema.items() if name not in _REFUSED_AT_THE_TOP}
    return kept | {"type": "object", "properties": properties | _part(schema, "properties", dict)}


def outline(schema: Schema) -> Schema:
    """Only the types, in the dialect that `Repairer` reads."""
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
            return {
                "type": "object",
                "properties": {name: _outline(each) for name, each in properties.items()},
                "additionalProperties": True,
            }
        case "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return {"type": "array", "items": _outline(items)}
        case "string" | "integer" | "number" | "boolean" | "null" as kind:
            return {"type": kind}
    branches = _part(schema, "anyOf", list) or _part(schema, "oneOf", list)
    return {"anyOf": [*map(_outline, branches)]}


def _followed(schema: Any, root: Schema) -> Schema:
    if reference := _LOCAL_REFERENCE.fullmatch(_part(schema, "$ref", str)):
        schema = _part(root, reference[1], dict).get(reference[2])
    return schema if isinstance(schema, dict) else {}


def _part(schema: Any, keyword: str, kind: type) -> Any:
    """Empty unless it is of this kind: a schema may be a boolean, or simply wrong."""
    value = schema.get(keyword) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()
