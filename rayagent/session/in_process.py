"""Sessions hosted in the caller's own process."""

import asyncio
import os
from collections.abc import Awaitable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from rayagent.concurrency import Notifier, Tasks
from rayagent.core.api.overviews import PoolUse
from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command
from rayagent.errors import RayAgentError, Unavailable
from rayagent.execution.local import LocalCalls
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import FleetSettings
from rayagent.index import scan
from rayagent.index.pending import PendingUpdates, Updates
from rayagent.session.dependencies import Dependencies, Executor, Observer, random_token
from rayagent.session.feed import Cursor, Page
from rayagent.session.host import Host
from rayagent.session.interfaces import FleetMethod, NotHere, P
from rayagent.session.lease import Lease
from rayagent.session.scaling import Scaling
from rayagent.session.store_only import store_for
from rayagent.session.sweep import Sweeper
from rayagent.storage.markers import Marker
from rayagent.storage.store import Store

T = TypeVar("T")


class InProcess:
    """One host, with its lease, its sweep and its fleet."""

    def __init__(
        self,
        deps: Dependencies,
        scaling: Scaling,
        *,
        sweep: bool,
        pid: int | None,
        settings: FleetSettings | None = None,
    ) -> None:
        settings = settings or FleetSettings()
        updates = PendingUpdates(notifies=settings.webhook is not None)
        self._deps = deps = replace(deps, post=self.post, updates=updates)
        self._scaling = scaling
        self._host = Host(deps, scaling.idle_timeout, lambda *_: None)
        self._admitted = Notifier()
        self._lease = Lease(deps.store, deps.runtime, deps.now, pid)
        self._tasks = Tasks()
        agents = deps.executor.registry.agents if deps.executor else {}
        self._fleet = Fleet(deps.store, settings, agents, self, deps.now, deps.token)
        if deps.executor:
            self._tasks.keep_running(lambda: self._lease.hold(lambda: not self._host.is_empty))
            self._fleet.start(lambda: sweep)
        if deps.executor and sweep:
            sweeper = Sweeper(
                deps.store,
                deps.runtime,
                agents,
                deps.now,
                self._awake,
                self._wake,
                self._fleet.upkeep.note_leases,
            )
            self._tasks.keep_running(sweeper.run)

    async def submit(self, address: Address, command: Command) -> str:
        self._admit(address)
        return await self._host.submit(address, command)

    async def post(self, address: Address, command: Command) -> None:
        try:
            await self.submit(address, command)  # One process has a place for every session.
        except NotHere:
            raise Unavailable(f"The {address} has just moved.") from None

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

    async def fleet(self, method: FleetMethod[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await method(self._fleet, *args, **kwargs)

    async def unstored(self, tenant: str | None) -> Updates:
        deps = self._deps
        marked = [] if deps.executor else await scan.marked_rows(deps.store, tenant, deps.now())
        return Updates.joined([deps.updates.peek(tenant), Updates(marked, [])])

    async def store_updates(self) -> bool:
        return await self._deps.updates.store_all(self._deps.store, self._deps.token)

    async def submit_without_waking(self, address: Address, command: Command) -> None:
        if self._host.has(address):
            await self.post(address, command)
        else:
            await store_for(self._deps, address, command)

    def pool_use(self) -> PoolUse:
        return PoolUse(awake_sessions=len(self._host.sessions))

    async def close(self, hand_over: bool = False) -> None:
        self._fleet.close()
        await self._host.drain(self._scaling.drain_timeout)
        self._tasks.cancel()
        with suppress(RayAgentError):
            await self._lease.give_up()

    def _admit(self, address: Address) -> None:
        self._host.admit(address)
        self._lease.want()
        self._admitted.notify()

    def _awake(self) -> Collection[Address]:
        return self._host.sessions

    async def _wake(self, address: Address, markers: list[Marker]) -> None:
        self._admit(address)
        with suppress(NotHere):
            await self._host.wake(address, markers)


class Local(InProcess):
    """`local=True`: the same driver, where a debugger can reach the tools."""

    def __init__(
        self,
        store: Store,
        registry: AgentRegistry,
        scaling: Scaling,
        observer: Observer,
        *,
        sweep: bool,
        settings: FleetSettings | None = None,
    ) -> None:
        self._calls, self._lifespans = LocalCalls(registry, store, random_token), registry.lifespans
        deps = Dependencies(
            store, random_token(), Executor(registry, self._calls), observer=observer
        )
        super().__init__(deps, scaling, sweep=sweep, pid=os.getpid(), settings=settings)

    async def close(self, hand_over: bool = False) -> None:
        await super().close()
        self._calls.supervisor.close()
        await self._lifespans.close()


def store_only(store: Store) -> InProcess:
    """Records decisions and deletions with only the store. A serving runtime does what follows."""
    deps = Dependencies(store, random_token(), executor=None)
    return InProcess(deps, Scaling(idle_timeout=0), sweep=False, pid=None)


async def _if_awake(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except NotHere:
        return None
