"""Starting, finding and killing Ray actors. Calls that may block are made in a thread."""

import asyncio
import gc
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayagent.cluster import ray_internals
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.load import NodeLoad
from rayagent.cluster.transport import RayTransport, node_is_lost
from rayagent.errors import ConfigError
from rayagent.placement.interfaces import DIRECTORY, Load
from rayagent.placement.supervisors import supervisor_on

QUIET: dict[str, Any] = {"num_cpus": 0, "enable_task_events": False}
"""Our processes mostly wait, so they leave the CPUs to tools. The journal is their event log."""
MANY_CALLERS: dict[str, Any] = {"max_concurrency": 100_000}
"""Each caller keeps a call open, and by default Ray lets an actor have 1,000."""
_KILLED_WITHIN = 5.0
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_ACTOR_MEMORY, _SESSION_MEMORY = 200 << 20, 256 << 10
"""What the autoscaler is asked for: the actor, a worker for its calls, and each session."""


class _ToDirectory(RayTransport):
    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, RuntimeEnvSetupError) or getattr(error, "actor_init_failed", False):
            reason = str(error).strip().splitlines()[-1]
            return ConfigError(
                f"rayagent cannot start on this Ray cluster: {reason}. Install the same version "
                "of it on every node."
            )
        return error


class RayCluster:
    """A deployment's actors are detached, and live in a namespace that has its name.

    The classes that it starts are imported on use, since each of them makes one of these.
    """

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.node: str = ray.get_runtime_context().get_node_id()
        self._load = NodeLoad()

    @property
    def is_connected(self) -> bool:
        return bool(ray.is_initialized())

    def find(self, name: str, deployment: str = "") -> RayTransport:
        namespace = deployment or self.deployment.name
        return RayTransport(partial(ray.get_actor, name, namespace), by_name=True)

    def start_directory(self) -> RayTransport:
        from rayagent.cluster.directory import RayDirectory

        # Ray shares workers only among actors of one detached ancestor, so a directory that a
        # script starts never gets a worker that imported older code. Under Serve all versions
        # descend from its controller, and it takes an environment of their own to part them.
        inside_actor = ray.get_runtime_context().get_actor_id() is not None
        marked = {"env_vars": {"RAYAGENT_DEPLOYMENT": self.deployment.name}}
        start = self._starter(
            RayDirectory, DIRECTORY, runtime_env=marked if inside_actor else None, **near_here()
        )
        return _ToDirectory(start, by_name=True)

    def start_supervisor(self) -> RayTransport:
        from rayagent.cluster.supervisor import RaySupervisor

        here = NodeAffinitySchedulingStrategy(self.node, soft=False)
        start = self._starter(RaySupervisor, supervisor_on(self.node), scheduling_strategy=here)
        return RayTransport(start, by_name=True)

    def start_session_actor(self, name: str, avoid: tuple[str, ...]) -> RayTransport:
        from rayagent.cluster.session_actor import RaySessionActor

        memory = _ACTOR_MEMORY + _SESSION_MEMORY * self.deployment.scaling.sessions_per_actor
        selector = {"ray.io/node-id": f"!in({','.join(avoid)})"} if avoid else None
        start = self._starter(RaySessionActor, name, memory=memory, label_selector=selector)

        def start_unless_replaced() -> Any:
            if node_is_lost():  # The new directory would never learn of the actor, or end it.
                raise RayError("Ray has taken this node for dead.")
            return start()

        return RayTransport(start_unless_replaced)

    async def actor_names(self) -> list[str]:
        return await asyncio.to_thread(actor_names, self.deployment.name)

    async def free_resources(self) -> Mapping[str, float]:
        return await asyncio.to_thread(ray.available_resources)

    async def draining_nodes(self) -> frozenset[str]:
        return await asyncio.to_thread(ray_internals.draining_nodes)

    async def node_is_lost(self) -> bool:
        return await asyncio.to_thread(node_is_lost)

    async def node_load(self) -> Load:
        return await asyncio.to_thread(self._load.measure)

    async def move_directory(self) -> None:
        alive = {node["NodeID"] for node in await asyncio.to_thread(ray.nodes) if node["Alive"]}
        if alive - await self.draining_nodes():
            exit_now()

    async def remove(self, name: str) -> None:
        if actor := await find_actor(self.deployment.name, name):
            await asyncio.to_thread(ray.kill, actor)

    def _starter(self, kind: Any, name: str, **options: Any) -> Callable[[], Any]:
        deployment = self.deployment
        return lambda: named_actor(kind, deployment.name, name, **options).remote(deployment, name)


def near_here() -> dict[str, Any]:
    """Options for an actor that asks for no resources, which Ray would put on a random node.

    It would then keep that node from being removed, and miss the drain of the one it belongs to.
    """
    node = ray.get_runtime_context().get_node_id()
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


def collect_less_often() -> None:
    """For a process of ours that has loaded its code. That stays, and need not be walked again."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def exit_now() -> None:
    """End this actor, with nothing else running first. One that is set to restart does."""
    try:
        # Asked of Ray, which would log a plain exit as a crash. Blocking keeps other calls out.
        ray.kill(ray.get_runtime_context().current_actor, no_restart=False)
        time.sleep(_KILLED_WITHIN)
    finally:
        os._exit(0)


def named_actor(actor_class: Any, deployment: str, name: str, **options: Any) -> Any:
    """The class, set to give the deployment's actor of that name, started if there is none."""
    return actor_class.options(
        name=name, namespace=deployment, lifetime="detached", get_if_exists=True, **options
    )


async def find_actor(deployment: str, name: str) -> Any:
    """Its handle, or None."""
    with suppress(ValueError, RayError):
        return await asyncio.to_thread(ray.get_actor, name, deployment)
    return None


def actor_names(deployment: str) -> list[str]:
    everyone: list[Any] = ray.util.list_named_actors(all_namespaces=True)
    return [each["name"] for each in everyone if each["namespace"] == deployment]
