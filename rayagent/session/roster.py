"""The agents that a runtime serves, with the credentials it was given."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from rayagent.agent import Agent, AgentTool
from rayagent.core.digests import digest
from rayagent.core.limits import Limits
from rayagent.core.milestones import InputAccepted
from rayagent.core.replies import Capacity
from rayagent.core.scene import ModelSpec, Policy
from rayagent.core.tokens import text_tokens
from rayagent.errors import ConfigError, Conflict, NotFound
from rayagent.models.model import PROVIDER_VARIABLES, Model
from rayagent.tools import answers
from rayagent.tools.builtin.workspace import read_file
from rayagent.tools.definition import Tool


@dataclass(frozen=True, slots=True)
class Role:
    """An agent as it applies to one turn."""

    agent: Agent
    policy: Policy
    tools: Mapping[str, Tool[..., Any]]
    model: Model
    summary_model: Model
    key_id: str = ""
    """Names the key of a model that came with the input, if that key is not at hand."""
    problem: ConfigError | None = None
    """Why the model that came with the input cannot be used here."""


class Roster:
    def __init__(self, agents: Iterable[Agent], environ: Mapping[str, str]) -> None:
        self.agents: dict[str, Agent] = {}
        self.public = {self._enlist(agent): agent for agent in agents}
        """Those that take input. The others are here only as their sub-agents."""
        self._environ = {name: environ[name] for name in PROVIDER_VARIABLES if name in environ}
        self._roles = {
            name: self._role(agent, agent.model, agent.limits)
            for name, agent in self.agents.items()
        }
        self._keys = {
            key_id(model.api_key): model.api_key for model in self.models if model.api_key
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Roster, (list(self.public.values()), self._environ)

    @property
    def models(self) -> list[Model]:
        return [
            model for role in self._roles.values() for model in (role.model, role.summary_model)
        ]

    def credentials_digest(self) -> str:
        return digest(self._environ, sorted(self._keys))

    def role(self, agent: str, accepted: InputAccepted | None = None) -> Role:
        if agent not in self._roles:
            served = ", ".join(map(repr, self.agents))
            raise NotFound(f"There is no agent {agent!r} here. This runtime serves {served}.")
        usual = self._roles[agent]
        if accepted is None or not (accepted.model or accepted.limits):
            return usual
        limits = usual.agent.limits.model_copy(update=accepted.limits)
        if accepted.model is None:
            return self._role(usual.agent, usual.model, limits)
        try:
            return self._role_on(usual, accepted.model, limits)
        except ConfigError as problem:
            return replace(usual, problem=problem)

    def check_is_public(self, agent: str) -> None:
        if agent in self.agents and agent not in self.public:
            raise Conflict(
                f"{agent!r} is only a sub-agent here. To send it input, serve it too, as in "
                "Runtime(parent, child).",
                code="sub_agent",
            )

    def storable(self, agent: str, model: Model | str) -> dict[str, Any]:
        """A turn's own model as the journal keeps it: its key is named, and never included."""
        model = model if isinstance(model, Model) else Model(model)
        stored = model.to_json() | ({"key_id": key_id(model.api_key)} if model.api_key else {})
        usual = self.role(agent)
        self._role_on(usual, stored, usual.policy.limits)
        return stored

    def _enlist(self, agent: Agent) -> str:
        if not isinstance(agent, Agent):
            raise ConfigError(f"Expected an Agent, not {type(agent).__name__}. Pass each alone.")
        if agent.name not in self.agents:
            self.agents[agent.name] = agent
            for tool in agent.tools:
                if isinstance(tool, AgentTool):
                    self._enlist(tool.agent)
        elif self.agents[agent.name] is not agent:
            raise ConfigError(f"Two agents are named {agent.name!r}. Rename one.")
        return agent.name

    def _role_on(self, usual: Role, stored: dict[str, Any], limits: Limits) -> Role:
        settings = dict(stored)
        named_key = settings.pop("key_id", "")
        model = Model.from_json(settings)
        if model.is_bare:
            # A bare name is another model on the agent's own server.
            server = usual.model
            model = replace(
                model, base_url=server.base_url, protocol=server.protocol, api_key=server.api_key
            )
        if named_key:
            model = replace(model, api_key=self._keys.get(named_key, named_key))
        role = self._role(usual.agent, model, limits)
        return role if named_key in self._keys else replace(role, key_id=named_key)

    def _role(self, agent: Agent, model: Model, limits: Limits) -> Role:
        model = model.resolved(self._environ)
        summary_model = (agent.summary_model or model).resolved(self._environ)
        tools: dict[str, Tool[..., Any]] = {tool.name: tool for tool in (*agent.tools, read_file)}
        schemas = json.dumps([asdict(tool.spec.schema) for tool in agent.tools])
        instructions = answers.instructions(agent.instructions, agent.output_type)
        policy = Policy(
            version=agent.version,
            instructions=instructions,
            tools={name: tool.spec for name, tool in tools.items()},
            fixed_tokens=text_tokens(instructions + schemas),
            limits=limits,
            on_unknown=agent.on_unknown,
            model=_spec(model),
            summary_model=_spec(summary_model),
            served=frozenset(self.agents),
            has_workspace=read_file in agent.tools,
            typed=agent.output_type is not None,
        )
        return Role(agent, policy, tools, model, summary_model)


def key_id(api_key: str) -> str:
    return digest("api key", api_key)[:12]


def _spec(model: Model) -> ModelSpec:
    stated = Capacity(model.context_window, model.max_output_tokens)
    return ModelSpec(model.name, model.identity, stated)
