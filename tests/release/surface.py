"""The public surface as text. `python -m tests.release.surface` writes it to `pinned/`."""

import inspect
from enum import EnumType
from importlib import import_module
from pathlib import Path

import typer.main
import yaml
from fastapi import FastAPI

from rayagent import Event
from rayagent.cli.app import app
from rayagent.core.api.events import AnyEvent
from rayagent.serve.access import Access
from rayagent.serve.api import create_api
from rayagent.serve.closing import Closing
from rayagent.serve.protocols import ROUTERS
from rayagent.tools.options import ToolOptions
from tests.release.describing import class_text, classes_within, function_text, type_name

PINNED = Path(__file__).with_name("pinned")
MODULES = (
    "rayagent",
    "rayagent.serve",
    "rayagent.testing",
    "rayagent.mcp",
    "rayagent.batches",
    "rayagent.shell",
)
_PROSE = ("description", "summary", "title")


def python():
    parts, exported = [], []
    for module in map(import_module, MODULES):
        parts.append(f"# {module.__name__}")
        for name in sorted(module.__all__):
            exported.append(thing := getattr(module, name))
            parts.append(_export(name, thing))
    roots = [AnyEvent, ToolOptions, *(each for each in exported if inspect.isclass(each))]
    reachable = [kind for kind in classes_within(roots) if kind not in exported]
    parts.append("# Events")
    parts += [class_text(kind) for kind in reachable if issubclass(kind, Event)]
    parts.append("# Not exported, but part of the above")
    parts += [class_text(kind) for kind in reachable if not issubclass(kind, Event)]
    return "\n\n".join(parts).replace(type_name(AnyEvent), "AnyEvent") + "\n"


def openapi():
    return _contract(create_api(None, Access(), Closing()))


def protocols():
    """The routes of other people's protocols, which the server's own OpenAPI leaves out."""
    api = FastAPI(generate_unique_id_function=lambda route: route.name)
    for router in ROUTERS:
        api.include_router(router)
    return _contract(api)


def command_line():
    return "\n\n".join(_commands("rayagent", typer.main.get_command(app))) + "\n"


FILES = {
    "python.txt": python,
    "openapi.yaml": openapi,
    "protocols.yaml": protocols,
    "command-line.txt": command_line,
}


def _contract(api):
    """Without the version and the prose, which may change freely."""
    contract = _without_prose({key: part for key, part in api.openapi().items() if key != "info"})
    return yaml.safe_dump(contract, default_flow_style=None, width=200)


def _export(name, thing):
    if inspect.isclass(thing):
        return class_text(thing)
    if inspect.isfunction(thing):
        return function_text(name, thing)
    is_alias = hasattr(thing, "__args__")
    return f"{name} = {type_name(thing) if is_alias else repr(thing)}"


def _without_prose(part):
    if isinstance(part, list):
        return [_without_prose(each) for each in part]
    if isinstance(part, dict):
        return {
            key: _without_prose(value)
            for key, value in part.items()
            if not (key in _PROSE and isinstance(value, str))
        }
    return part


def _commands(path, command):
    yield "\n".join([path, *(f"    {_parameter(each)}" for each in command.params)])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(f"{path} {name}", inner)


def _parameter(parameter):
    is_option = parameter.param_type_name == "option"
    names = [*parameter.opts, *parameter.secondary_opts] if is_option else [parameter.name.upper()]
    hint = parameter.type_descriptor.annotation
    is_enum = isinstance(hint, EnumType)
    kind = " | ".join(repr(each.value) for each in hint) if is_enum else type_name(hint)
    variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar
    default = getattr(parameter.default, "value", parameter.default)
    facts = [
        "flag" if is_option and parameter.is_flag else kind,
        (parameter.multiple or parameter.nargs == -1) and "repeatable",
        parameter.required and "required",
        default is not None and default is not False and f"default {default!r}",
        *(f"${variable}" for variable in variables or ()),
    ]
    return f"{' '.join(names)}: {', '.join(filter(None, facts))}"


if __name__ == "__main__":
    for file, describe in FILES.items():
        (PINNED / file).write_text(describe(), encoding="utf-8")
