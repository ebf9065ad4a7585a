"""The agents that a runtime serves, with the credentials it was given."""

import json
import logging
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from rayagent.agent import Agent, AgentTool
from rayagent.core.digests import digest
from rayagent.core.json_schemas import with_items
from rayagent.core.limits import Limits
from rayagent.core.milestones import InputAccepted
from rayagent.core.replies import Capacity
from rayagent.core.results import ToolSpec
from rayagent.core.rules.context import ModelSpec, Policy
from rayagent.core.text import text_tokens
from rayagent.errors import ConfigError, Conflict, NotFound
from rayagent.models import sampling
from rayagent.models.credentials import Credentials
from rayagent.models.model import Model, credentials_of, on_server_of, provider_of, with_credentials
from rayagent.models.providers import PROVIDER_VARIABLES
from rayagent.tools import answers
from rayagent.tools.builtin.workspace import read_file
from rayagent.tools.definition import Tool

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ResolvedAgent:
    """An agent as it applies to one turn."""

    agent: Agent
    policy: Policy
    tools: Mapping[str, Tool[..., Any]]
    model: Model
    summary_model: Model
    key_id: str = ""
    """Names the credentials of a model that came with the input, if they are not at hand."""
    problem: ConfigError | None = None
    """Why the model that came with the input cannot be used here."""


class AgentRegistry:
    def __init__(self, agents: Iterable[Agent], environ: Mapping[str, str]) -> None:
        self.agents: dict[str, Agent] = {}
        self.public = {self._register(agent): agent for agent in agents}
        """Those that take input. The others are here only as their sub-agents."""
        self._environ = {name: environ[name] for name in PROVIDER_VARIABLES if name in environ}
        self._resolved = {
            name: self._resolve(agent, agent.model, agent.limits)
            for name, agent in self.agents.items()
        }
        self._keys = dict(self._named_credentials())

    def __reduce__(self) -> tuple[Any, ...]:
        return AgentRegistry, (list(self.public.values()), self._environ)

    @property
    def models(self) -> list[Model]:
        return [
            model
            for resolved in self._resolved.values()
            for model in (resolved.model, resolved.summary_model)
        ]

    def credentials_digest(self) -> str:
        return digest(self._environ, sorted(self._keys))

    def warn_of_unused_settings(self) -> None:
        for model in dict.fromkeys(self.models):
            if unused := sampling.left_out(model):
                text = "The model %s does not take %s as it is set up, so requests leave that out."
                logger.warning(text, model.name, " or ".join(unused))

    def resolve(
        self, agent: str, accepted: InputAccepted | None = None, shared: Credentials | None = None
    ) -> ResolvedAgent:
        """`shared` is what the `key_id` of the input's model stands for, once that is fetched."""
        if agent not in self._resolved:
            served = ", ".join(map(repr, self.agents))
            raise NotFound(f"There is no agent {agent!r} here. This runtime serves {served}.")
        usual = self._resolved[agent]
        if accepted is None or not (accepted.model or accepted.limits):
            return usual
        limits = usual.agent.limits.model_copy(update=accepted.limits)
        if accepted.model is None:
            return self._resolve(usual.agent, usual.model, limits)
        try:
            return self._resolve_on(usual.agent, accepted.model, limits, shared)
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
        """A turn's own model as the journal keeps it: its credentials are only named."""
        model = model if isinstance(model, Model) else Model(model)
        stored, given = model.to_json(), credentials_of(model)
        if given != Credentials():
            known = (name for name, each in self._keys.items() if each == given)
            # Two closures look alike and may hold two tenants' tokens, so code gets a new name.
            stored["key_id"] = next(known, secrets.token_hex(8) if given.has_code else _name(given))
        usual = self.resolve(agent)
        self._resolve_on(usual.agent, stored, usual.policy.limits, given)
        return stored

    def has_credentials(self, key_id: str) -> bool:
        return key_id in self._keys

    def _named_credentials(self) -> Iterator[tuple[str, Credentials]]:
        """Those of the agents' models, under names that are the same after a restart."""
        for name, resolved in self._resolved.items():
            models = (
                resolved.agent.model,
                resolved.model,
                resolved.agent.summary_model,
                resolved.summary_model,
            )
            for index, model in enumerate(models):
                if model and (given := credentials_of(model)) != Credentials():
                    place = (name, index, model.name, model.base_url) if given.has_code else ()
                    yield _name(given, *place), given

    def _register(self, agent: Agent) -> str:
        if not isinstance(agent, Agent):
            raise ConfigError(f"Expected an Agent, not {type(agent).__name__}. Pass each alone.")
        if agent.name not in self.agents:
            self.agents[agent.name] = agent
            for tool in agent.tools:
                if isinstance(tool, AgentTool):
                    self._register(tool.agent)
        elif self.agents[agent.name] is not agent:
            raise ConfigError(f"Two agents are named {agent.name!r}. Rename one.")
        return agent.name

    def _resolve_on(
        self, agent: Agent, stored: dict[str, Any], limits: Limits, shared: Credentials | None
    ) -> ResolvedAgent:
        settings = dict(stored)
        key_id = settings.pop("key_id", "")
        model, given = Model.from_json(settings), shared or self._keys.get(key_id)
        if key_id:
            # Until the credentials are fetched, their name stands in for a key.
            model = with_credentials(model, given or Credentials(key_id))
        if model.is_bare:
            model = on_server_of(agent.model, model)
        resolved = self._resolve(agent, model, limits)
        return resolved if given else replace(resolved, key_id=key_id)

    def _resolve(self, agent: Agent, model: Model, limits: Limits) -> ResolvedAgent:
        model = model.resolved(self._environ, has_tools=bool(agent.tools))
        summary_model = (agent.summary_model or model).resolved(self._environ, has_tools=False)
        tools: dict[str, Tool[..., Any]] = {tool.name: tool for tool in (*agent.tools, read_file)}
        schemas = json.dumps([asdict(tool.spec.schema) for tool in tools.values() if agent.tools])
        instructions = answers.instructions(agent.instructions, agent.output_type)
        policy = Policy(
            version=agent.version,
            instructions=instructions,
            tools={name: _offered(tool.spec) for name, tool in tools.items()},
            fixed_tokens=text_tokens(instructions + schemas),
            limits=limits,
            on_unknown=agent.on_unknown,
            model=_spec(model),
            summary_model=_spec(summary_model),
            served=frozenset(self.agents),
            has_tools=bool(agent.tools),
            typed=agent.output_type is not None,
        )
        return ResolvedAgent(agent, policy, tools, model, summary_model)


def _name(credentials: Credentials, *place: object) -> str:
    return digest("api key", *credentials.values, *place)[:12]


def _spec(model: Model) -> ModelSpec:
    stated = Capacity(model.context_window, model.max_output_tokens)
    # A server that nobody knows counts as the provider whose protocol it speaks.
    provider = provider_of(model) or ("anthropic" if model.protocol == "messages" else "openai")
    text_calls = model.tool_calls == "text"
    return ModelSpec(
        model.name, model.identity, stated, provider, text_calls, bool(model.server_tools)
    )


def _offered(spec: ToolSpec) -> ToolSpec:
    return replace(spec, schema=replace(spec.schema, parameters=with_items(spec.schema.parameters)))
