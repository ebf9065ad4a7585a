"""The parameters through which other frameworks hand a tool what the model must not choose.

Many are dataclasses, which would get a schema like any argument, and let the model name the user.
"""

import inspect
from typing import Any, get_args, get_origin

from rayagent.tools.context import ToolContext

_ANYWHERE = {
    *("RunContextWrapper", "ToolContext"),  # OpenAI's Agents SDK, Google's ADK, Strands
    "RunContext",  # Pydantic AI
    *("RunnableConfig", "ToolRuntime", "InjectedToolArg", "InjectedState"),  # LangChain
}
_IN_A_FRAMEWORK = {"Context", "Runtime"}
"""An application may well have an argument of such a name."""
_FRAMEWORKS = ("fastmcp", "langgraph", "llama_index", "mcp", "workflows")


def foreign_context_in(annotation: Any) -> str:
    """The name of one that the annotation is, extends or holds. Empty if there is none."""
    kind = get_origin(annotation) or annotation
    if kind is ToolContext:
        return ""
    # LangChain marks a parameter with a class or with an instance of it.
    for base in inspect.getmro(kind if inspect.isclass(kind) else type(kind)):
        is_theirs = base.__module__.partition(".")[0] in _FRAMEWORKS
        if base.__name__ in _ANYWHERE or (is_theirs and base.__name__ in _IN_A_FRAMEWORK):
            return base.__name__
    return next(filter(None, map(foreign_context_in, get_args(annotation))), "")
