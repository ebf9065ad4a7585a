"""A serverless runtime for LLM agents on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rayagent import serve as serve
    from rayagent import testing as testing
    from rayagent.agent import Agent
    from rayagent.blocking import Blocking
    from rayagent.client import Client
    from rayagent.core.api.events import EventUnion as Event
    from rayagent.core.api.schemas import (
        BackgroundCall,
        BatchRow,
        Call,
        File,
        FileChange,
        Message,
        Pending,
        SessionStatus,
        Timer,
        Totals,
        TurnError,
        TurnState,
        TurnSummary,
        UnknownEffect,
    )
    from rayagent.core.api.trajectories import Trajectory
    from rayagent.core.documents import Document
    from rayagent.core.images import Image
    from rayagent.core.limits import Limits
    from rayagent.core.messages import Usage
    from rayagent.errors import (
        ConfigError,
        Conflict,
        InvalidInput,
        JournalError,
        ModelRetry,
        NotFound,
        OutcomeUnknown,
        RayAgentError,
        Unavailable,
    )
    from rayagent.fleet.settings import Quotas
    from rayagent.handles import Session, Turn
    from rayagent.models.model import Model
    from rayagent.models.prices import Prices
    from rayagent.one_turn import run
    from rayagent.runtime import Runtime
    from rayagent.session.scaling import Scaling
    from rayagent.shell.tool import shell_tool
    from rayagent.tools.builtin.code import code_tool
    from rayagent.tools.builtin.timers import timer_tools
    from rayagent.tools.builtin.workspace import workspace_tools
    from rayagent.tools.context import ToolContext
    from rayagent.tools.definition import Tool, tool
    from rayagent.tools.output import Deferred

__all__ = [
    "Agent",
    "BackgroundCall",
    "BatchRow",
    "Blocking",
    "Call",
    "Client",
    "ConfigError",
    "Conflict",
    "Deferred",
    "Document",
    "Event",
    "File",
    "FileChange",
    "Image",
    "InvalidInput",
    "JournalError",
    "Limits",
    "Message",
    "Model",
    "ModelRetry",
    "NotFound",
    "OutcomeUnknown",
    "Pending",
    "Prices",
    "Quotas",
    "RayAgentError",
    "Runtime",
    "Scaling",
    "Session",
    "SessionStatus",
    "Timer",
    "Tool",
    "ToolContext",
    "Totals",
    "Trajectory",
    "Turn",
    "TurnError",
    "TurnState",
    "TurnSummary",
    "Unavailable",
    "UnknownEffect",
    "Usage",
    "code_tool",
    "run",
    "shell_tool",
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
    "core.documents",
    "models.prices",
    "models.model",
    "tools.context",
    "tools.definition",
    "tools.output",
    "tools.builtin.code",
    "core.limits",
    "core.api.schemas",
    "core.api.trajectories",
    "tools.builtin.workspace",
    "tools.builtin.timers",
    "shell.tool",
    "agent",
    "session.scaling",
    "core.api.events",
    "handles",
    "client.client",
    "fleet.settings",
    "runtime",
    "one_turn",
    "blocking",
)


def _load(name: str) -> Any:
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


# Hidden from type checkers, which would take it to mean that every name exists.
if not TYPE_CHECKING:
    __getattr__ = _load
