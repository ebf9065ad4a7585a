"""An agent: a model, instructions, tools and limits. It is code, and is never stored."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, PydanticUserError

from rayagent.core.api.schemas import Call
from rayagent.core.limits import Limits
from rayagent.core.rules.context import OnUnknown
from rayagent.errors import ConfigError
from rayagent.models.model import Model
from rayagent.tools.builtin.workspace import read_file
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool
from rayagent.tools.options import Approval

BeforeTool = Callable[[ToolContext, Call], Awaitable[str | bool | None] | str | bool | None]
AfterTool = Callable[[ToolContext, Call, str], Any]


class Agent:
    """What a session runs.

    Args:
        name: With a session id, the address of a conversation. Renaming an agent leaves its
            sessions behind.
        model: A `Model`, or a string such as "openai:gpt-6.2-sol".
        tools: Functions made with `@tool`. A plain function counts as a write, and another
            agent becomes a sub-agent.
        description: Tells an agent that has this one as a tool what it is good for.
        output_type: A Pydantic model that every answer must fit, as JSON.
        on_unknown: What follows a write whose outcome is unknown: `tell` the model, `ask` an
            operator, or `stop` the turn.
        version: Recorded with each turn.
        summary_model: Writes the summaries of compaction, in place of the turn's model.
        approve_writes: Have a person approve every call that is not a read.
        before_tool: Called as `(ctx, call)`. Blocks the call by returning a reason or False, or
            by raising.
        after_tool: Called as `(ctx, call, output)`. What it returns, unless None, replaces the
            output.
    """

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: str = "",
        tools: Iterable["Callable[..., Any] | Agent"] = (),
        description: str = "",
        output_type: type[BaseModel] | None = None,
        limits: Limits | None = None,
        on_unknown: OnUnknown = "tell",
        version: str | None = None,
        summary_model: Model | str | None = None,
        approve_writes: bool = False,
        before_tool: BeforeTool | None = None,
        after_tool: AfterTool | None = None,
    ) -> None:
        self.name = name
        self.model = _as_model(model)
        self.instructions = instructions
        self.tools = tuple(t.as_tool() if isinstance(t, Agent) else Tool.of(t) for t in tools)
        self.description = description
        self.output_type = output_type
        self.limits = limits or Limits()
        self.on_unknown = on_unknown
        self.version = None if version is None else str(version)
        self.summary_model = _as_model(summary_model) if summary_model else None
        self.approve_writes = approve_writes
        self.before_tool = before_tool
        self.after_tool = after_tool
        if mistakes := " ".join(self._mistakes()):
            raise ConfigError(f"The agent {name!r} cannot be used. {mistakes}")

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self.model.name!r})"

    def as_tool(
        self, *, name: str | None = None, description: str | None = None, approval: Approval = False
    ) -> Tool[..., Any]:
        """This agent as another's tool. Each call runs it in a new session of its own."""
        return AgentTool(self, name, description, approval)

    def _mistakes(self) -> Iterable[str]:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w .-]{0,63}", self.name):
            yield "Name it with up to 64 letters, digits, spaces, '_', '.' and '-'."
        if not isinstance(self.instructions, str):
            yield "Its instructions must be a string."
        if not isinstance(self.limits, Limits):
            yield "Its limits must be a Limits(...)."
        if self.on_unknown not in get_args(OnUnknown):
            yield "on_unknown must be 'tell', 'ask' or 'stop'."
        for name, hook in {"before_tool": self.before_tool, "after_tool": self.after_tool}.items():
            if hook is not None and not callable(hook):
                yield f"{name} must be a function."
        if self.output_type is not None:
            yield from self._output_mistakes(self.output_type)
        # Every agent can page through a long output, so that tool's name is never free.
        tools = self.tools if read_file in self.tools else (read_file, *self.tools)
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                yield f"The tool name {name!r} is taken. Give one of them @tool(name=...)."

    def _output_mistakes(self, output_type: type[BaseModel]) -> Iterable[str]:
        try:
            output_type.model_json_schema()
        except (AttributeError, PydanticUserError):
            yield "Its output_type must be a Pydantic model class with a JSON schema."
        if any(tool.final for tool in self.tools):
            yield "A final tool would bypass its output_type. Use one or the other."


class AgentTool(Tool[..., Any]):
    runs_on = "agent"

    def __init__(
        self, agent: Agent, name: str | None, description: str | None, approval: Approval
    ) -> None:
        self.agent = agent
        super().__init__(
            _delegate,
            name=name or re.sub("[ .]", "_", agent.name),
            description=description or agent.description or f"Give a task to {agent.name}.",
            effect="read" if all(tool.effect == "read" for tool in agent.tools) else "write",
            parallel=True,
            approval=approval,
        )


async def _delegate(task: Annotated[str, Field(min_length=1)]) -> None:
    """Give a task to a sub-agent.

    Args:
        task: All that it needs to know. It sees nothing of this conversation.
    """
    raise ConfigError("A sub-agent is not a Python function. Give it to another Agent.")


def _as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else Model(model)
