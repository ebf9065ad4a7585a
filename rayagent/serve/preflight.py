"""What a server checks before it takes requests, so that a mistake stops it with a clear error."""

import os
from collections.abc import Sequence

from rayagent.agent import Agent
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.settings import FleetOptions, FleetSettings
from rayagent.storage.opening import probe
from rayagent.storage.store import Store


async def preflight(
    agents: Sequence[Agent], store: Store, options: FleetOptions
) -> tuple[AgentRegistry, FleetSettings]:
    registry = AgentRegistry(agents, os.environ)
    registry.warn_of_unused_settings()
    settings = options.checked(registry, os.environ)
    await probe(store)
    await registry.check_sandboxes()
    return registry, settings
