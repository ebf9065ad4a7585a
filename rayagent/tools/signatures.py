"""From a function's signature to a schema and a validator."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core.core_schema import DecimalSchema, WithDefaultSchema

from rayagent.tools.annotations import names_behind, resolve
from rayagent.tools.context import ToolContext
from rayagent.tools.foreign_contexts import foreign_context_in
from rayagent.tools.repairs import DECIMAL

_EMPTY = inspect.Parameter.empty
_WRAPPERS = {
    "RunContext": " Or leave it as it is, and give the agent pydantic_ai.Tool(function).",
    "RunContextWrapper": " Or leave it as it is, and decorate it with agents.function_tool.",
}


@dataclass(frozen=True)
class Parameter:
    """Holds the type itself, because a worker may lack the names that an annotation spells."""

    name: str
    annotation: Any
    default: Any
    names: dict[str, Any]
    """What annotations inside that type refer to."""

    @property
    def is_context(self) -> bool:
        return is_context(self.annotation)


def is_context(annotation: Any) -> bool:
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(map(is_context, get_args(annotation)))
    return (get_origin(annotation) or annotation) is ToolContext


def read_parameters(function: Callable[..., Any], mistakes: list[str]) -> tuple[Parameter, ...]:
    """The parameters that can be served. What is wrong with the others is added to `mistakes`."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:
        mistakes.append("It has no signature. Wrap it in a function with typed parameters.")
        return ()
    source = source_of(function)
    given = function.keywords if isinstance(function, partial) else {}
    parameters = []
    for parameter in declared[1:] if needs_instance(function) else declared:
        if parameter.name not in given:
            try:
                parameters.append(_read_parameter(parameter, source))
            except TypeError as mistake:
                mistakes.append(f"Parameter {parameter.name!r} {mistake}")
    return tuple(parameters)


def source_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that someone wrote, beneath partials, decorators and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return source_of(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return type(function).__call__


def needs_instance(function: Callable[..., Any]) -> bool:
    """Whether this is a method as its class body sees it."""
    if not inspect.isfunction(function):
        return False
    return next(iter(inspect.signature(function).parameters), None) == "self"


def asks_for_context(parameter: inspect.Parameter) -> bool:
    """For `verify`, which may be a lambda, or have annotations that are never resolved."""
    return parameter.name == "ctx" or "ToolContext" in str(parameter.annotation)


def arguments_model(parameters: Iterable[Parameter]) -> type[BaseModel]:
    """A model whose aliases are the parameters' names, which as fields could clash with its own."""
    fields: dict[str, Any] = {}
    names: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        if parameter.is_context:
            continue
        name, annotation, default = parameter.name, parameter.annotation, parameter.default
        if isinstance(default, FieldInfo):
            annotation, default = Annotated[annotation, default], _EMPTY
        aliased = Annotated[annotation, Field(alias=name, validation_alias=name)]  # type: ignore[valid-type]
        fields[f"field_{index}"] = aliased if default is _EMPTY else (aliased, default)
        names |= parameter.names
    model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
    model.model_rebuild(_types_namespace=names)
    return model


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_SchemaForModels)
    del schema["title"]
    return schema


def argument_types(model: type[BaseModel]) -> dict[str, Any]:
    """The schema that guides repairs. The one for models does not tell a Decimal from a union."""
    return model.model_json_schema(schema_generator=_SchemaForRepairs)


class _SchemaForModels(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        # pydantic would also sort the keys within the author's defaults and examples.
        return value

    def get_default_value(self, schema: WithDefaultSchema) -> Any:
        # Any other factory may give a new value each time, so it has no default to state.
        factory: Any = schema.get("default_factory")
        if factory in (list, dict, set, tuple):
            return factory()
        default = super().get_default_value(schema)
        if isinstance(default, float) and not math.isfinite(default):
            return NoDefault
        # A set's order differs from one process to the next, and requests must not.
        return sorted(default, key=repr) if isinstance(default, set | frozenset) else default


class _SchemaForRepairs(_SchemaForModels):
    def decimal_schema(self, schema: DecimalSchema) -> dict[str, Any]:
        return {"anyOf": [{"type": kind, DECIMAL: True} for kind in ("number", "string")]}


def _read_parameter(declared: inspect.Parameter, source: Callable[..., Any]) -> Parameter:
    if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
        raise TypeError("takes any number of arguments. Name each one, or take a list or a dict.")
    if declared.kind is declared.POSITIONAL_ONLY:
        raise TypeError("is positional-only, but arguments are passed by name. Remove the '/'.")
    if declared.name == "ctx" and declared.annotation is _EMPTY:
        raise TypeError("has no type. Annotate it as ToolContext.")
    annotation = resolve(declared.annotation, source)
    if foreign := foreign_context_in(annotation):
        raise TypeError(
            f"is a {foreign}, which rayagent does not supply and the model must not choose. "
            "Annotate it as rayagent.ToolContext, and read ctx.deps, ctx.metadata or ctx.secrets."
            + _WRAPPERS.get(foreign, "")
        )
    parameter = Parameter(declared.name, annotation, declared.default, names_behind(annotation))
    try:
        json_schema(arguments_model([parameter]))
    except Exception as error:
        raise TypeError(
            f"has the type {inspect.formatannotation(annotation)}, which has no JSON "
            "schema. Use JSON types, enums, dates, dataclasses or pydantic models, and get "
            f"anything else from setup=. ({str(error).splitlines()[0].split('. ')[0]})"
        ) from None
    return parameter
