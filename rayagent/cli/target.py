"""From a TARGET on the command line to the agents that it defines."""

import copy
import sys
import sysconfig
import traceback
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import rayagent
from rayagent.agent import Agent
from rayagent.errors import ConfigError, RayAgentError
from rayagent.models.model import Model, on_server_of
from rayagent.tools.text import describe

_FORMS = "A target is file.py, file.py:name or module:name."
_NOT_THE_USERS = (
    "<",
    f"{Path(rayagent.__file__).parent}/",
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "scripts")),
)


def load_agents(target: str) -> list[Agent]:
    """The agent that the target names, or without a name all that its module holds."""
    source, name = target.rsplit(":", 1) if ":" in target else (target, "")
    variables = vars(import_source(source))
    agents = {key: value for key, value in variables.items() if isinstance(value, Agent)}
    if not agents:
        raise ConfigError(
            f"{source} defines no agent. Add one at its top level: agent = Agent(name, model=...)."
        )
    if not name:
        return list(dict.fromkeys(agents.values()))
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


def with_model(agent: Agent, name: str | None) -> Agent:
    """A copy on another model. A bare name is a model on the agent's own server."""
    if name is None:
        return agent
    changed = copy.copy(agent)
    named = Model(name)
    if named.is_bare:
        named = on_server_of(agent.model, replace(agent.model, name=name))
    changed.model = named
    return changed


def import_source(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise ConfigError(f"There is no file {source}. {_FORMS}")
    if not is_file and not all(part.isidentifier() for part in source.split(".")):
        raise ConfigError(f"{source!r} is neither a Python file nor a module. {_FORMS}")
    # Last on the path, as on Ray's workers, so that a user's email.py hides nothing that we need.
    sys.path.append(str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        return _import_file(Path(source).resolve()) if is_file else import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module {source}. {_FORMS}") from None
        raise ConfigError(f"{source} cannot be loaded. {_explain(error)}") from None


def _import_file(path: Path) -> ModuleType:
    """By its stem if that leads to it, so that Ray's workers import it for themselves."""
    reachable = "." not in path.stem and path.stem != "__main__"
    if reachable and (found := find_spec(path.stem)) and Path(found.origin or "").resolve() == path:
        return import_module(path.stem)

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
    cause = error.message if isinstance(error, RayAgentError) else describe(error)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(_NOT_THE_USERS):
            return f"{frame.filename}, line {frame.lineno}: {cause}"
    return cause
