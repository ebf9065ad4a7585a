"""One actor a deployment: it places sessions, holds the lease, sweeps, and counts shared slots.

It also has the `Fleet`, which answers listings and counts quotas.

A restarted one learns what it needs from its session actors and the store. All that it forgets is
which tool replicas are idle, so those keep their resources until they retire by themselves.
"""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from rayagent.concurrency import Tasks
from rayagent.core.commands import Address, Command, WithSecrets
from rayagent.core.fair_queue import Lane
from rayagent.core.replies import Capacity
from rayagent.errors import RayAgentError, Unavailable
from rayagent.execution.catalog import Catalog
from rayagent.execution.pacing import Paces
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import FleetSettings
from rayagent.index.database import WaitingCount
from rayagent.models.model import Model
from rayagent.placement.fleet_hosts import PoolHosts
from rayagent.placement.interfaces import (
    DIRECTORY,
    REPLICA,
    RETRY_PAUSE,
    Cluster,
    DirectoryCalls,
    HostsWrites,
    KeyChange,
    KeyTable,
    Slots,
)
from rayagent.placement.keys import DirectoryKeys
from rayagent.placement.nodes import NodeWatch
from rayagent.placement.policy import events
from rayagent.placement.pool import Pool
from rayagent.placement.recovery import Recoveries
from rayagent.placement.session_actor import SessionActor
from rayagent.placement.slots import SlotBook
from rayagent.placement.supervisors import SUPERVISOR
from rayagent.rpc import Client, Disconnected
from rayagent.session.dependencies import Dependencies
from rayagent.session.interfaces import FleetMethod, NotHere
from rayagent.session.lease import Lease
from rayagent.session.scaling import Scaling
from rayagent.session.store_only import store_for
from rayagent.session.sweep import Sweeper
from rayagent.storage.markers import Marker

_TICK = 1.0
_LINGER_TICKS = 5
"""With no client and no work for this many, the deployment leaves the cluster."""
_ASK_SUPERVISOR_WITHIN = 5.0
_WORKERS_CLOSE_WITHIN = 15.0


@dataclass(eq=False, slots=True)
class _Client:
    """One open `keep_alive` call. After a broken connection a client has two for a while."""

    id: str
    sweep: bool


