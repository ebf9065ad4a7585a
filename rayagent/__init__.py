"""A serverless runtime for LLM agents on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rayagent.agent import Agent
    from rayagent.blocking import run
    from rayagent.client import Client
    from rayagent.core.api.events import Event
    from rayagent.core.api.schemas import (
        BackgroundCall,
        Call,
        File,
        Message,
        Pending,
        SessionStatus,
        Timer,
        TurnError,
        TurnState,
        UnknownEffect,
    )
    from rayagent.core.images import Image
    from rayagent.core.limits import Limits
    from rayagent.core.messages import Usage
    from rayagent.errors import (
        ConfigError,
        Conflict,
        InvalidInput,
        JournalError,
        NotFound,
        OutcomeUnknown,
        RayAgentError,
        Unavailable,
    )
    from rayagent.handles import Session, Turn
    from rayagent.models.model import Model
    from rayagent.runtime import Runtime
    from rayagent.session.scaling import Scaling
    from rayagent.tools.builtin.code import code_tool
    from rayagent.tools.builtin.timers import timer_tools
    from rayagent.tools.builtin.workspace import workspace_tools
    from rayagent.tools.context import ToolContext
    from rayagent.tools.definition import Tool, tool
    from rayagent.tools.output import Deferred

__all__ = [
    "Agent",
    "BackgroundCall",
    "Call",
    "Client",
    "ConfigError",
    "Conflict",
    "Deferred",
    "Event",
    "File",
    "Image",
    "InvalidInput",
    "JournalError",
    "Limits",
    "Message",
    "Model",
    "NotFound",
    "OutcomeUnknown",
    "Pending",
    "RayAgentError",
    "Runtime",
    "Scaling",
    "Session",
    "SessionStatus",
    "Timer",
    "Tool",
    "ToolContext",
    "Turn",
    "TurnError",
    "TurnState",
    "Unavailable",
    "UnknownEffect",
    "Usage",
    "code_tool",
    "run",
    "timer_tools",
    "tool",
    "workspace_tools",
]

# Lightest first. A name is imported when it is first used, so that `rayagent --help` is instant
# and a worker loads only what its calls need.
_MODULES = (
    "errors",
    "core.images",
    "core.messages",
    "models.model",
    "tools.context",
    "tools.definition",
    "tools.output",
    "tools.builtin.code",
    "core.limits",
    "core.api.schemas",
    "tools.builtin.workspace",
    "tools.builtin.timers",
    "agent",
    "session.scaling",
    "core.api.events",
    "handles",
    "client.client",
    "runtime",
    "blocking",
)


def __getattr__(name: str) -> Any:
    if name in ("serve", "testing"):
        return import_module(f"rayagent.{name}")
    if name in __all__:
        for path in _MODULES:
            found = getattr(module := import_module(f"rayagent.{path}"), name, None)
            if getattr(found, "__module__", None) == module.__name__:
                globals()[name] = found
                return found
    raise AttributeError(f"module 'rayagent' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
