"""Joining a deployment on Ray, which starts it if it is not there."""

import asyncio
import atexit
import pickle
from contextlib import suppress
from dataclasses import astuple
from hashlib import sha256

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayagent.cluster import starting
from rayagent.cluster.actors import RayCluster
from rayagent.cluster.deployment import (
    FOLDER_ID_KEY,
    Deployment,
    name_for,
    own_digest,
    own_folders,
    pack,
    source_digest,
)
from rayagent.errors import ConfigError
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.settings import FleetSettings
from rayagent.placement.interfaces import DIRECTORY
from rayagent.placement.router import Router
from rayagent.session.dependencies import random_token
from rayagent.session.scaling import Scaling, has_elastic_calls, has_elastic_sessions
from rayagent.storage.folder import FolderStore
from rayagent.storage.store import Store

_CHECK_WITHIN = 60.0
_HAND_OVER_WITHIN = 120.0
_START_WITHIN = 600.0
"""An autoscaler may have to add the first node."""

_private_deployments: set[str] = set()


async def join(
    store: Store,
    registry: AgentRegistry,
    scaling: Scaling,
    fleet: FleetSettings,
    *,
    sweep: bool,
    code: str | None = None,
) -> Router:
    """`code` names the version, for processes that must agree on it when their pickles don't."""
    pickled, sources = pack(registry), code or source_digest()
    await starting.ensure_ray()
    folder_id = None
    if isinstance(store, FolderStore):
        await store.create(FOLDER_ID_KEY, random_token().encode())
        folder_id = await store.get(FOLDER_ID_KEY)
    definition = registry.credentials_digest() if code else sha256(pickled).hexdigest()
    identity = (
        starting.cluster_id(),
        own_digest(),
        sources,
        definition,
        pickle.dumps(store),
        folder_id,
        scaling,
        has_elastic_sessions(scaling),
        has_elastic_calls(scaling),
        astuple(fleet),
    )
    tools = (tool for agent in registry.agents.values() for tool in agent.tools)
    effects = {tool.effect for tool in tools if tool.runs_on == "worker"}
    deployment = Deployment(
        name=name_for(*identity),
        agents=tuple(registry.agents),
        reads="read" in effects,
        writes=bool(effects - {"read"}),
        store=store,
        scaling=scaling,
        fleet=fleet,
        folder_id=folder_id,
        paths=own_folders(),
        pickled_registry=pickled,
    )
    await _check_every_node(deployment)
    if starting.ray_is_private():
        _private_deployments.add(deployment.name)
    hosting = Router(RayCluster(deployment), random_token(), sweep, pack)
    try:
        await asyncio.wait_for(hosting.ready, _START_WITHIN)
    except BaseException as error:
        with suppress(TimeoutError):
            await asyncio.wait_for(hosting.close(), 2)
        if isinstance(error, TimeoutError):
            raise ConfigError(
                f"No session actor started within {_START_WITHIN:g} s. `ray status` shows what the "
                "cluster lacks; an actor needs 200 MB of the `memory` resource."
            ) from None
        raise
    return hosting


async def _check_every_node(deployment: Deployment) -> None:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if deployment.folder_id is None or len(nodes) == 1:
        return

    @ray.remote(num_cpus=0, max_retries=0)
    def check(node: str) -> ConfigError | None:
        try:
            return asyncio.run(deployment.check_store(node))
        except ConfigError as error:
            return error

    checks = (
        check.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(node["NodeManagerAddress"])
        for node in nodes
    )
    # A node that is slower than this is still checked, by each actor that starts on it.
    with suppress(TimeoutError):
        async with asyncio.timeout(_CHECK_WITHIN):
            for fault in await asyncio.gather(*checks, return_exceptions=True):
                if isinstance(fault, ConfigError):
                    raise fault


@atexit.register  # After Ray's own handler, so this one runs first.
def _hand_over_at_exit() -> None:
    """A private Ray ends with this process. Let its running writes finish first."""
    for name in _private_deployments if starting.ray_is_private() else ():
        with suppress(ValueError, RayError):
            ray.get(ray.get_actor(DIRECTORY, name).shut_down.remote(), timeout=_HAND_OVER_WITHIN)
