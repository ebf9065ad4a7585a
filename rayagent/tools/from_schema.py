"""A tool whose arguments are described by a JSON schema, and not by its function's signature."""

import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, Unpack

from rayagent.errors import ConfigError
from rayagent.tools import input_schemas, signatures
from rayagent.tools.annotations import resolve
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool
from rayagent.tools.options import ToolOptions
from rayagent.tools.repairs import Schema
from rayagent.tools.signatures import Parameter


class SchemaTool(Tool[..., Any]):
    def __init__(
        self, function: Callable[..., Any], schema: Schema, **options: Unpack[ToolOptions]
    ) -> None:
        self.input_schema = input_schemas.repaired(schema)
        self.outline = input_schemas.outline(self.input_schema)
        """The types that its arguments are repaired to. Its defaults are not filled in."""
        super().__init__(function, **options)

    def violations(self, arguments: dict[str, Any]) -> list[str]:
        return input_schemas.violations(self.input_schema, arguments)

    def _read_parameters(self, mistakes: list[str]) -> tuple[Parameter, ...]:
        contexts = _context_parameters(self.function)
        names = self.outline["properties"]
        if clashing := names.keys() & contexts:
            mistakes.append(f"Its schema has {min(clashing)!r}, its context's name. Rename one.")
        return (
            *(Parameter(name, Any, None, {}) for name in names),
            *(Parameter(name, ToolContext, None, {}) for name in contexts),
        )

    def _schemas(self, notes: dict[str, str]) -> tuple[Schema, Schema]:
        return input_schemas.offered(self.input_schema), self.outline


def from_schema(
    function: Callable[..., Any], schema: Schema, **options: Unpack[ToolOptions]
) -> SchemaTool:
    if problem := next(_schema_problems(schema), None):
        raise ConfigError(f"The parameters of the tool {options.get('name')!r} {problem}")
    made = SchemaTool(function, schema, **options)
    try:
        inspect.signature(function).bind(**{each.name: None for each in made.parameters})
    except TypeError as error:
        raise ConfigError(
            f"The function of the tool {made.name!r} does not fit its schema ({error}). It gets "
            "the arguments by name, so name each one or take **arguments."
        ) from None
    return made


def _schema_problems(schema: object) -> Iterator[str]:
    from jsonschema import (  # type: ignore[import-untyped]
        Draft202012Validator,
        SchemaError,
        validators,
    )

    if not isinstance(schema, dict) or not input_schemas.takes_object(schema):
        yield 'must be the JSON schema of an object: {"type": "object", "properties": {...}}.'
        return
    try:
        json.dumps(schema, allow_nan=False)
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        yield f"are not a valid JSON schema. At {error.json_path}: {error.message}"
    except (TypeError, ValueError) as error:
        yield f"must be plain JSON: {error}"


def _context_parameters(function: Callable[..., Any]) -> list[str]:
    source = signatures.source_of(function)
    return [
        name
        for name, each in inspect.signature(function).parameters.items()
        if "ToolContext" in str(each.annotation)
        and signatures.is_context(resolve(each.annotation, source))
    ]
