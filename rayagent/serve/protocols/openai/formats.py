"""Whether an agent's answers have the format that a request asks for."""

from typing import Any

from rayagent.core.output_types import schema_of

# Clients rewrite these when they make a model's schema "strict", or add them as prose.
_NOT_COMPARED = {"$schema", "additionalProperties", "default", "description", "required", "title"}


def answers_in(asked: object, output_type: Any) -> bool:
    match asked:
        case {"type": "text"}:
            return True
        case {"type": "json_object"}:
            return output_type is not None
        case {"type": "json_schema", "json_schema": {"schema": schema}} | {
            "type": "json_schema",
            "schema": schema,
        }:
            own = None if output_type is None else schema_of(output_type)
            return own is not None and _fields(schema) == _fields(own)
    return False


def _fields(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_fields, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        # The keys under these two are the author's own names, and one may well be "title".
        key: {name: _fields(each) for name, each in value.items()}
        if key in ("properties", "$defs") and isinstance(value, dict)
        else _fields(value)
        for key, value in schema.items()
        if key not in _NOT_COMPARED or (key == "additionalProperties" and type(value) is dict)
    }
