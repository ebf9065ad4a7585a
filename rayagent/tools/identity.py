"""When two calls of a tool are the same call. What is made here is compared, and never run."""

from contextlib import suppress
from typing import Any

from rayagent.core.digests import digest
from rayagent.tools.arguments import defaults_of, outline_of
from rayagent.tools.definition import Tool
from rayagent.tools.repairs import Path, Repairer, is_whole, parse, rewrite


def identify(tool: Tool[..., Any], arguments: dict[str, Any]) -> str:
    """Equal for checked arguments that differ in the order of keys or of a set, or as 1 and 1.0."""
    found = Repairer(outline := outline_of(tool))
    arguments = defaults_of(outline) | arguments
    found.conform(arguments, outline)

    def comparable(path: Path, value: Any) -> Any:
        if path in found.decimals and isinstance(value, str):
            with suppress(ValueError):
                value = parse(value)
        if is_whole(value):
            return int(value)
        if isinstance(value, dict):
            return dict(sorted(value.items()))
        return sorted(value, key=repr) if path in found.sets else value

    return digest(tool.name, rewrite(arguments, comparable))
