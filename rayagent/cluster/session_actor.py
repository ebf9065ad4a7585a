"""The actor in which sessions are awake: one at a time, unless `sessions_per_actor` says more."""

import asyncio
import gc
import os
import pickle
from collections.abc import Callable

import ray

from rayagent.cluster.deployment import Deployment, pack
from rayagent.cluster.keepers import Keepers
from rayagent.cluster.lookup import DirectoryLink
from rayagent.cluster.metrics import Metered
from rayagent.cluster.post import post
from rayagent.cluster.runners import RayRunner
from rayagent.cluster.slots import Slots
from rayagent.cluster.switchboard import Switchboard
from rayagent.core.api.schemas import ActorInfo, SessionStatus, TurnState
from rayagent.core.commands import Address, Command
from rayagent.core.replies import Capacity, Reply
from rayagent.models.credentials import Credentials
from rayagent.models.model import Model, credentials_of, with_credentials
from rayagent.session.calls import Ending, ask_model, run_timed
from rayagent.session.catalog import Catalog
from rayagent.session.feed import Cursor, Page
from rayagent.session.host import Host, News
from rayagent.session.work import Emit, ModelWork, ToolWork, unpickled
from rayagent.session.world import Crew, World
from rayagent.storage import codec
from rayagent.storage.markers import Marker

Report = tuple[News, list[Address]]


class RayCalls:
    def __init__(self, deployment: Deployment, name: str) -> None:
        calls_per_worker = deployment.scaling.calls_per_worker
        self.directory = DirectoryLink(deployment.name)
        self.runner = RayRunner(deployment.name, name, self.directory, calls_per_worker)
        self.keeper = Keepers(deployment.name, calls_per_worker)
        self._catalog = Catalog()

    async def ask(self, work: ModelWork, emit: Emit) -> Reply:
        if (given := credentials_of(work.model)).has_code:
            # Work travels by plain pickle, which cannot carry a function from a script.
            work = ModelWork(with_credentials(work.model, Credentials()), work.prompt, pack(given))
        if (limit := work.model.max_concurrency) is None:
            return await ask_model(self.runner, work, emit)
        async with self.directory.slot(Slots(work.model.identity, limit)):
            return await ask_model(self.runner, work, emit)

    async def run(self, work: ToolWork, emit: Emit) -> Ending:
        return await run_timed(self.runner, work, emit)

    async def capacity(self, model: Model) -> Capacity:
        if (given := credentials_of(model)).has_code:  # The directory runs none of the user's.
            return await self._catalog.capacity(with_credentials(model, unpickled(pack(given))))
        listed: Capacity = await self.directory.call("capacity", model)
        return listed

    async def key(self, key_id: str) -> Credentials | None:
        pickled: bytes | None = await self.directory.call("key", key_id)
        return pickle.loads(pickled) if pickled else None


class SessionActor(Switchboard):
    _host: Host
    _world: World

    def __init__(self, deployment: Deployment, name: str) -> None:
        super().__init__()
        self._deployment = deployment
        self._calls = RayCalls(deployment, name)
        self._info = ActorInfo(
            id=name, node=ray.get_runtime_context().get_node_id(), pid=os.getpid()
        )
        self._starting: asyncio.Task[None] | None = None
        self._listener: Callable[[Report], None] = lambda _: None

    async def watch(self, emit: Callable[[Report], None]) -> None:
        """For the directory: who is here, then every change. The first report means ready."""
        self._starting = self._starting or asyncio.create_task(self._start())
        await asyncio.shield(self._starting)
        self._listener = emit
        emit(("here", self._host.watch_anew()))
        await asyncio.Event().wait()

    async def hear(self, number: int, signals: bytes) -> None:
        self._calls.runner.hear(number, signals)

    async def admit(self, address: Address) -> None:
        self._host.admit(address)

    async def evict(self, address: Address) -> bool:
        return self._host.evict(address)

    async def is_busy(self) -> bool:
        return self._host.busy

    async def drain(self) -> None:
        await self._host.drain(self._deployment.scaling.drain_timeout)

    async def wake(self, address: Address, markers: list[Marker]) -> None:
        await self._host.wake(address, markers)

    async def obey(self, address: Address, command: Command) -> str:
        return await self._host.obey(address, command)

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None:
        return await self._host.read(address, cursor, wait)

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None:
        return await self._host.turn(address, turn_id, wait)

    async def status(self, address: Address) -> SessionStatus:
        return (await self._host.status(address)).model_copy(update={"actor": self._info})

    async def _post(self, address: Address, command: Command) -> None:
        await post(self._world, self._calls.directory, address, command)

    async def _start(self) -> None:
        """Pay now for all that the first session would otherwise wait for."""
        deployment, calls = self._deployment, self._calls
        # Ray may have made this actor out of the one worker that stood ready for calls.
        helpers = [calls.runner.warm_up(), *([calls.keeper.warm_up()] if deployment.writes else [])]
        starting_helpers = asyncio.gather(*helpers)
        await asyncio.sleep(0)
        crew = Crew(deployment.load_registry(), calls)
        codec.warm_up()
        await deployment.check_store(ray.util.get_node_ip_address())
        self._world = World(
            deployment.store, deployment.name, crew, observer=Metered(), post=self._post
        )
        self._host = Host(
            self._world,
            deployment.scaling.idle_timeout,
            lambda address, news: self._listener((news, [address])),
        )
        await starting_helpers
        gc.freeze()  # What is loaded by now stays, and need not be walked at each collection.
