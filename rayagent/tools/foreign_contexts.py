"""The parameters through which other frameworks hand a tool what the model must not choose.

Many are dataclasses, which would get a schema like any argument, and let the model name the user.
"""

import inspect
from typing import Any, Generic, get_args, get_origin

from rayagent.tools.context import ToolContext

_UNMISTAKABLE = {
    "RunContextWrapper",  # OpenAI's Agents SDK
    *("RunnableConfig", "ToolRuntime", "InjectedToolArg", "InjectedState"),  # LangChain
}
_COMMON = {"Context", "RunContext", "Runtime", "ToolContext"}
"""An application may well have an argument of such a name, so it counts only if it is generic
or a framework's own."""
_FRAMEWORKS = (
    *("agents.tool_context", "fastmcp.", "google.adk.", "langgraph.", "llama_index.", "mcp."),
    *("pydantic_ai.", "rayagent.", "strands.", "workflows.context."),
)


def foreign_context_in(annotation: Any) -> str:
    """The name of one that the annotation is, extends or holds. Empty if there is none."""
    kind = get_origin(annotation) or annotation
    if kind is ToolContext:
        return ""
    # LangChain marks a parameter with a class or with an instance of it.
    for base in inspect.getmro(kind if inspect.isclass(kind) else type(kind)):
        is_theirs = base.__module__.startswith(_FRAMEWORKS) or Generic in base.__bases__
        if base.__name__ in _UNMISTAKABLE or (is_theirs and base.__name__ in _COMMON):
            return base.__name__
    return next(filter(None, map(foreign_context_in, get_args(annotation))), "")
