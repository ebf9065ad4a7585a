"""An agent: a model, instructions, tools and limits. It is code, and is never stored."""

import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Annotated, Any, get_args

from pydantic import Field

from rayagent.core.api.schemas import Call
from rayagent.core.limits import Limits
from rayagent.core.output_types import schema_of
from rayagent.core.rules.context import OnUnknown
from rayagent.errors import ConfigError
from rayagent.models.model import Model, on_server_of
from rayagent.tools import other_frameworks
from rayagent.tools.builtin.workspace import read_file
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import VALID_NAME, Tool, as_end_of_a_name
from rayagent.tools.options import Approval, takes

Verdict = str | bool | None
Instructions = str | Callable[[ToolContext], Awaitable[str] | str]
BeforeTurn = Callable[[ToolContext, str], Awaitable[Verdict] | Verdict]
AfterReply = Callable[[ToolContext, str], Any]
BeforeTool = Callable[[ToolContext, Call], Awaitable[Verdict] | Verdict]
AfterTool = Callable[[ToolContext, Call, str], Any]
Lifespan = Callable[[], AbstractAsyncContextManager[Any] | AbstractContextManager[Any]]

_PARAMETERS = {
    "lifespan": (),
    "deps": ("ctx",),
    "instructions": ("ctx",),
    "before_turn": ("ctx", "text"),
    "after_reply": ("ctx", "text"),
    "before_tool": ("ctx", "call"),
    "after_tool": ("ctx", "call", "output"),
}


