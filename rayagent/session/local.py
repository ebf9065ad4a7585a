"""Sessions and their calls in the caller's own process."""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from rayagent.core.commands import Address, Command
from rayagent.core.replies import Capacity, Reply
from rayagent.core.shapes import SessionStatus, TurnState
from rayagent.errors import RayAgentError
from rayagent.models.model import Model
from rayagent.session.bell import Bell
from rayagent.session.calls import Ending, ask_model, run_timed
from rayagent.session.catalog import Catalog
from rayagent.session.feed import Cursor, Page
from rayagent.session.host import Host
from rayagent.session.hosting import NotHere
from rayagent.session.keeper import Keeper
from rayagent.session.roster import Roster
from rayagent.session.scaling import Scaling
from rayagent.session.sweep import Lease, Sweeper
from rayagent.session.work import Emit, ModelWork, ToolWork, Work, perform
from rayagent.session.world import Crew, Observer, World, random_token
from rayagent.storage.markers import Marker
from rayagent.storage.store import Store

T = TypeVar("T")


class LocalCalls:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._gates: dict[str, asyncio.Semaphore] = {}
        self._catalog = Catalog()
        self.keys: dict[str, str] = {}
        self.keeper = Keeper(self.run, random_token)

    async def ask(self, work: ModelWork, emit: Emit) -> Reply:
        if (limit := work.model.max_concurrency) is None:
            return await ask_model(self._perform, work, emit)
        async with self._gates.setdefault(work.model.identity, asyncio.Semaphore(limit)):
            return await ask_model(self._perform, work, emit)

    async def run(self, work: ToolWork, emit: Emit) -> Ending:
        return await run_timed(self._perform, work, emit)

    async def capacity(self, model: Model) -> Capacity:
        return await self._catalog.capacity(model)

    async def key(self, key_id: str) -> str | None:
        return self.keys.get(key_id)

    async def roster(self) -> Roster:
        return self._roster

    async def begin(self, ticket: str) -> bool:
        return await self.keeper.begin(ticket)

    async def _perform(self, work: Work, emit: Emit) -> Any:
        return await perform(work, emit, self)


class InProcess:
    """One host, with its lease and its sweep."""

    def __init__(self, world: World, scaling: Scaling, *, sweep: bool, pid: int | None) -> None:
        self._scaling = scaling
        self._host = Host(replace(world, post=self.post), scaling.idle_timeout, lambda *_: None)
        self._admitted = Bell()
        self._lease = Lease(world.store, world.runtime, world.now, pid)
        self._chores = []
        if world.crew:
            holding = self._lease.hold(lambda: not self._host.vacant)
            self._chores.append(asyncio.create_task(holding))
        if world.crew and sweep:
            agents = world.crew.roster.agents
            sweeper = Sweeper(
                world.store, world.runtime, agents, world.now, self._awake, self._wake
            )
            self._chores.append(asyncio.create_task(sweeper.run()))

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

    async def share_key(self, key_id: str, key: str) -> None:
        """There is no other process to tell."""

    async def close(self, hand_over: bool = False) -> None:
        await self._host.drain(self._scaling.drain_timeout)
        for chore in self._chores:
            chore.cancel()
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


class Local(InProcess):
    """`local=True`: the same driver, where a debugger can reach the tools."""

    def __init__(
        self, store: Store, roster: Roster, scaling: Scaling, observer: Observer, *, sweep: bool
    ) -> None:
        self._calls = LocalCalls(roster)
        world = World(store, random_token(), Crew(roster, self._calls), observer=observer)
        super().__init__(world, scaling, sweep=sweep, pid=os.getpid())

    async def share_key(self, key_id: str, key: str) -> None:
        self._calls.keys[key_id] = key

    async def close(self, hand_over: bool = False) -> None:
        await super().close()
        self._calls.keeper.close()


def clerk(store: Store) -> InProcess:
    """Records decisions and deletions with only the store. A serving runtime does what follows."""
    world = World(store, random_token(), crew=None)
    return InProcess(world, Scaling(idle_timeout=0), sweep=False, pid=None)


async def _if_awake(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except NotHere:
        return None
