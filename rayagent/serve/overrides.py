"""What a caller may change for one turn: less than the operator allows, and never more."""

from typing import Any

from rayagent.core.limits import Limits
from rayagent.core.milestones import InputAccepted
from rayagent.errors import ConfigError, InvalidInput
from rayagent.execution.registry import AgentRegistry

_UNLIMITED = 10**9
"""Stands for a limit that is off. As seconds, it still gives a date that can be written."""


def check_model(registry: AgentRegistry, agent: str, name: str) -> None:
    """A provider's prefix chooses a server, and `ollama:` needs no key to reach one."""
    try:
        resolved = registry.resolve(agent, InputAccepted("", model=registry.storable(agent, name)))
    except ConfigError:
        resolved = None
    if resolved is None or resolved.model.base_url not in {
        each.base_url for each in registry.models
    }:
        raise InvalidInput(
            f"The model {name!r} is not on a server that these agents use. A name without a "
            "provider is a model on the agent's own.",
            code="model_not_allowed",
        )


def lowered(ceiling: Limits, asked: dict[str, Any]) -> Limits:
    for name, value in asked.items():
        if _size(name, value) > _size(name, allowed := getattr(ceiling, name)):
            raise InvalidInput(
                f"A turn can lower the agent's limits, but not raise them: {name} is at most "
                f"{_size(name, allowed):g}.",
                code="limit_too_high",
            )
    return Limits(**asked)


def _size(name: str, value: float | None) -> float:
    is_off = value is None or (name == "first_token_timeout" and value == 0)
    return _UNLIMITED if is_off else value or 0
