"""One actor a deployment: it places sessions, holds the lease, sweeps, and counts shared slots.

It remembers nothing that its session actors or the store cannot tell it again.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import ray

from rayagent.cluster.deployment import DIRECTORY, Deployment
from rayagent.cluster.link import LinkLost
from rayagent.cluster.lookup import actor_names
from rayagent.cluster.pool import Pool
from rayagent.cluster.slots import SlotBook, Slots
from rayagent.cluster.switchboard import Switchboard
from rayagent.core.commands import Address
from rayagent.core.replies import Capacity
from rayagent.errors import RayAgentError, Unavailable
from rayagent.models.model import Model
from rayagent.session.catalog import Catalog
from rayagent.session.hosting import NotHere
from rayagent.session.sweep import SWEEP_INTERVAL, Lease, Sweeper
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.markers import Marker, address_of, due_markers
from rayagent.storage.retrying import persist

logger = logging.getLogger(__name__)

_TICK = 0.25
_LINGER = 5.0
"""With no client and no work for this long, the deployment leaves the cluster."""


class Directory(Switchboard):
    def __init__(self, deployment: Deployment) -> None:
        super().__init__()
        self._deployment = deployment
        self._pool = Pool(deployment, orphaned=lambda each: self._pool.spawn(self._rescue(each)))
        self._lease = Lease(deployment.store, deployment.name, time.time, os.getpid())
        self._catalog = Catalog()
        self._keys: dict[str, bytes] = {}
        self._slots = SlotBook(deployment.name)
        self._draining = self._hand_over = False
        self._clients: dict[str, bool] = {}
        """Whether each wants a sweep."""
        self._rebuilt = asyncio.Event()
        # Started here, and not by a call, so that a restarted directory resumes with no client.
        self._running = asyncio.create_task(self._run())

    async def deployment(self) -> Deployment:
        return self._deployment

    async def attend(self, client: str, sweep: bool, emit: Callable[[None], None]) -> None:
        """Keep the deployment up for as long as this call is. The signal means ready."""
        self._clients[client], self._hand_over = sweep, False
        try:
            await self._rebuilt.wait()
            if not self._pool.closed:
                await self._pool.until_usable()
                emit(None)
            await asyncio.Event().wait()
        finally:
            self._clients.pop(client, None)

    async def leave(self, client: str, hand_over: bool) -> None:
        self._clients.pop(client, None)
        # Remembered, because a client that died is still counted for a while.
        self._hand_over = hand_over
        if hand_over and not self._clients:
            await self.shut_down()

    async def shut_down(self) -> None:
        """Hand every session over. The actors go a moment later."""
        self._draining = True  # Sessions give up their places before their last writes.
        await self._pool.drain()
        self._draining = False
        with suppress(RayAgentError):
            await self._lease.give_up()
        asyncio.get_running_loop().call_later(0.05, _kill_actors, self._deployment.name)

    async def place(self, address: Address) -> str:
        await self._rebuilt.wait()
        member = await self._pool.place(address)
        self._lease.want()
        return member.name

    async def place_at_once(self, address: Address) -> str | None:
        await self._rebuilt.wait()
        member = await self._pool.place_at_once(address)
        return member.name if member else None

    async def summon(self, address: Address) -> None:
        """Wake the session once there is a place, if it has work."""
        self._pool.spawn(self._rescue(address))

    async def find(self, address: Address, timeout: float) -> str | None:
        """The actor in which the session is awake, waiting a while for there to be one."""
        await self._rebuilt.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while address not in self._pool.bound:
                    await self._pool.changed.wait()
        member = self._pool.bound.get(address)
        return member.name if member else None

    async def hold(self, slots: Slots, after: int, emit: Callable[[int], None]) -> None:
        """Signal a free slot, and keep it until the call is cancelled."""
        async with self._slots.hold(slots, after) as index:
            emit(index)
            await asyncio.Event().wait()

    async def make_room(self, needed: dict[str, float], asker: str) -> None:
        self._slots.make_room(needed, asker)

    async def capacity(self, model: Model) -> Capacity:
        return await self._catalog.capacity(model)

    async def share_key(self, key_id: str, key: bytes) -> None:
        self._keys[key_id] = key

    async def key(self, key_id: str) -> bytes | None:
        return self._keys.get(key_id)

    async def _run(self) -> None:
        deployment, pool = self._deployment, self._pool
        await pool.rebuild()
        self._rebuilt.set()
        sweeper = Sweeper(
            deployment.store,
            deployment.name,
            deployment.agents,
            time.time,
            pool.bound.keys,
            self._wake,
        )
        pool.spawn(self._lease.hold(lambda: bool(pool.bound) or self._draining))
        pool.spawn(sweeper.run(lambda: any(self._clients.values()) and not pool.closed))
        pool.spawn(self._rescue_the_unseen())
        wanted_at = time.monotonic()
        while not pool.closed:
            await asyncio.sleep(_TICK)
            pool.balance()
            if self._clients or (not self._hand_over and await pool.is_busy()):
                wanted_at = time.monotonic()
            elif time.monotonic() - wanted_at > _LINGER and not self._clients:
                await self.shut_down()

    async def _wake(self, address: Address, markers: list[Marker]) -> None:
        member = await self._pool.place(address)
        self._lease.want()
        with suppress(LinkLost, NotHere):
            await member.link.call("wake", address, markers)

    async def _rescue_the_unseen(self) -> None:
        """Our own sessions whose actors died together with an earlier directory."""
        store = self._deployment.store
        for marker in await persist(lambda: due_markers(store, now=0)):
            if marker.runtime == self._deployment.name:
                address = await persist(partial(address_of, store, marker))
                if address and address not in self._pool.bound:
                    self._pool.spawn(self._rescue(address))

    async def _rescue(self, address: Address) -> None:
        """Wake a session that has work and no actor. A sweep may be late, or never come."""
        journal = Journal(self._deployment.store, session_prefix(address))
        while not self._pool.closed:
            try:
                if (await journal.load()).state.busy:
                    return await self._wake(address, [])
                return self._pool.acquit(address)
            except RayAgentError as error:
                if not isinstance(error, Unavailable) or error.code == "owned_elsewhere":
                    return logger.warning("The %s is not resumed: %s", address, error)
                await asyncio.sleep(SWEEP_INTERVAL)
        return None


def _kill_actors(deployment: str) -> None:
    # The directory goes last: until then, no successor can start actors that this would kill.
    for name in sorted(actor_names(deployment), key=lambda name: name == DIRECTORY):
        with suppress(ValueError):
            ray.kill(ray.get_actor(name, deployment))
