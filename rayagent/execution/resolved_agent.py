"""An agent as it applies to one step of a turn, and the policy that the rules see of it."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from rayagent.agent import Agent, summary_model_of, team_of
from rayagent.core import output_types
from rayagent.core.json_schemas import with_items
from rayagent.core.limits import Limits, stricter
from rayagent.core.replies import Capacity
from rayagent.core.results import ToolSpec
from rayagent.core.rules.context import ModelSpec, Policy
from rayagent.core.token_estimates import text_tokens
from rayagent.errors import ConfigError
from rayagent.execution.lifespans import Lifespans
from rayagent.models.model import Model, provider_of
from rayagent.models.providers import provider_at
from rayagent.tools import structured_output
from rayagent.tools.builtin.handoffs import HandoffTool
from rayagent.tools.builtin.workspace import read_file
from rayagent.tools.definition import Tool

Hook = Literal["before_turn", "after_reply", "before_tool", "after_tool"]


@dataclass(frozen=True, slots=True)
class ResolvedAgent:
    agent: Agent
    """The active one."""
    team: "Team"
    policy: Policy
    tools: Mapping[str, Tool[..., Any]]
    model: Model
    summary_model: Model
    key_id: str = ""
    """Names the credentials of a model that came with the input, if they are not at hand."""
    problem: ConfigError | None = None
    """Why the model that came with the input cannot be used here."""

    @property
    def output_type(self) -> Any:
        return self.team.output_type(self.agent)

    @property
    def approves_writes(self) -> bool:
        return self.agent.approve_writes or self.team.own.approve_writes

    def hooks(self, name: Hook) -> list[Callable[..., Any]]:
        """Those of the session's own agent apply whoever is active, and have the last word."""
        agents = dict.fromkeys([self.agent, self.team.own])
        bound = self.team.lifespans.bound
        return [bound(each, hook) for each in agents if (hook := getattr(each, name))]

    def with_deps(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        return self.team.lifespans.bound(self.agent, hook)


class Team:
    """A session's own agent, and those that can take over from it."""

    def __init__(
        self, own: Agent, environ: Mapping[str, str], served: frozenset[str], lifespans: Lifespans
    ) -> None:
        self.own, self.lifespans = own, lifespans
        self._environ, self._served = environ, served
        self.members = {"" if each is own else each.name: each for each in team_of(own)}
        """By the value of `State.active_agent` that stands for each."""
        self._tools = {key: self._tools_of(each) for key, each in self.members.items()}
        self._specs = {
            key: {name: _offered(tool.spec) for name, tool in tools.items()}
            for key, tools in self._tools.items()
        }

    def output_type(self, agent: Agent) -> Any:
        return self.own.output_type if agent.output_type is None else agent.output_type

    def resolve(self, active: str, model: Model, limits: Limits, next_model: str) -> ResolvedAgent:
        own, agent, tools = self.own, self.members[active], self._tools[active]
        has_tools = bool(agent.tools) or len(tools) > 1
        model = model.resolved(self._environ, has_tools=has_tools)
        if model.record_tokens and (agent.after_reply or own.after_reply):
            raise ConfigError(
                f"The agent {agent.name!r} has after_reply, and the ids that record_tokens stores "
                "would keep the text that it replaces. Leave out one of the two."
            )
        summary_model = (summary_model_of(agent) or model).resolved(self._environ, has_tools=False)
        schemas = json.dumps([asdict(tool.spec.schema) for tool in tools.values() if has_tools])
        output_type = self.output_type(agent)
        fixed = agent.instructions if isinstance(agent.instructions, str) else ""
        instructions = structured_output.instructions(fixed, output_type)
        policy = Policy(
            version=own.version,
            instructions=instructions,
            tools=self._specs[active],
            fixed_tokens=text_tokens(instructions + schemas),
            limits=stricter(limits, agent.limits) if active else limits,
            on_unknown=own.on_unknown if agent.on_unknown == "tell" else agent.on_unknown,
            model=_spec(model),
            summary_model=_spec(summary_model),
            served=self._served,
            has_tools=has_tools,
            typed=output_type is not None,
            output_schema=_enforceable(output_type),
            active_agent=active,
            tools_by_agent=self._specs,
            next_model=next_model,
            checks_input=bool(agent.before_turn or own.before_turn),
            computes_instructions=callable(agent.instructions),
        )
        return ResolvedAgent(agent, self, policy, tools, model, summary_model)

    def _tools_of(self, agent: Agent) -> dict[str, Tool[..., Any]]:
        tools: dict[str, Tool[..., Any]] = {tool.name: tool for tool in (*agent.tools, read_file)}
        for transfer in self._transfers(agent):
            if tools.setdefault(transfer.name, transfer) is not transfer:
                raise ConfigError(
                    f"The agent {agent.name!r} needs the tool name {transfer.name!r} for a "
                    "handoff, and that is taken. Rename the tool or the agent."
                )
        return tools

    def _transfers(self, agent: Agent) -> Iterator[HandoffTool]:
        """Every agent can hand back to the session's own."""
        for other in dict.fromkeys([*agent.handoffs, self.own]):
            if other is not agent:
                yield HandoffTool(other.name, other.description)


def _enforceable(output_type: Any) -> dict[str, Any] | None:
    if output_type is None:
        return None
    return output_types.for_providers(output_types.schema_of(output_type))


def _spec(model: Model) -> ModelSpec:
    stated = Capacity(model.context_window, model.max_output_tokens)
    # A server that nobody knows counts as the provider whose protocol it speaks.
    provider = provider_of(model) or ("anthropic" if model.protocol == "messages" else "openai")
    text_calls = model.tool_calls == "text"
    # By its host, since a provider's prefix is often pointed at another server.
    enforces = not text_calls and provider_at(model.host) in ("openai", "azure", "anthropic")
    return ModelSpec(
        model.name,
        model.identity,
        stated,
        provider,
        text_calls,
        bool(model.server_tools),
        enforces,
        model.record_tokens,
    )


def _offered(spec: ToolSpec) -> ToolSpec:
    return replace(spec, schema=replace(spec.schema, parameters=with_items(spec.schema.parameters)))
