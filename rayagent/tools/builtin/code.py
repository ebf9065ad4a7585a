"""Code mode: one tool in which a model writes Python that calls its other tools."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from rayagent.core.results import ToolResult
from rayagent.errors import ConfigError
from rayagent.tools.definition import Tool
from rayagent.tools.options import Approval


class CallFailed(Exception):
    """The script sees this as a RuntimeError."""


@dataclass(frozen=True, slots=True)
class Script:
    source: str
    functions: Mapping[str, tuple[str, ...]]
    """The tools that it may call, with their parameters in order."""
    call: Callable[[str, str], Awaitable[Any]]
    """From a tool's name and its arguments as JSON, to its result."""
    seed: str
    now: float
    """With the seed, what makes a second run take the course of the first."""


class CodeTool(Tool[..., Any]):
    runs_on = "script"

    def __init__(self, seconds: float, memory: int, approval: Approval) -> None:
        self.seconds, self.memory = seconds, memory
        # A read, because all that a script does to the world is a call with an effect of its own.
        super().__init__(run_code, effect="read", parallel=False, approval=approval)

    async def interpret(self, script: Script) -> ToolResult:
        from rayagent.tools.builtin.monty import interpret

        return await interpret(script, self.seconds, self.memory)

    def _mistakes(self) -> Iterator[str]:
        if type(self.seconds) not in (int, float) or not 0 < self.seconds <= 3600:
            yield "seconds= must be above zero, and at most 3600."
        if type(self.memory) is not int or self.memory < 1 << 20:
            yield "memory= is in bytes, and at least 1 << 20."


def code_tool(
    *, seconds: float = 10, memory: int = 128 << 20, approval: Approval = False
) -> Tool[..., Any]:
    """The tool `run_code`. Scripts run in a sandbox with no files, network or environment.

    Args:
        seconds: How long a script may compute. Waiting for its calls does not count.
        memory: How many bytes it may hold.
        approval: For the script as a whole. Its calls need their own approvals either way.
    """
    if find_spec("pydantic_monty") is None:
        raise ConfigError("Code mode needs its sandbox: pip install 'rayagent[code]'")
    return CodeTool(seconds, memory, approval)


async def run_code(code: str) -> None:
    """Run a Python script, to combine several tool calls or to filter a large result.

    Your other tools are plain functions in it: call them by name, without import or await. Each
    returns its result as a value, or raises RuntimeError. You get back what the script prints and
    the value of its last expression. It is a subset of Python with json, re, math and datetime,
    and no files or network. Nothing is kept from one script to the next.
    """
    raise ConfigError("run_code is not a Python function. Give it to an Agent.")
