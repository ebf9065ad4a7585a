"""The Serve deployment. A replica holds nothing but connections, so any of them can answer."""

import asyncio
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Self

from fastapi import FastAPI
from ray import serve

from rayagent.agent import Agent
from rayagent.cluster import ray_internals
from rayagent.cluster.actors import collect_less_often
from rayagent.cluster.client import join
from rayagent.cluster.deployment import own_folders, pack, source_digest
from rayagent.errors import ConfigError
from rayagent.fleet.settings import FleetOptions
from rayagent.serve.access import KEY_VARIABLE, Access, configured_key
from rayagent.serve.api import create_api
from rayagent.serve.closing import Closing
from rayagent.serve.preflight import preflight
from rayagent.session.scaling import Scaling
from rayagent.session.service import audit
from rayagent.session.service.commands import Service
from rayagent.storage.opening import open_store

_OPEN_REQUESTS = 10_000
_QUEUED_REQUESTS = 5_000
_SHUTDOWN_POLL = 0.1
_SHUTDOWN_MARGIN = 20.0


@dataclass(frozen=True)
class DeploymentConfig:
    """What Serve stores in order to start replicas. It takes no secret from the environment."""

    store: str
    scaling: Scaling
    code: str
    """Computed once, because pickles differ between processes and replicas must agree on it."""
    needs_key: bool
    paths: tuple[str, ...]
    pickled_agents: bytes = field(repr=False)
    pickled_access: bytes = field(repr=False)
    pickled_fleet: bytes = field(repr=False)

    @classmethod
    def of(
        cls,
        agents: Iterable[Agent],
        access: Access,
        store: str,
        scaling: Scaling,
        fleet: FleetOptions,
    ) -> Self:
        pickled = pack(tuple(agents))
        return cls(
            store=store,
            scaling=scaling,
            code=sha256(pickled + source_digest().encode()).hexdigest(),
            needs_key=bool(configured_key()),
            paths=own_folders(),
            pickled_agents=pickled,
            pickled_access=pack(access),
            pickled_fleet=pack(fleet),
        )


class Replica:
    async def __init__(self, config: DeploymentConfig) -> None:  # type: ignore[misc]
        if config.needs_key and not configured_key():
            raise ConfigError(
                f"{KEY_VARIABLE} was set where the application was deployed, but not on the node "
                "that runs its replica. Set it before `ray start` on every node."
            )
        # Ray puts first the folder of whatever started Serve, which may hold an older release.
        sys.path[:] = dict.fromkeys([*config.paths, *sys.path])
        agents = pickle.loads(config.pickled_agents)
        self._access: Access = pickle.loads(config.pickled_access)
        store, scaling = open_store(config.store), config.scaling
        options: FleetOptions = pickle.loads(config.pickled_fleet)
        registry, fleet = await preflight(agents, store, options)
        hosting = await join(store, registry, scaling, fleet, sweep=True, code=config.code)
        self._service = Service(store, hosting, registry, scaling.max_wait, options.quotas)
        self._closing = Closing()
        audit.turn_on()
        collect_less_often()
        self._watching = asyncio.create_task(self._close_when_told())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_api(self._service, self._access, self._closing)

    async def __del__(self) -> None:
        if hasattr(self, "_service"):  # Serve also calls this when the constructor failed.
            await self._service.hosting.close(hand_over=True)

    async def _close_when_told(self) -> None:
        # Serve runs the destructor only once no request is open, and kills the replica if that
        # takes too long. It has no public way to say that it is waiting.
        while not ray_internals.replica_is_shutting_down():
            await asyncio.sleep(_SHUTDOWN_POLL)
        self._closing.begin()


def deployment(config: DeploymentConfig, replicas: int) -> serve.Application:
    configured = serve.deployment(
        serve.ingress()(Replica),
        name="rayagent",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=_OPEN_REQUESTS,
        max_queued_requests=_QUEUED_REQUESTS,
        backpressure_config={"retry_after_s": 1},
        # New replicas start before old ones stop, so a redeploy that fails takes nothing down.
        max_surge_percent=100,
        max_constructor_retry_count=3,
        graceful_shutdown_wait_loop_s=_SHUTDOWN_POLL,
        graceful_shutdown_timeout_s=config.scaling.drain_timeout + _SHUTDOWN_MARGIN,
    )
    application: serve.Application = configured.bind(config)
    return application
