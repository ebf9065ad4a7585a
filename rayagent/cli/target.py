"""From a TARGET on the command line to the agents that it defines."""

import sys
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import rayagent
from rayagent.agent import Agent, models_of, team_of
from rayagent.errors import ConfigError
from rayagent.models.model import Model, on_server_of
from rayagent.tools.text import explain

_FORMS = "A target is file.py, file.py:name or module:name."
_NOT_THE_USERS = (
    "<",
    f"{Path(rayagent.__file__).parent}/",
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "scripts")),
)


def load_agents(target: str) -> list[Agent]:
    """The agent that the target names, or else all in its module that are not only handoffs."""
    source, name = target.rsplit(":", 1) if ":" in target else (target, "")
    variables = vars(import_source(source))
    agents = {key: value for key, value in variables.items() if isinstance(value, Agent)}
    if not agents:
        raise ConfigError(
            f"{source} defines no agent. Add one at its top level: agent = Agent(name, model=...)."
        )
    if not name:
        teams = {each: team_of(each) for each in agents.values()}
        return [
            each
            for each, team in teams.items()
            if all(other in team for other in teams if each in teams[other])
        ]
    if found := agents.get(name) or {each.name: each for each in agents.values()}.get(name):
        return [found]
    raise ConfigError(f"{source} has no agent {name!r}. It has {', '.join(agents)}.")


def load_agent(target: str, name: str | None = None) -> Agent:
    """The target's only agent, or the one with this name."""
    agents = load_agents(target)
    names = ", ".join(agent.name for agent in agents)
    match [agent for agent in agents if name in (None, agent.name)]:
        case [agent]:
            return agent
        case []:
            raise ConfigError(f"{target} has no agent {name!r}. It has {names}.")
    raise ConfigError(
        f"{target} defines several agents: {names}. Name one, as in {target}:{agents[0].name}."
    )


def load_object(target: str) -> object:
    """What `file.py:name` or `module:name` names, or None if there is no such name."""
    source, _, name = target.rpartition(":")
    if not source:
        raise ConfigError(f"Write {target!r} as file.py:name or module:name.")
    return getattr(import_source(source), name, None)


def load_function(target: str) -> Callable[..., Any]:
    if not callable(function := load_object(target)):
        raise ConfigError(f"{target} is no function. Check the name after the colon.")
    return function


def with_model(agent: Agent, name: str | None) -> Agent:
    """Puts it and its handoffs on another model. A bare name is one on each agent's own server."""
    if name is None:
        return agent
    for each in team_of(agent):
        named = Model(name)
        if named.is_bare:
            prices = each.model.prices if name == each.model.name else None
            named = on_server_of(each.model, replace(each.model, name=named.name, prices=prices))
        each.fallback_models, each.model = tuple(models_of(each)[1:]), named
    return agent


def import_source(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise ConfigError(f"There is no file {source}. {_FORMS}")
    if not is_file and not all(part.isidentifier() for part in source.split(".")):
        raise ConfigError(f"{source!r} is neither a Python file nor a module. {_FORMS}")
    # Last on the path, as on Ray's workers, so that a user's email.py hides nothing that we need.
    if is_file:
        sys.path += map(str, (Path(source).resolve().parent, _root_of(Path(source).resolve())))
    sys.path.append(str(Path.cwd()))
    try:
        return _import_file(Path(source).resolve()) if is_file else import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module {source}. {_FORMS}") from None
        raise ConfigError(f"{source} cannot be loaded. {_explain(error)}") from None


def _root_of(path: Path) -> Path:
    """The folder that holds the file or, if it is in a package, the outermost package."""
    return next(
        each
        for each in path.parents
        if not (each.name.isidentifier() and (each / "__init__.py").is_file())
    )


def _import_file(path: Path) -> ModuleType:
    """By a name that leads to it, if any does, so that Ray's workers import it for themselves."""
    for root in (_root_of(path), path.parent) if "." not in path.stem else ():
        top, *rest = path.relative_to(root).with_suffix("").parts
        expected = root / top / "__init__.py" if rest else path
        found = find_spec(top) if top != "__main__" else None
        if found and Path(found.origin or "").resolve() == expected:
            return import_module(".".join([top, *rest]).removesuffix(".__init__"))

    # No worker could import it, so its code has to travel, as a script's does.
    from ray import cloudpickle

    spec = spec_from_file_location("rayagent_target", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)
    return module


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    cause = explain(error)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(_NOT_THE_USERS):
            return f"{frame.filename}, line {frame.lineno}: {cause}"
    return cause
