"""A runtime's end of a deployment on Ray. It talks straight to session actors that it knows."""

import asyncio
import atexit
import pickle
from contextlib import suppress
from hashlib import sha256
from typing import Any

import ray
from ray.exceptions import RayError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayagent.cluster import starting
from rayagent.cluster.deployment import (
    DIRECTORY,
    WITNESS,
    Deployment,
    name_for,
    own_folders,
    pack,
    source_digest,
)
from rayagent.cluster.directory import Directory
from rayagent.cluster.link import SILENCE, Link, LinkLost
from rayagent.cluster.lookup import MANY_LINKS, QUIET, RETRY_PAUSE, named_actor
from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command
from rayagent.errors import ConfigError, RayAgentError, Unavailable
from rayagent.models.credentials import Credentials
from rayagent.session.feed import Cursor, Page
from rayagent.session.hosting import NotHere
from rayagent.session.registry import AgentRegistry
from rayagent.session.scaling import Scaling
from rayagent.session.world import random_token
from rayagent.storage.folder import FolderStore
from rayagent.storage.store import Store

_ROUTES_KEPT = 20_000
_GIVE_UP_AFTER = 120.0
_CHECK_WITHIN = 60.0
_START_WITHIN = 600.0
"""An autoscaler may have to add the first node."""

_Directory: Any = ray.remote(**QUIET | MANY_LINKS, max_restarts=-1)(Directory)
_private_deployments: set[str] = set()


async def join(
    store: Store, registry: AgentRegistry, scaling: Scaling, *, sweep: bool, code: str | None = None
) -> "OnRay":
    """`code` names the version, for processes that must agree on it when their pickles don't."""
    pickled, sources = pack(registry), code or source_digest()
    await starting.ensure_ray()
    witness = None
    if isinstance(store, FolderStore):
        await store.create(WITNESS, random_token().encode())
        witness = await store.get(WITNESS)
    definition = registry.credentials_digest() if code else sha256(pickled).hexdigest()
    identity = (starting.cluster_id(), sources, definition, pickle.dumps(store), witness, scaling)
    deployment = Deployment(
        name=name_for(*identity),
        agents=tuple(registry.agents),
        writes=any(
            tool.effect != "read" and tool.runs_on == "worker"
            for agent in registry.agents.values()
            for tool in agent.tools
        ),
        store=store,
        scaling=scaling,
        witness=witness,
        paths=own_folders(),
        pickled_registry=pickled,
    )
    await _check_every_node(deployment)
    if starting.ray_is_private():
        _private_deployments.add(deployment.name)
    hosting = OnRay(deployment, sweep)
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


class OnRay:
    def __init__(self, deployment: Deployment, sweep: bool) -> None:
        self._deployment, self._id = deployment, random_token()
        self._directory = self._reach_directory()
        self._actors: dict[str, Link] = {}
        self._routes: dict[Address, str] = {}
        self._keys: dict[str, bytes] = {}
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._attending = asyncio.create_task(self._attend(sweep))

    async def obey(self, address: Address, command: Command) -> str:
        # Commands are safe to repeat, so one whose actor died is simply sent to the next.
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + _GIVE_UP_AFTER
        while loop.time() < give_up_at and ray.is_initialized() and not self._attending.done():
            try:
                name = self._routes.get(address) or await self._directory.call("place", address)
                return str(await self._ask(name, "obey", address, command))
            except NotHere:
                pass
            except LinkLost:
                await asyncio.sleep(0.02)
        raise Unavailable(
            "The runtime is closed, or its Ray cluster does not answer. The request may have been "
            "stored; send it again with the same request id."
        )

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None:
        page: Page | None = await self._if_awake("read", address, cursor, wait)
        return page

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None:
        turn: TurnState | None = await self._if_awake("turn", address, turn_id, wait)
        return turn

    async def status(self, address: Address) -> SessionStatus | None:
        status: SessionStatus | None = await self._if_awake("status", address)
        return status

    async def until_awake(self, address: Address, timeout: float) -> None:
        try:
            await self._directory.call("find", address, timeout)
        except LinkLost:
            await asyncio.sleep(min(timeout, RETRY_PAUSE))

    async def share_key(self, key_id: str, key: Credentials) -> None:
        if key_id not in self._keys:
            self._keys[key_id] = pack(key)
            with suppress(LinkLost):  # The next directory is told them all.
                await self._directory.call("share_key", key_id, self._keys[key_id])

    async def close(self, hand_over: bool = False) -> None:
        self._attending.cancel()
        with suppress(LinkLost):
            await self._directory.call("leave", self._id, hand_over)

    async def _attend(self, sweep: bool) -> None:
        def on_ready(_: None) -> None:
            if not self.ready.done():
                self.ready.set_result(None)

        while ray.is_initialized():
            for key_id, key in self._keys.items():
                self._directory.tell("share_key", key_id, key)
            try:
                await self._directory.call("attend", self._id, sweep, emit=on_ready)
            except (LinkLost, RayAgentError) as error:
                if not self.ready.done() and (fault := _start_up_fault(error)):
                    return self.ready.set_exception(fault)
            await asyncio.sleep(RETRY_PAUSE)
            if ray.is_initialized():
                with suppress(ValueError, RayError):  # It may die between Ray's two look-ups.
                    self._directory = self._reach_directory()
        return None

    def _reach_directory(self) -> Link:
        deployment = self._deployment
        # Ray shares workers only among actors of one detached ancestor, so a directory that a
        # script starts never gets a worker that imported older code. Under Serve all versions
        # descend from its controller, and it takes an environment of their own to part them.
        inside_actor = ray.get_runtime_context().get_actor_id() is not None
        marked = {"env_vars": {"RAYAGENT_DEPLOYMENT": deployment.name}} if inside_actor else None
        options = named_actor(_Directory, deployment.name, DIRECTORY, runtime_env=marked)
        return Link(options.remote(deployment), SILENCE)

    async def _if_awake(self, method: str, address: Address, *arguments: Any) -> Any:
        for _ in range(2):  # The route we knew may be out of date.
            with suppress(NotHere, LinkLost):
                name = self._routes.get(address) or await self._directory.call("find", address, 0)
                return name and await self._ask(name, method, address, *arguments)
        return None

    async def _ask(self, name: str, method: str, address: Address, *arguments: Any) -> Any:
        if address not in self._routes and len(self._routes) >= _ROUTES_KEPT:
            self._routes.clear()
            self._actors.clear()
        self._routes[address] = name
        try:
            return await self._link_to(name).call(method, address, *arguments)
        except (NotHere, LinkLost) as error:
            self._routes.pop(address, None)
            if isinstance(error, LinkLost):
                self._actors.pop(name, None)
            raise

    def _link_to(self, name: str) -> Link:
        if name not in self._actors:
            try:
                self._actors[name] = Link(ray.get_actor(name, self._deployment.name))
            except ValueError:
                raise LinkLost("the actor is gone") from None
        return self._actors[name]


def _start_up_fault(error: Exception) -> RayAgentError | None:
    if isinstance(error, RayAgentError):
        return error
    cause = error.__cause__
    if isinstance(cause, RuntimeEnvSetupError) or getattr(cause, "actor_init_failed", False):
        reason = str(error).strip().splitlines()[-1]
        return ConfigError(
            f"rayagent cannot start on this Ray cluster: {reason}. Install the same version of it "
            "on every node."
        )
    return None


async def _check_every_node(deployment: Deployment) -> None:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if deployment.witness is None or len(nodes) == 1:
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
            ray.get(ray.get_actor(DIRECTORY, name).shut_down.remote(), timeout=_GIVE_UP_AFTER)
