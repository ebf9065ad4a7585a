"""An agent's `output_type`, which is anything that Pydantic can validate."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

Schema = dict[str, Any]

_ENFORCEABLE = ("type", "enum", "const", "description", "$ref")
"""Keywords that every provider with structured output takes. We check the others ourselves."""


class _NotEnforceable(Exception):
    pass


def schema_of(output_type: Any) -> Schema:
    if _is_model(output_type):
        schema: Schema = output_type.model_json_schema()
        return schema
    return TypeAdapter(output_type).json_schema()


def parse(output_type: Any, text: str) -> Any:
    if _is_model(output_type):
        return output_type.model_validate_json(text)
    return TypeAdapter(output_type).validate_json(text)


def for_providers(schema: Schema) -> Schema | None:
    """In their strict form: an object, whose objects have all their properties and no others."""
    try:
        return _strict(schema) if schema.get("type") == "object" else None
    except _NotEnforceable:
        return None


def _strict(schema: object) -> Schema:
    if not isinstance(schema, dict) or schema.keys() & {
        "allOf",
        "prefixItems",
        "patternProperties",
    }:
        raise _NotEnforceable
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    kept = {keyword: schema[keyword] for keyword in _ENFORCEABLE if keyword in schema}
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        kept["anyOf"] = list(map(_strict, choices))
    elif "type" not in schema or schema.get("additionalProperties"):
        raise _NotEnforceable
    elif schema["type"] == "array":
        kept["items"] = _strict(schema.get("items"))
    elif schema["type"] == "object":
        properties = {name: _strict(each) for name, each in schema.get("properties", {}).items()}
        kept |= {"properties": properties, "required": [*properties], "additionalProperties": False}
    if "$defs" in schema:
        kept["$defs"] = {name: _strict(each) for name, each in schema["$defs"].items()}
    return kept


def _is_model(output_type: Any) -> bool:
    """A model may override the two methods that an adapter would pass by."""
    return isinstance(output_type, type) and issubclass(output_type, BaseModel)