class Agent:
    """What a session runs.

    Args:
        name: With a session id, the address of a conversation. Renaming an agent leaves its
            sessions behind.
        model: A `Model`, or a string such as "openai:gpt-6.2-sol".
        fallback_models: Each takes over a turn in which the one before it keeps failing.
        instructions: Text, or a function of `ctx` that is called once a turn.
        tools: Functions made with `@tool`. A plain function counts as a write, and another
            agent becomes a sub-agent.
        handoffs: Agents that can take over the conversation. More can be appended later.
        description: Tells an agent that has this one as a tool or a handoff what it is good for.
        output_type: What every answer must fit, as JSON: any type that Pydantic can validate.
        lifespan: Gives a context manager, which is entered once in each process that runs this
            agent's tools or hooks. Its value is `ctx.deps`.
        deps: Called as `(ctx)` for each call and hook. Its result replaces `ctx.deps`.
        before_turn: Called as `(ctx, text)`. Blocks the turn by returning a reason or False, or
            by raising.
        after_reply: Called as `(ctx, text)`. What it returns, unless None, replaces the text. It
            can raise `ModelRetry` to have the model write another.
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
        instructions: Instructions = "",
        tools: Iterable[object] = (),
        description: str = "",
        output_type: Any = None,
        limits: Limits | None = None,
        on_unknown: OnUnknown = "tell",
        version: str | None = None,
        summary_model: Model | str | None = None,
        approve_writes: bool = False,
        before_tool: BeforeTool | None = None,
        after_tool: AfterTool | None = None,
        fallback_models: Sequence[Model | str] = (),
        handoffs: Sequence["Agent"] = (),
        lifespan: Lifespan | None = None,
        deps: Callable[[ToolContext], Any] | None = None,
        before_turn: BeforeTurn | None = None,
        after_reply: AfterReply | None = None,
    ) -> None:
        self.name = name
        self.model = _as_model(model)
        self.fallback_models = tuple(map(_as_model, _as_list("fallback_models", fallback_models)))
        self.instructions = instructions
        if not isinstance(tools, Iterable):
            raise ConfigError("tools takes a list, even of one tool or one toolset.")
        self.tools = tuple(
            _as_tool(one) for each in tools for one in other_frameworks.members(each)
        )
        self.handoffs: list[Agent] = _as_list("handoffs", handoffs)
        self.description = description
        self.output_type = None if output_type is str else output_type
        self.limits = limits or Limits()
        self.on_unknown = on_unknown
        self.version = None if version is None else str(version)
        self.summary_model = _as_model(summary_model) if summary_model else None
        self.approve_writes = approve_writes
        self.before_tool = before_tool
        self.after_tool = after_tool
        self.lifespan = lifespan
        self.deps = deps
        self.before_turn = before_turn
        self.after_reply = after_reply
        if mistakes := " ".join(self._mistakes()):
            raise ConfigError(f"The agent {name!r} cannot be used. {mistakes}")

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self.model.name!r})"

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        approval: Approval = False,
        files: bool = False,
    ) -> Tool[..., Any]:
        """This agent as another's tool. Each call runs it in a new session of its own.

        Args:
            files: That session begins with a copy of the caller's workspace.
        """
        return AgentTool(self, name, description, approval, files)

    def _mistakes(self) -> Iterable[str]:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w .-]{0,63}", self.name):
            yield "Name it with up to 64 letters, digits, spaces, '_', '.' and '-'."
        if self.instructions is None:
            yield "Its instructions must be a string, or a function of (ctx)."
        for name, parameters in _PARAMETERS.items():
            given = getattr(self, name)
            is_text = name == "instructions" and isinstance(given, str)
            if not (given is None or is_text or takes(len(parameters), given)):
                text = "a string or " if name == "instructions" else ""
                yield f"{name} must be {text}a function of ({', '.join(parameters)})."
        if not all(isinstance(each, Agent) for each in self.handoffs):
            yield "Each of its handoffs must be a rayagent.Agent."
        if not isinstance(self.limits, Limits):
            yield "Its limits must be a Limits(...)."
        if self.on_unknown not in get_args(OnUnknown):
            yield "on_unknown must be 'tell', 'ask' or 'stop'."
        if self.output_type is not None:
            yield from self._output_mistakes(self.output_type)
        # Every agent can page through a long output, so that tool's name is never free.
        tools = self.tools if read_file in self.tools else (read_file, *self.tools)
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                yield f"The tool name {name!r} is taken. Give one of them @tool(name=...)."

    def _output_mistakes(self, output_type: Any) -> Iterable[str]:
        if isinstance(output_type, list | tuple | str) or inspect.isroutine(output_type):
            yield "Its output_type must be a type, such as list[str], or A | B for a choice."
            return
        try:
            schema_of(output_type)
        except Exception as error:
            why = str(error).partition("\n")[0].partition(". ")[0]
            yield f"Its output_type must be a type that has a JSON schema in Pydantic ({why})."
        if any(tool.final for tool in self.tools):
            yield "A final tool would bypass its output_type. Use one or the other."


class AgentTool(Tool[..., Any]):
    runs_on = "agent"

    def __init__(
        self,
        agent: Agent,
        name: str | None,
        description: str | None,
        approval: Approval,
        files: bool,
    ) -> None:
        self.agent, self.files = agent, files
        super().__init__(
            _delegate,
            name=name or _tool_name(agent.name),
            description=description or agent.description or f"Give a task to {agent.name}.",
            effect="read" if only_reads(agent) else "write",
            parallel=True,
            approval=approval,
        )


def team_of(agent: Agent) -> list[Agent]:
    """The agent, and then all to whom its conversation can be handed, directly or not."""
    team = [agent]
    for member in team:
        if not all(isinstance(each, Agent) for each in member.handoffs):
            raise ConfigError(f"Each of the handoffs of {member.name!r} must be a rayagent.Agent.")
        team += [each for each in dict.fromkeys(member.handoffs) if each not in team]
    return team


def reachable_from(agents: Iterable[Agent]) -> list[Agent]:
    """These agents, with their handoffs and sub-agents at any depth."""
    found = list(dict.fromkeys(agents))
    for agent in found:  # It grows meanwhile.
        sub_agents = [tool.agent for tool in agent.tools if isinstance(tool, AgentTool)]
        found += [e for e in dict.fromkeys([*team_of(agent), *sub_agents]) if e not in found]
    return found


def models_of(agent: Agent) -> list[Model]:
    """Its own and then its fallbacks."""
    return [agent.model, *(_placed(agent, each) for each in agent.fallback_models)]


def summary_model_of(agent: Agent) -> Model | None:
    return agent.summary_model and _placed(agent, agent.summary_model)


def tools_of_team(agent: Agent) -> list[Tool[..., Any]]:
    return [tool for member in team_of(agent) for tool in member.tools]


def only_reads(agent: Agent) -> bool:
    return all(tool.effect == "read" for tool in tools_of_team(agent))


async def _delegate(task: Annotated[str, Field(min_length=1)]) -> None:
    """Give a task to a sub-agent.

    Args:
        task: All that it needs to know. It sees nothing of this conversation.
    """
    raise ConfigError("A sub-agent is not a Python function. Give it to another Agent.")


def _placed(agent: Agent, model: Model) -> Model:
    """A model with a bare name is on the same server as the agent's own."""
    return on_server_of(agent.model, model) if model.is_bare else model


def _tool_name(agent: str) -> str:
    plain = re.sub("[ .]", "_", agent)
    return plain if VALID_NAME.fullmatch(plain) else f"ask_{as_end_of_a_name(agent)}"


def _as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else Model(model)


def _as_tool(given: Any) -> Tool[..., Any]:
    return given.as_tool() if isinstance(given, Agent) else Tool.of(given)


def _as_list(name: str, given: object) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise ConfigError(f"{name} takes a list, even of one.")
    return list(given)
