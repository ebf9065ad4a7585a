"""Checking the arguments that a model wrote, and turning them into a function's own types."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rayagent.tools.definition import Tool
from rayagent.tools.from_schema import SchemaTool
from rayagent.tools.repairs import Path, Repairer, Schema, parse, rewrite, spell
from rayagent.tools.text import describe, shorten

_MAX_LISTED = 8


@dataclass(frozen=True, slots=True)
class CheckedArguments:
    arguments: dict[str, Any] = field(default_factory=dict)
    """JSON values as the model wrote them, with slips repaired and fixed defaults added."""
    repairs: str = ""
    """Tells the model what was repaired."""
    problem: str = ""
    """Tells the model how to correct the call. With a problem, `arguments` is empty."""
    exact: dict[str, Any] = field(default_factory=dict)
    """The same, with each fraction for a `Decimal` as text, which keeps its trailing zeros."""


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

    schema = outline_of(tool)
    repairer, given = Repairer(schema), given or {}
    defaults = {} if isinstance(tool, SchemaTool) else _defaults_of(schema)
    try:
        arguments = repairer.conform(_without_defaults(given, defaults), schema)
        missing = [name for name in schema.get("required", ()) if name not in given]
        problems = repairer.problems + [f"{spell((name,))} is required" for name in missing]
        if not problems:
            arguments, problems = _validate(tool, arguments, repairer)
        if problems:
            return _refuse(tool, problems)
    except BaseException as error:
        return _refuse(tool, [f"checking them raised {describe(error)}"])

    quoted = ["the whole arguments object"] * double_encoded + [*map(spell, repairer.repaired)]
    # A default that was spelled out keeps its place.
    complete = defaults | arguments
    arguments = {name: complete[name] for name in (*given, *defaults) if name in complete}
    return CheckedArguments(
        arguments,
        f"Repaired {_listed(quoted, ', ')}: send JSON values, not strings that hold them."
        if quoted
        else "",
        exact=rewrite(arguments, repairer.decimals.get),
    )


def outline_of(tool: Tool[..., Any]) -> Schema:
    return tool.outline if isinstance(tool, SchemaTool) else tool._argument_types


def typed_arguments(tool: Tool[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Checked arguments as the function takes them, by name."""
    if isinstance(tool, SchemaTool):
        return dict(arguments)
    # A default need not survive JSON, or validate (`limit: int = None`), so it is not sent through.
    given = _without_defaults(arguments, _defaults_of(tool.spec.schema.parameters))
    model = tool.arguments_model
    validated = model.model_validate_json(json.dumps(given))
    return {str(info.alias): getattr(validated, name) for name, info in model.model_fields.items()}


def _validate(
    tool: Tool[..., Any], arguments: dict[str, Any], repairer: Repairer
) -> tuple[dict[str, Any], list[str]]:
    """Models write a blank for "not given", so one that is refused is taken to mean that."""
    problems = _violations(tool, rewrite(arguments, repairer.decimals.get))
    blamed = {problem.partition("`: ")[0] + "`" for problem in problems}
    refused = {path: needed for path, needed in repairer.blanks.items() if spell(path) in blamed}
    if not refused:
        return arguments, problems

    def without_refused(path: Path, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            name: None if (*path, name) in refused else member
            for name, member in value.items()
            if refused.get((*path, name), True)
        }

    for path in refused:
        repairer.decimals.pop(path, None)
    arguments = rewrite(arguments, without_refused)
    return arguments, _violations(tool, rewrite(arguments, repairer.decimals.get))


def _violations(tool: Tool[..., Any], arguments: dict[str, Any]) -> list[str]:
    if isinstance(tool, SchemaTool):
        return tool.violations(arguments)
    try:
        typed_arguments(tool, arguments)
    except ValidationError as error:
        return [f"{spell(_locate(e, arguments))}: {e['msg']}" for e in error.errors()]
    return []


def _locate(error: ErrorDetails, value: Any) -> Path:
    """Where an error is. pydantic's own location also names the alternatives of a union."""
    path: list[str | int] = []
    for step in error["loc"]:
        with suppress(LookupError, TypeError):
            value = value[step]
            path.append(step)
    return (*path, error["loc"][-1]) if error["type"].startswith("missing") else tuple(path)


def _defaults_of(schema: Schema) -> dict[str, Any]:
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
