"""Carries out the pool's policy: starts and watches actors, and answers those who wait."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import assert_never

from rayagent.concurrency import Notifier, Tasks
from rayagent.core.commands import Address
from rayagent.errors import RayAgentError
from rayagent.placement import policy
from rayagent.placement.interfaces import RETRY_PAUSE, Cluster
from rayagent.placement.policy import events
from rayagent.placement.policy.state import PoolState
from rayagent.placement.session_actor import Closing, Report, SessionActor
from rayagent.rpc import SILENCE, Client, Died, Disconnected, Transport
from rayagent.session.interfaces import NotHere
from rayagent.session.scaling import Scaling, wait_for_a_place

_NAME_PREFIX = "sessions-"
_LONGEST_STEP = 3.0
"""The directory ticks every second, so a longer gap means that it was stalled."""

ActorClient = Client[SessionActor]


class Pool:
    def __init__(
        self, cluster: Cluster, scaling: Scaling, token: str, recover: Callable[[Address], None]
    ) -> None:
        self._cluster, self._recover = cluster, recover
        self._clock = self._read_at = asyncio.get_running_loop().time()
        self.state = PoolState(scaling, f"{_NAME_PREFIX}{token[:6]}-", self._now(), cluster.node)
        self.stopped = 0
        """How many actors it has stopped or lost."""
        self.changed = Notifier()
        self._clients: dict[str, ActorClient] = {}
        self._grants: dict[Address, asyncio.Future[str]] = {}
        self._waiters = Counter[Address]()
        self._tick_is_due = False
        self._tasks = Tasks()

    def handle(self, event: events.Event) -> None:
        for action in policy.handle(self.state, event, self._now()):
            self._perform(action)
        if not isinstance(event, events.Tick):
            self.changed.notify()

    async def rebuild(self) -> None:
        """Find the actors of an earlier directory, and hear from each whom it hosts."""
        for name in await self._cluster.actor_names():
            if name.startswith(_NAME_PREFIX) and name not in self._clients:
                self.handle(events.Discovered(name))
                self._watch(name, self._cluster.find(name))
        found = self.state.counted
        await self.changed.wait_for(
            lambda: all(each.ready for each in found if each.name in self.state.actors), SILENCE
        )

    async def until_usable(self) -> None:
        """Raises if the agents' code cannot be loaded."""
        self.handle(events.NeedsOne(True))
        try:
            while not any(each.ready for each in self.state.actors.values()):
                if self.state.problem:
                    raise self.state.problem
                if not self.state.needs_one:  # Another client that was waiting has left.
                    self.handle(events.NeedsOne(True))
                await self.changed.wait(1)
        finally:
            self.handle(events.NeedsOne(False))

    async def place(self, address: Address, in_batch: bool) -> str:
        """The actor that has admitted the session."""
        bound = self.state.bound.get(address)
        name = bound.name if bound else await self._wait_for_grant(address, in_batch)
        try:
            await self.client(name).call(SessionActor.admit, address)
        except (Disconnected, Closing):
            raise NotHere from None
        return name

    async def place_at_once(self, address: Address) -> str | None:
        self.handle(events.Wanted(address, at_once=True))
        if actor := self.state.bound.get(address):
            with suppress(Disconnected, Closing, NotHere):
                await self.client(actor.name).call(SessionActor.admit, address)
        return actor.name if actor else None

    def client(self, name: str) -> ActorClient:
        if name not in self._clients:
            raise Died(f"The actor {name} has left the pool.")
        return self._clients[name]

    @property
    def hosts(self) -> list[ActorClient]:
        """The actors that have sessions."""
        return [self.client(name) for name, each in self.state.actors.items() if each.sessions]

    async def is_busy(self) -> bool:
        """An actor that cannot be asked counts as busy."""
        asked = (each.call(SessionActor.is_busy) for each in self.hosts)
        return any(await asyncio.gather(*asked, return_exceptions=True)) or bool(
            self.state.queue or any(self.state.leaving.values())
        )

    async def drain(self) -> None:
        self.handle(events.Closed())
        ready = [self.client(name) for name, each in self.state.actors.items() if each.ready]
        await asyncio.gather(*map(_drain, ready), return_exceptions=True)
        while any(self.state.leaving.values()):
            await self.changed.wait()

    async def _wait_for_grant(self, address: Address, in_batch: bool) -> str:
        loop, began = asyncio.get_running_loop(), self._now()
        grant = self._grants.setdefault(address, loop.create_future())
        self._waiters[address] += 1
        try:
            self.handle(events.Wanted(address, in_batch=in_batch))
            if not self._tick_is_due:
                self._tick_is_due = True
                loop.call_soon(self._tick)
            while not grant.done():
                await asyncio.wait([grant], timeout=max(wait_for_a_place(self.state.scaling), 0.05))
                is_hopeful = self._now() - began < policy.WAIT_FOR_NEW_ACTOR
                if not (
                    grant.done() or (is_hopeful and policy.is_provided_for(self.state, address))
                ):
                    raise policy.why_no_place(self.state)
            return grant.result()
        finally:
            self._waiters[address] -= 1
            if not self._waiters[address]:
                del self._waiters[address]
                self._grants.pop(address, None)
                self.handle(events.Unwanted(address))

    def _now(self) -> float:
        """A stall hardly counts, or actors whose reports have yet to be read would look overdue."""
        before, self._read_at = self._read_at, asyncio.get_running_loop().time()
        self._clock += min(self._read_at - before, _LONGEST_STEP)
        return self._clock

    def _tick(self) -> None:
        self._tick_is_due = False
        self.handle(events.Tick())

    def _perform(self, action: events.Action) -> None:
        match action:
            case events.Start(name, avoid):
                self._watch(name, self._cluster.start_session_actor(name, avoid))
            case events.Stop(name, gently):
                client = self._clients.pop(name)
                self._tasks.keep_running(lambda: self._stop(name, client, gently))
            case events.Grant(address, name):
                # Also for a caller who has left, since only the actor's report frees the place.
                self._clients[name].tell(SessionActor.admit, address)
                if grant := self._grants.pop(address, None):
                    grant.set_result(name)
            case events.Refuse(address, error):
                if grant := self._grants.pop(address, None):
                    grant.set_exception(error)
                    grant.exception()  # Its callers may have just been cancelled.
            case events.Evict(address, name):
                self._tasks.start(self._evict(self._clients[name], address))
            case events.Recover(address):
                self._recover(address)
            case _:
                assert_never(action)

    def _watch(self, name: str, transport: Transport) -> None:
        client = self._clients[name] = ActorClient(transport, kill_if_silent=True)

        async def watch() -> None:
            why = await self._follow(name, client)
            self.handle(events.Lost(name, why))

        self._tasks.keep_running(watch)

    async def _follow(self, name: str, client: ActorClient) -> str | RayAgentError:
        """Pass the actor's reports on until it is lost, and return why.

        A broken connection is no death: an actor drops one after this process has stalled.
        """
        failures = 0

        def hear(report: Report) -> None:
            nonlocal failures
            failures = 0
            self.handle(events.Reported(name, *report))

        while name in self._clients:
            try:
                await client.call(SessionActor.watch, emit=hear)
            except RayAgentError as error:
                return error
            except (Died, Closing) as error:
                return str(error)
            except Disconnected as error:
                if (failures := failures + 1) * RETRY_PAUSE > SILENCE:
                    return str(error)
                await asyncio.sleep(RETRY_PAUSE)
        return "It was stopped."

    async def _evict(self, client: ActorClient, address: Address) -> None:
        try:
            with suppress(Disconnected):
                await client.call(SessionActor.evict, address)
        finally:
            self.handle(events.EvictionEnded())

    async def _stop(self, name: str, client: ActorClient, gently: bool) -> None:
        if gently:
            await _drain(client)
        await client.transport.kill()
        self.stopped += 1
        self.handle(events.Stopped(name))


async def _drain(actor: ActorClient) -> None:
    """Its kill comes next, so a broken connection must not pass for a finished hand-over."""
    for _ in range(round(SILENCE / RETRY_PAUSE)):
        try:
            return await actor.call(SessionActor.drain)
        except Died:
            break
        except Disconnected:
            await asyncio.sleep(RETRY_PAUSE)
    return None
