"""The process in which sessions are awake: one if there are actors enough, and else many."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from rayagent.core.api.schemas import ActorInfo, SessionStatus, TurnState
from rayagent.core.commands import Address, Command
from rayagent.errors import Unavailable
from rayagent.index.pending import Receipt, Updates
from rayagent.placement.interfaces import Cluster, DirectoryCalls, DirectoryClient, Load
from rayagent.placement.keys import ActorKeys
from rayagent.rpc import Client, Disconnected, Refusal
from rayagent.session.dependencies import Dependencies
from rayagent.session.feed import Cursor, Page
from rayagent.session.host import Host, Presence
from rayagent.session.interfaces import NotHere
from rayagent.session.scaling import Scaling, places_per_actor
from rayagent.session.store_only import store_for
from rayagent.storage.markers import Marker

Report = tuple[Literal["all", "here", "idle", "busy", "gone"], tuple[Address, ...], str]
"""The fields of the policy's `Reported`, after the actor's name."""


class Closing(Refusal):
    """This actor has been drained, so it admits nobody."""


class SessionActor:
    """`prepare` does all that the first session would otherwise wait for."""

    _host: Host
    _deps: Dependencies

    def __init__(
        self,
        cluster: Cluster,
        directory: DirectoryClient,
        scaling: Scaling,
        info: ActorInfo,
        prepare: Callable[[ActorKeys], Awaitable[Dependencies]],
    ) -> None:
        self._cluster, self._directory, self._scaling = cluster, directory, scaling
        self._info, self._prepare = info, prepare
        self._starting: asyncio.Task[None] | None = None
        self._drained = False
        self.keys = ActorKeys(directory)
        self._listeners: list[Callable[[Report], None]] = []
        """All who ask are told, since a dead directory's call can arrive after its successor's."""

    # For the directory

    async def watch(self, emit: Callable[[Report], None]) -> None:
        """Report who is here, and then every change."""
        self._starting = self._starting or asyncio.create_task(self._start())
        await asyncio.shield(self._starting)
        if self._drained:
            await self.drain()
            raise Closing
        emit(("all", tuple(self._host.report_anew()), self._info.node))
        self.keys.restore()
        self._listeners.append(emit)
        try:
            await asyncio.Event().wait()
        finally:
            self._listeners.remove(emit)

    async def admit(self, address: Address) -> None:
        if self._drained:
            raise Closing
        # A session that had just gone can be admitted again by a request that was on its way. The
        # directory may by then have given its place to another, and must take that back.
        is_full = len(self._host.sessions) >= places_per_actor(self._scaling)
        if is_full and not self._host.has(address):
            self._report(address, "gone")
            raise NotHere
        self._host.admit(address)

    async def evict(self, address: Address) -> bool:
        return self._host.evict(address)

    async def wake(self, address: Address, markers: list[Marker]) -> None:
        await self._host.wake(address, markers)

    async def is_busy(self) -> bool:
        return self._host.busy

    async def unstored(self, tenant: str | None) -> Updates:
        return self._deps.updates.peek(tenant)

    async def stored(self, receipt: Receipt) -> None:
        self._deps.updates.remove(receipt)

    async def node_load(self) -> Load:
        return await self._cluster.node_load()

    async def drain(self) -> None:
        self._drained = True
        await self._host.drain(self._scaling.drain_timeout)
        if self._deps.executor:
            await self._deps.executor.registry.lifespans.close()

    # For clients, and for other sessions

    async def submit(self, address: Address, command: Command) -> str:
        return await self._host.submit(address, command)

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None:
        return await self._host.read(address, cursor, wait)

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None:
        return await self._host.turn(address, turn_id, wait)

    async def status(self, address: Address) -> SessionStatus:
        status = await self._host.status(address)
        info = self._info.model_copy(update={"sessions": max(1, len(self._host.sessions))})
        return status.model_copy(update={"actor": info})

    async def _start(self) -> None:
        self._deps = replace(await self._prepare(self.keys), post=self._post)
        self._host = Host(self._deps, self._scaling.idle_timeout, self._report)

    def _report(self, address: Address, status: Presence) -> None:
        if status == "gone":
            self.keys.table.pop(address, None)
        for emit in self._listeners:
            emit((status, (address,), self._info.node))

    async def _post(self, address: Address, command: Command) -> None:
        """From one of our sessions to another, which may be asleep or in another actor."""
        name = await self._directory.call(DirectoryCalls.place_at_once, address)
        if name is None:
            await store_for(self._deps, address, command)
            await self._directory.call(DirectoryCalls.wake_later, address)
            return
        with suppress(NotHere, Disconnected):
            actor = Client[SessionActor](self._cluster.find(name))
            await actor.call(SessionActor.submit, address, command)
            return
        raise Unavailable(f"The {address} is between actors.")