class Directory(DirectoryCalls):
    def __init__(
        self,
        cluster: Cluster,
        deps: Dependencies,
        agents: Collection[str],
        scaling: Scaling,
        pid: int | None,
        settings: FleetSettings,
    ) -> None:
        self._cluster = cluster
        self._deps = replace(deps, post=self._post)
        self._pool = Pool(cluster, scaling, deps.token(), lambda lost: self._recoveries.start(lost))
        self._recoveries: Recoveries = Recoveries(deps.store, deps.runtime, self._pool, self._wake)
        self._lease = Lease(deps.store, deps.runtime, deps.now, pid)
        hosts = PoolHosts(self._pool, deps, self._post)
        self._fleet = Fleet(deps.store, settings, agents, hosts, deps.now, deps.token)
        self._sweeper = Sweeper(
            deps.store,
            deps.runtime,
            agents,
            deps.now,
            lambda: self._pool.state.awake,
            self._wake,
            self._fleet.upkeep.note_leases,
        )
        self._paces = Paces()
        self._catalog = Catalog()
        self._keys = DirectoryKeys(deps.store)
        self._slots = SlotBook(cluster)
        self._draining = self._hand_over = False
        self._clients: list[_Client] = []
        self._rebuilt = asyncio.Event()
        self._drained = asyncio.Event()
        self._delays: list[asyncio.Event] = []
        self._tasks = Tasks()
        self._storing = WeakValueDictionary[Address, asyncio.Lock]()
        # Started here, and not by a call, so that a restarted directory resumes with no client.
        self._tasks.keep_running(self._start)

    async def keep_alive(
        self, client: str, sweep: bool, keys: KeyTable, emit: Callable[[KeyChange | None], None]
    ) -> None:
        self._clients.append(call := _Client(client, sweep))
        self._hand_over = False
        self._keys.restore(keys)
        try:
            with self._keys.copied_to(emit):
                await self._rebuilt.wait()
                if not self._pool.state.closed:
                    await self._pool.until_usable()
                    emit(None)
                await asyncio.Event().wait()
        finally:
            self._clients = [each for each in self._clients if each is not call]

    async def leave(self, client: str, hand_over: bool) -> None:
        self._clients = [each for each in self._clients if each.id != client]
        # Remembered, because a client that died is still counted for a while.
        self._hand_over = hand_over
        if hand_over and not self._clients:
            await self.shut_down()

    async def shut_down(self) -> None:
        """Hand every session over. The actors go a moment later."""
        await self._rebuilt.wait()  # An actor that we have not heard from would not be drained.
        self._draining = True  # Sessions give up their places before their last writes.
        try:
            await self._pool.drain()
            self._draining = False
            with suppress(RayAgentError):
                await self._lease.give_up()
            self._drained.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_WORKERS_CLOSE_WITHIN):
                    while self._delays:
                        await self._delays[0].wait()
        finally:  # A closed pool serves nobody, so it must not outlast a caller who gives up.
            self._tasks.keep_running(self._remove_actors)

    async def delay_shut_down(self, emit: Callable[[None], None]) -> None:
        self._delays.append(over := asyncio.Event())
        try:
            await self._drained.wait()
            emit(None)
            await asyncio.Event().wait()
        finally:
            self._delays.remove(over)
            over.set()

    async def place(self, address: Address, in_batch: bool = False) -> str:
        await self._rebuilt.wait()
        name = await self._pool.place(address, in_batch)
        self._lease.want()
        return name

    async def place_at_once(self, address: Address) -> str | None:
        await self._rebuilt.wait()
        return await self._pool.place_at_once(address)

    async def store_for(self, address: Address, command: Command) -> str:
        keys = command.keys if isinstance(command, WithSecrets) else {}
        self._keys.change((address, keys))
        try:
            # One at a time, or each would take the journal's next entry from the others.
            async with self._storing.setdefault(address, asyncio.Lock()):
                return await store_for(self._deps, address, command)
        finally:
            # Also after a failure, since the command may have been stored.
            self._keys.keep_if_used(address, keys)
            self._recoveries.start(address)

    async def wake_later(self, address: Address) -> None:
        self._recoveries.start(address)

    async def find(self, address: Address, timeout: float) -> str | None:
        await self._rebuilt.wait()
        bound = self._pool.state.bound
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while address not in bound:
                    await self._pool.changed.wait()
        return bound[address].name if address in bound else None

    async def hold(
        self, slots: Slots, after: int, held: int | None, lane: Lane, emit: Callable[[int], None]
    ) -> None:
        async with self._slots.hold(slots, after, held, lane) as index:
            emit(index)
            await asyncio.Event().wait()

    async def make_room(self, needed: dict[str, float], asker: str) -> None:
        await self._slots.make_room(needed, asker)

    async def wait_for_pace(self, model: str, lane: Lane) -> int:
        return await self._paces.wait_for_pace(model, lane)

    async def slow_down(self, model: str, seen: int | None) -> None:
        await self._paces.slow_down(model, seen)

    async def fleet(self, method: FleetMethod[..., Any], arguments: tuple[Any, ...]) -> Any:
        await self._rebuilt.wait()
        return await method(self._fleet, *arguments)

    @property
    def waiting(self) -> list[WaitingCount]:
        return self._fleet.upkeep.waiting

    async def capacity(self, model: Model) -> Capacity:
        return await self._catalog.capacity(model)

    async def change_keys(self, change: KeyChange) -> None:
        self._keys.change(change)

    async def restore_keys(self, keys: KeyTable) -> None:
        self._keys.restore(keys)

    async def key(self, address: Address, key_id: str) -> bytes | None:
        return await self._keys.get(address, key_id)

    async def _start(self) -> None:
        await self._pool.rebuild()
        self._rebuilt.set()
        pool, run = self._pool.state, self._tasks.keep_running
        run(partial(self._lease.hold, lambda: bool(pool.bound or pool.awake) or self._draining))
        run(partial(self._sweeper.run, self._is_sweeping))
        run(self._tick)
        run(NodeWatch(self._cluster, self._pool, self._recoveries).run)
        run(self._keys.audit_for_ever)
        run(self._shut_down_when_unused)
        self._recoveries.look_for_the_unseen()
        self._fleet.start(self._is_sweeping)

    def _is_sweeping(self) -> bool:
        return any(each.sweep for each in self._clients) and not self._pool.state.closed

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._pool.handle(events.Tick())

    async def _shut_down_when_unused(self) -> None:
        """It counts ticks and not seconds, so that clients can call again after we have stalled."""
        unused_for = 0
        while not self._pool.state.closed:
            await asyncio.sleep(_TICK)
            unused_for = 0 if await self._is_in_use() else unused_for + 1
            if unused_for >= _LINGER_TICKS:
                await self.shut_down()

    async def _is_in_use(self) -> bool:
        # A session that is being recovered is in no actor, though its write may be running.
        has_work = not (self._clients or self._hand_over) and (
            await self._pool.is_busy() or self._recoveries.are_under_way
        )
        return has_work or bool(self._clients)

    async def _remove_actors(self) -> None:
        await asyncio.sleep(0.05)  # For the answer to whoever asked.
        # The directory goes last: until then, no successor can start actors that this would kill.
        for name in sorted(await self._cluster.actor_names(), key=lambda name: name == DIRECTORY):
            # Cut off, we heard from no client. The names now belong to a successor that has them.
            if await self._cluster.node_is_lost():
                return
            if not (name.startswith((SUPERVISOR, REPLICA)) and await self._agrees_to_retire(name)):
                await self._cluster.remove(name)

    async def _agrees_to_retire(self, name: str) -> bool:
        """A supervisor or a replica may have a write that outlasted its session's actor."""
        client = Client[HostsWrites](self._cluster.find(name))
        with suppress(Disconnected, TimeoutError):
            async with asyncio.timeout(_ASK_SUPERVISOR_WITHIN):
                await client.call(HostsWrites.retire_when_done)
                return True
        return False

    async def _wake(self, address: Address, markers: list[Marker]) -> None:
        while True:
            with suppress(Disconnected, NotHere):
                name = await self.place(address)
                return await self._pool.client(name).call(SessionActor.wake, address, markers)
            if markers:
                return None  # The next sweep finds them again.
            await asyncio.sleep(RETRY_PAUSE)

    async def _post(self, address: Address, command: Command) -> None:
        """A session that is deleted without a place deletes its sub-agents from here."""
        if (actor := self._pool.state.bound.get(address)) is None:
            await self.store_for(address, command)
            return
        with suppress(NotHere, Disconnected):
            await self._pool.client(actor.name).call(SessionActor.submit, address, command)
            return
        raise Unavailable(f"The {address} is between actors.")
