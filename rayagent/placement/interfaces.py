"""What placement needs of a cluster, and what others may ask of the directory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from rayagent.concurrency import Tasks
from rayagent.core.commands import Address, Command
from rayagent.core.fair_queue import NOBODYS, Lane
from rayagent.core.replies import Capacity
from rayagent.execution.pacing import PaceCalls
from rayagent.models.model import Model
from rayagent.rpc import Client, Disconnected, Transport
from rayagent.session.interfaces import FleetMethod

P = ParamSpec("P")
R = TypeVar("R")

DIRECTORY = "directory"
"""The name of its actor."""
RETRY_PAUSE = 0.1

KeyTable = dict[Address, dict[str, bytes]]
"""For each session, its turns' pickled credentials by key id."""
KeyChange = tuple[Address, Mapping[str, bytes | None]]
"""None releases the key."""


REPLICA = "replica-"
"""Begins the name of each actor that is a tool's replica."""


class Load(NamedTuple):
    cpu: float
    """The share of a node's CPUs that Ray's processes use."""
    headroom: int
    """How many more actors it has spare CPU and memory for."""


class Cluster(Protocol):
    """The actors of one deployment. Ray supplies one, and the simulation another.

    A transport finds or starts its actor with its first message, so making one never blocks.
    """

    @property
    def is_connected(self) -> bool:
        """False once this process has left the cluster."""

    @property
    def node(self) -> str:
        """The one that this process is on."""

    def find(self, name: str, deployment: str = "") -> Transport:
        """To whichever actor has the name, in this deployment unless another is given."""

    def start_directory(self) -> Transport:
        """To the directory, which is started whenever there is none."""

    def start_supervisor(self) -> Transport:
        """To the supervisor of this node, which is started whenever there is none."""

    def start_session_actor(self, name: str, avoid: tuple[str, ...]) -> Transport:
        """To a new actor, on none of those nodes. Once that has died, it stays dead."""

    async def actor_names(self) -> list[str]: ...

    async def free_resources(self) -> Mapping[str, float]: ...

    async def draining_nodes(self) -> frozenset[str]: ...

    async def node_is_lost(self) -> bool:
        """Whether the cluster has taken this node for dead, and replaced its actors.

        After a partition such a node's processes run on for a while, and can reach the others
        again. Their transports then start no session actor and kill nobody.
        """

    async def node_load(self) -> Load:
        """Of this node, over the last few seconds."""

    async def move_directory(self) -> None:
        """Restart it, if there is a node for it that is not being drained."""

    async def remove(self, name: str) -> None:
        """Kill the actor for good, if there is one."""


class HostsWrites(Protocol):
    """A supervisor or a replica, whose writes can outlast the deployment that started them."""

    async def retire_when_done(self) -> None: ...


@dataclass(frozen=True)
class Slots:
    """Numbered slots that all sessions share: a model's concurrent calls, or a tool's replicas."""

    name: str
    count: int
    resources: tuple[str, ...] = ()
    """The kinds of resource that the actor behind each slot holds, if there is one."""

    def actor(self, index: int) -> str:
        return f"{self.name}-{index}"


class DirectoryCalls(PaceCalls, Protocol):
    """Each is safe to make again."""

    async def keep_alive(
        self, client: str, sweep: bool, keys: KeyTable, emit: Callable[[KeyChange | None], None]
    ) -> None:
        """Keep the deployment up for as long as this call is open. The signal None means ready."""

    async def leave(self, client: str, hand_over: bool) -> None: ...

    async def delay_shut_down(self, emit: Callable[[None], None]) -> None:
        """Signal when the deployment is ending. That waits a while for this to be cancelled."""

    async def place(self, address: Address, in_batch: bool = False) -> str:
        """The actor that keeps a place for the session. Waits for one, up to `max_wait`.

        Raises `NotHere` if that actor is lost just then.
        """

    async def place_at_once(self, address: Address) -> str | None:
        """Never waits for capacity: a parent and its sub-agent would deadlock on a full pool."""

    async def store_for(self, address: Address, command: Command) -> str:
        """Store the command without a place, and wake the session once there is one."""

    async def wake_later(self, address: Address) -> None:
        """Wake the session once there is a place, if it has work."""

    async def find(self, address: Address, timeout: float) -> str | None:
        """The actor in which the session is awake, waiting a while for there to be one."""

    async def hold(
        self, slots: Slots, after: int, held: int | None, lane: Lane, emit: Callable[[int], None]
    ) -> None:
        """Signal a free slot, or the one `held` before, and keep it until the call is cancelled."""

    async def make_room(self, needed: dict[str, float], asker: str) -> None:
        """End an idle replica of another tool, if it holds what the asker cannot get."""

    async def fleet(self, method: FleetMethod[..., Any], arguments: tuple[Any, ...]) -> Any: ...

    async def capacity(self, model: Model) -> Capacity: ...

    async def change_keys(self, change: KeyChange) -> None: ...

    async def restore_keys(self, keys: KeyTable) -> None: ...

    async def key(self, address: Address, key_id: str) -> bytes | None: ...


class DirectoryClient(PaceCalls):
    """For the deployment's own actors. It waits out a restart of the directory."""

    def __init__(self, cluster: Cluster) -> None:
        self._client = Client[DirectoryCalls](cluster.find(DIRECTORY))

    async def call(
        self,
        method: Callable[Concatenate[DirectoryCalls, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        while True:
            with suppress(Disconnected):
                return await self._client.call(method, *args, **kwargs)
            await asyncio.sleep(RETRY_PAUSE)

    async def wait_for_pace(self, model: str, lane: Lane) -> int:
        return await self.call(DirectoryCalls.wait_for_pace, model, lane)

    async def slow_down(self, model: str, seen: int | None) -> None:
        self._client.tell(DirectoryCalls.slow_down, model, seen)

    @asynccontextmanager
    async def slot(self, slots: Slots, after: int = -1, lane: Lane = NOBODYS) -> AsyncIterator[int]:
        granted: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        holding = Tasks()

        def hear(index: int) -> None:
            if not granted.done():
                granted.set_result(index)

        async def hold() -> None:
            while True:
                held = granted.result() if granted.done() else None
                with suppress(Disconnected):
                    await self._client.call(
                        DirectoryCalls.hold, slots, after, held, lane, emit=hear
                    )
                await asyncio.sleep(RETRY_PAUSE)

        holding.keep_running(hold)
        try:
            yield await asyncio.shield(granted)
        finally:
            holding.cancel()
