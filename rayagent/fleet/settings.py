"""What an operator sets for all sessions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt

from rayagent.core.milestones import InputAccepted
from rayagent.core.settings import Settings
from rayagent.errors import ConfigError
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.webhook import Webhook


class Quotas(Settings):
    """The most that each tenant may use. Sessions with no tenant count as one tenant's."""

    concurrent_turns: NonNegativeInt | None = None
    """Sessions that are working. One that waits for a person does not count, nor a sub-agent."""
    turns_per_minute: NonNegativeInt | None = None
    cost_per_day: NonNegativeFloat | None = None
    """Dollars since midnight UTC. Every model needs a price."""
    stored_bytes: NonNegativeInt | None = None
    for_tenant: Callable[[str | None], Any] | None = None
    """Gives the `Quotas` whose settings replace these for a tenant, or None. It may be async."""


@dataclass(frozen=True)
class FleetSettings:
    """What the directory needs. Quotas stay with the callers, since they may hold users' code."""

    retention: timedelta | None = None
    completions_retention: timedelta | None = None
    webhook: Webhook | None = None


@dataclass(frozen=True)
class FleetOptions:
    """As they were given, and so without the webhook's secret."""

    retention: timedelta | None = None
    completions_retention: timedelta | None = None
    quotas: Quotas | None = None
    webhook: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for each in (self.retention, self.completions_retention):
            if each is not None and not (isinstance(each, timedelta) and each > timedelta()):
                raise ConfigError(
                    f"A retention is a timedelta above zero, such as timedelta(days=30), and not "
                    f"{each!r}."
                )
        if not isinstance(self.quotas, Quotas | None):
            raise ConfigError("quotas must be Quotas, such as Quotas(concurrent_turns=20).")

    def checked(self, registry: AgentRegistry, environment: Mapping[str, str]) -> FleetSettings:
        if self != FleetOptions() and not registry.agents:
            raise ConfigError("Retention, quotas and a webhook need a runtime that has agents.")
        if self.quotas and self.quotas.cost_per_day is not None:
            for agent in registry.public:
                registry.check_prices(agent, InputAccepted(), has_a_quota=True)
        webhook = Webhook.of(self.webhook, environment)
        return FleetSettings(self.retention, self.completions_retention, webhook)
