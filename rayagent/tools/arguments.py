"""Checking the arguments that a model wrote, and turning them into a function's own types."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from pydantic import ValidationError

from rayagent.tools.definition import Tool
from rayagent.tools.repairs import Repairer, Schema, parse, spell
from rayagent.tools.text import describe, shorten

_MAX_LISTED = 8


@runtime_checkable
class OwnSchema(Protocol):
    """A tool whose schema came from elsewhere, and not from a function's signature."""

    outline: Schema
    """The types that its arguments are repaired to."""

    def violations(self, arguments: dict[str, Any]) -> list[str]: ...


@dataclass(frozen=True, slots=True)
class CheckedArguments:
    arguments: dict[str, Any] = field(default_factory=dict)
    """JSON values in one spelling: keys sorted, slips repaired, fixed defaults filled in."""
    repairs: str = ""
    """Tells the model what was repaired."""
    problem: str = ""
    """Tells the model how to correct the call. With a problem, `arguments` is empty."""


def check_arguments(tool: Tool[..., Any], raw: str) -> CheckedArguments:
    """Repair and validate a call's arguments. Never raises, whatever they or a validator do."""
    try:
        given = parse(raw.strip() or "{}")
        double_encoded = isinstance(given, str)
        if double_encoded:
            with suppress(ValueError):
                given = parse(given)
    except ValueError as error:
        return _refuse(tool, [f"they are not valid JSON ({shorten(str(error), 200)})"])
    if not isinstance(given, dict | None):
        return _refuse(tool, ["they must be one JSON object, with a member for each parameter"])

    schema = tool.outline if isinstance(tool, OwnSchema) else tool.spec.schema.parameters
    repairer, defaults, given = Repairer(schema), _defaults(schema), given or {}
    try:
        arguments = repairer.conform(_without_defaults(given, defaults), schema)
        missing = [name for name in schema.get("required", ()) if name not in given]
        problems = repairer.problems + [f"{spell((name,))} is required" for name in missing]
        if not problems and isinstance(tool, OwnSchema):
            problems = tool.violations(arguments)
        if problems:
            return _refuse(tool, problems)
        typed_arguments(tool, arguments)
    except ValidationError as error:
        return _refuse(tool, [f"{spell(e['loc'])}: {e['msg']}" for e in error.errors()])
    except BaseException as error:
        return _refuse(tool, [f"checking them raised {describe(error)}"])

    quoted = ["the whole arguments object"] * double_encoded + [*map(spell, repairer.repaired)]
    return CheckedArguments(
        dict(sorted((defaults | arguments).items())),
        f"Repaired {_listed(quoted, ', ')}: send JSON values, not strings that hold them."
        if quoted
        else "",
    )


def typed_arguments(tool: Tool[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Checked arguments as the function takes them, by name."""
    if isinstance(tool, OwnSchema):
        return dict(arguments)
    # A default need not survive JSON, or validate (`limit: int = None`), so it is not sent through.
    given = _without_defaults(arguments, _defaults(tool.spec.schema.parameters))
    model = tool.arguments_model
    validated = model.model_validate_json(json.dumps(given))
    return {str(info.alias): getattr(validated, name) for name, info in model.model_fields.items()}


def _defaults(schema: Schema) -> dict[str, Any]:
    defaults = {}
    for name, parameter in schema["properties"].items():
        if "default" in parameter:
            repairer = Repairer(schema)
            default = repairer.conform(parameter["default"], parameter)
            if parameter["default"] is None or not (repairer.problems or repairer.repaired):
                defaults[name] = default
    return defaults


def _without_defaults(arguments: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    # Compared as text, because True == 1.
    return {
        name: value
        for name, value in arguments.items()
        if name not in defaults or repr(value) != repr(defaults[name])
    }


def _refuse(tool: Tool[..., Any], problems: list[str]) -> CheckedArguments:
    listed = _listed([shorten(problem, 400) for problem in problems], "; ")
    return CheckedArguments(
        problem=f"Invalid arguments for {tool.name}: {listed}. "
        "The tool did not run. Correct the arguments and call it again."
    )


def _listed(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - _MAX_LISTED} more"] if len(items) > _MAX_LISTED else []
    return separator.join(items[:_MAX_LISTED] + rest)
