"""Sessions hosted in the caller's own process."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from rayagent.concurrency import Tasks
from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command
from rayagent.errors import RayAgentError
from rayagent.models.credentials import Credentials
from rayagent.session.bell import Bell
from rayagent.session.feed import Cursor, Page
from rayagent.session.host import Host
from rayagent.session.hosting import NotHere
from rayagent.session.scaling import Scaling
from rayagent.session.sweep import Lease, Sweeper
from rayagent.session.world import World, random_token
from rayagent.storage.markers import Marker
from rayagent.storage.store import Store

T = TypeVar("T")


class InProcess:
    """One host, with its lease and its sweep."""

    def __init__(self, world: World, scaling: Scaling, *, sweep: bool, pid: int | None) -> None:
        self._scaling = scaling
        self._host = Host(replace(world, post=self.post), scaling.idle_timeout, lambda *_: None)
        self._admitted = Bell()
        self._lease = Lease(world.store, world.runtime, world.now, pid)
        self._tasks = Tasks()
        if world.crew:
            self._tasks.keep_running(lambda: self._lease.hold(lambda: not self._host.vacant))
        if world.crew and sweep:
            agents = world.crew.registry.agents
            sweeper = Sweeper(
                world.store, world.runtime, agents, world.now, self._awake, self._wake
            )
            self._tasks.keep_running(sweeper.run)

    async def obey(self, address: Address, command: Command) -> str:
        while True:
            self._admit(address)
            with suppress(NotHere):
                return await self._host.obey(address, command)

    async def post(self, address: Address, command: Command) -> None:
        await self.obey(address, command)  # One process has a place for every session.

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None:
        return await _if_awake(self._host.read(address, cursor, wait))

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None:
        return await _if_awake(self._host.turn(address, turn_id, wait))

    async def status(self, address: Address) -> SessionStatus | None:
        return await _if_awake(self._host.status(address))

    async def until_awake(self, address: Address, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self._host.has(address):
                    await self._admitted.wait()

    async def share_key(self, key_id: str, key: Credentials) -> None:
        """There is no other process to tell."""

    async def close(self, hand_over: bool = False) -> None:
        await self._host.drain(self._scaling.drain_timeout)
        self._tasks.cancel()
        with suppress(RayAgentError):
            await self._lease.give_up()

    def _admit(self, address: Address) -> None:
        self._host.admit(address)
        self._lease.want()
        self._admitted.ring()

    def _awake(self) -> list[Address]:
        return self._host.residents

    async def _wake(self, address: Address, markers: list[Marker]) -> None:
        self._admit(address)
        with suppress(NotHere):
            await self._host.wake(address, markers)


def clerk(store: Store) -> InProcess:
    """Records decisions and deletions with only the store. A serving runtime does what follows."""
    world = World(store, random_token(), crew=None)
    return InProcess(world, Scaling(idle_timeout=0), sweep=False, pid=None)


async def _if_awake(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except NotHere:
        return None
