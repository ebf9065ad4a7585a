"""The agents that a runtime serves, with the credentials it was given."""

import logging
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from rayagent.agent import (
    Agent,
    AgentTool,
    models_of,
    only_reads,
    reachable_from,
    team_of,
)
from rayagent.core.digests import digest
from rayagent.core.limits import Limits
from rayagent.core.messages import Usage
from rayagent.core.milestones import InputAccepted
from rayagent.errors import ConfigError, Conflict, NotFound
from rayagent.execution.lifespans import Lifespans
from rayagent.execution.resolved_agent import ResolvedAgent, Team
from rayagent.models import prices, sampling
from rayagent.models.credentials import Credentials
from rayagent.models.model import (
    Model,
    credentials_of,
    on_server_of,
    provider_of,
    served_as,
    tuned_like,
    with_credentials,
)
from rayagent.models.providers import PROVIDER_VARIABLES
from rayagent.shell.tool import ShellTool

logger = logging.getLogger(__name__)


class AgentRegistry:
    def __init__(
        self,
        agents: Iterable[Agent],
        environ: Mapping[str, str],
        listed_prices: Mapping[str, prices.PriceList] | None = None,
    ) -> None:
        self.agents: dict[str, Agent] = {}
        self.public = {self._register(agent): agent for agent in agents}
        """Those that take input. The others are here only as their sub-agents or handoffs."""
        self.lifespans = Lifespans()
        self._environ = {name: environ[name] for name in PROVIDER_VARIABLES if name in environ}
        self._resolved = {name: self._resolve_team(agent) for name, agent in self.agents.items()}
        self._keys = dict(self._named_credentials())
        # Looked up once and sent along, so that no actor has to load the price data.
        self._listed_prices = listed_prices or {}
        self._listed_prices = {
            served_as(each): self._listed(each) for each in self.models if not each.prices
        }
        for name in self.agents:
            self.check_prices(name, InputAccepted())

    def __reduce__(self) -> tuple[Any, ...]:
        return AgentRegistry, (list(self.public.values()), self._environ, self._listed_prices)

    @property
    def models(self) -> list[Model]:
        return [
            model
            for team in self._resolved.values()
            for resolved in team[""]
            for model in (resolved.model, resolved.summary_model)
        ]

    def credentials_digest(self) -> str:
        return digest(self._environ, sorted(self._keys))

    async def check_sandboxes(self) -> None:
        """At start-up. One that asks for resources may be meant for other nodes than this."""
        for shell in shells_of(self.public.values()):
            if not shell.resources:
                await shell.check()

    def warn_of_unused_settings(self) -> None:
        for model in dict.fromkeys(self.models):
            if unused := sampling.left_out(model):
                text = "The model %s does not take %s as it is set up, so requests leave that out."
                logger.warning(text, model.name, " or ".join(unused))

    def resolve(
        self,
        agent: str,
        accepted: InputAccepted | None = None,
        shared: Credentials | None = None,
        *,
        active: str = "",
        fallbacks: int = 0,
    ) -> ResolvedAgent:
        """`shared` is what the `key_id` of the input's model stands for, once that is fetched.

        `active` and `fallbacks` come from a session's state, and may be from before a deploy.
        """
        if agent not in self._resolved:
            served = ", ".join(map(repr, self.agents))
            raise NotFound(f"There is no agent {agent!r} here. This runtime serves {served}.")
        choices = self._resolved[agent].get(active) or self._resolved[agent][""]
        usual = choices[fallbacks := min(fallbacks, len(choices) - 1)]
        if accepted is None or not (accepted.model or accepted.limits):
            return usual
        team, policy = usual.team, usual.policy
        limits = team.own.limits.model_copy(update=accepted.limits)
        if accepted.model is None:
            return team.resolve(policy.active_agent, usual.model, limits, policy.next_model)
        try:
            return self._resolve_on(usual, accepted.model, limits, shared)
        except ConfigError as problem:
            return replace(usual, problem=problem)

    def own_model(self, agent: str) -> str:
        """Changes with the name, the address or the version of the agent's own model."""
        model = self._resolved[agent][""][0].model
        return f"{model.identity} {model.version or ''}"

    def cost_of(self, model: Model, usage: Usage) -> float | None:
        return prices.cost_of(usage, ((0, model.prices),) if model.prices else self._listed(model))

    def check_prices(self, agent: str, accepted: InputAccepted, has_a_quota: bool = False) -> None:
        """Raises if a turn with these settings has a limit in dollars that it could not count."""
        steps = self._steps(agent, accepted)
        if not (has_a_quota or any(each.policy.limits.max_cost for each in steps)):
            return
        limit = "cost_per_day" if has_a_quota else "max_cost"
        seen = {agent}
        for step in steps:
            for model in (step.model, step.summary_model):
                if self.cost_of(model, Usage()) is None:
                    raise ConfigError(
                        f"The agent {agent!r} has a {limit}, and no price is known for the model "
                        f"{model.name!r}. Give it one: Model(..., prices=Prices(input=, output=)).",
                        code="no_price",
                    )
            for tool in step.agent.tools:
                if isinstance(tool, AgentTool) and tool.agent.name not in seen:
                    seen.add(tool.agent.name)
                    steps += self._steps(tool.agent.name, None)

    def check_is_public(self, agent: str) -> None:
        if agent in self.agents and agent not in self.public:
            raise Conflict(
                f"{agent!r} is only a sub-agent or a handoff here. To send it input, serve it too, "
                "as in Runtime(parent, child).",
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
        self._resolve_on(usual, stored, usual.policy.limits, given)
        return stored

    def has_credentials(self, key_id: str) -> bool:
        return key_id in self._keys

    def _named_credentials(self) -> Iterator[tuple[str, Credentials]]:
        """Those of the agents' models, under names that are the same after a restart."""
        for name, team in self._resolved.items():
            resolved, *fallbacks = team[""]
            models = (
                resolved.agent.model,
                resolved.model,
                resolved.agent.summary_model,
                resolved.summary_model,
                *resolved.agent.fallback_models,
                *(each.model for each in fallbacks),
            )
            for index, model in enumerate(models):
                if model and (given := credentials_of(model)) != Credentials():
                    where = (name, index, model.name, model.base_url) if given.has_code else ()
                    yield _name(given, *where), given

    def _register(self, agent: Agent) -> str:
        if not isinstance(agent, Agent):
            raise ConfigError(f"Expected an Agent, not {type(agent).__name__}. Pass each alone.")
        if agent.name not in self.agents:
            self.agents[agent.name] = agent
            for tool in agent.tools:
                if isinstance(tool, AgentTool):
                    self._register(tool.agent)
                    if tool.effect == "read" and not only_reads(tool.agent):
                        raise ConfigError(
                            f"{tool.agent.name!r} got a handoff that writes after it had become a "
                            "tool. Add its handoffs first."
                        )
            for other in team_of(agent):
                self._register(other)
        elif self.agents[agent.name] is not agent:
            raise ConfigError(f"Two agents are named {agent.name!r}. Rename one.")
        return agent.name

    def _resolve_team(self, own: Agent) -> dict[str, list[ResolvedAgent]]:
        """For each agent that can be active, one for each of its models."""
        team = Team(own, self._environ, frozenset(self.agents), self.lifespans)

        def on_each_model(active: str, agent: Agent) -> Iterator[ResolvedAgent]:
            models = models_of(agent)
            for model, following in zip_longest(models, models[1:]):
                next_model = following.resolved(self._environ).name if following else ""
                yield team.resolve(active, model, own.limits, next_model)

        return {active: list(on_each_model(active, each)) for active, each in team.members.items()}

    def _resolve_on(
        self,
        usual: ResolvedAgent,
        stored: dict[str, Any],
        limits: Limits,
        shared: Credentials | None,
    ) -> ResolvedAgent:
        """A turn's own model answers all of it, unless it is the agent's with other settings."""
        settings, team, active = dict(stored), usual.team, usual.policy.active_agent
        key_id = settings.pop("key_id", "")
        model, given = Model.from_json(settings), shared or self._keys.get(key_id)
        if key_id:
            # Until the credentials are fetched, their name stands in for a key.
            model = with_credentials(model, given or Credentials(key_id))
        if model.is_bare:
            model = on_server_of(team.own.model, model)
        first, located = self.resolve(team.own.name), model.resolved(self._environ)
        is_same = served_as(located) == served_as(first.model)
        if is_same and not model.prices:
            model = replace(model, prices=first.model.prices)
        if is_same and credentials_of(located) == credentials_of(first.model):
            model = model if usual is first else tuned_like(usual.model, first.model, model)
            return team.resolve(active, model, limits, usual.policy.next_model)
        resolved = team.resolve(active, model, limits, next_model="")
        return resolved if given else replace(resolved, key_id=key_id)

    def _steps(self, agent: str, accepted: InputAccepted | None) -> list[ResolvedAgent]:
        """With every agent and every model that such a turn can come to."""
        return [
            self.resolve(agent, accepted, active=active, fallbacks=index)
            for active, choices in self._resolved[agent].items()
            for index in range(len(choices))
        ]

    def _listed(self, model: Model) -> prices.PriceList:
        if (known := self._listed_prices.get(served_as(model))) is not None:
            return known
        return prices.listed(model.name, provider_of(model), model.base_url or "")


def shells_of(agents: Iterable[Agent]) -> list[ShellTool]:
    """With those of their handoffs and sub-agents."""
    tools = dict.fromkeys(tool for agent in reachable_from(agents) for tool in agent.tools)
    return [each for each in tools if isinstance(each, ShellTool)]


def _name(credentials: Credentials, *where: object) -> str:
    return digest("api key", *credentials.values, *where)[:12]
