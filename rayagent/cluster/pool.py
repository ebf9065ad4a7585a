"""The pool of session actors, and which session is bound to which. All of it is soft state."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import ray

from rayagent.cluster.deployment import Deployment
from rayagent.cluster.link import SILENCE, Link, LinkLost
from rayagent.cluster.lookup import QUIET, actor_names, named_actor
from rayagent.cluster.session_actor import Report, SessionActor
from rayagent.core.commands import Address
from rayagent.errors import ConfigError, RayAgentError, Unavailable
from rayagent.session.bell import Bell
from rayagent.session.world import random_token

_NAME_PREFIX = "sessions-"
_ACTOR_MEMORY, _SESSION_MEMORY = 200 << 20, 256 << 10
"""What the autoscaler is asked for: the actor, a worker for its calls, and each session."""
_GROW_EVERY = 10.0
"""While sessions take turns in too few places. Starting an actor takes a core from them."""
_WAIT_FOR_NEW_ACTOR = 180.0
_KEEP_EMPTY = 15.0
_ALONE_AFTER_CRASHES = 2
_MAX_STILLBORN = 5

_Actor: Any = ray.remote(**QUIET)(SessionActor)


@dataclass(slots=True, eq=False)
class Member:
    name: str
    link: Link
    ready: bool = False
    sessions: set[Address] = field(default_factory=set)
    solitary: bool = False
    needed_at: float = field(default_factory=time.monotonic)


@dataclass(slots=True)
class _Waiter:
    place: asyncio.Future[Member]
    callers: int = 0


class Pool:
    def __init__(self, deployment: Deployment, orphaned: Callable[[Address], None]) -> None:
        self._deployment, self._scaling, self._orphaned = deployment, deployment.scaling, orphaned
        self.members: list[Member] = []
        self.bound: dict[Address, Member] = {}
        self.changed = Bell()
        self.closed = False
        self._waiting: dict[Address, _Waiter] = {}
        self._idle: dict[Address, None] = {}
        """Sessions that were idle a moment ago, earliest first. Only their actor is sure."""
        self._evicting = 0
        self._crashes: Counter[Address] = Counter()
        self._broken: RayAgentError | None = None
        self._stillborn = 0
        self._grown_at = time.monotonic()
        self._wants_one = False
        self._tasks: set[asyncio.Task[None]] = set()

    async def rebuild(self) -> None:
        """Find the actors of an earlier directory, and hear from each whom it hosts."""
        for name in actor_names(self._deployment.name):
            if name.startswith(_NAME_PREFIX):
                with suppress(ValueError):
                    self._watch(name, ray.get_actor(name, self._deployment.name))
        give_up_at = time.monotonic() + SILENCE
        while not all(each.ready for each in self.members) and time.monotonic() < give_up_at:
            await self.changed.wait(1)
        for member in [each for each in self.members if not each.ready]:
            ray.kill(member.link.actor)

    async def until_usable(self) -> None:
        """Wait for one actor, so that code which cannot be loaded is reported at start-up."""
        self._broken, self._wants_one = None, True
        try:
            while not any(each.ready for each in self.members):
                if self._broken:
                    raise self._broken
                self.balance()
                await self.changed.wait(1)
        finally:
            self._wants_one = False

    async def place(self, address: Address) -> Member:
        """The actor that keeps a place for the session."""
        while True:
            member = self.bound.get(address) or await self._wait_for_place(address)
            with suppress(LinkLost):
                # Shielded, because only the actor's own report can undo the binding.
                await asyncio.shield(member.link.call("admit", address))
                return member
            await asyncio.sleep(0.01)

    async def place_at_once(self, address: Address) -> Member | None:
        """Never waits for capacity: a parent and its child would deadlock on a full pool."""
        member = self.bound.get(address)
        if member is None and not (self.closed or self._waiting):
            member = self._with_room_for(address)
        if member:
            self._bind(address, member)
            with suppress(LinkLost):
                await asyncio.shield(member.link.call("admit", address))
        return member

    def acquit(self, address: Address) -> None:
        """The session was idle when its actor died."""
        self._crashes.pop(address, None)

    async def is_busy(self) -> bool:
        asked = (each.link.call("is_busy") for each in self.members if each.sessions)
        return any(await asyncio.gather(*asked, return_exceptions=True)) or bool(self._waiting)

    async def drain(self) -> None:
        self.closed = True
        self._refuse_all(Unavailable("This runtime is shutting down.", code="shutting_down"))
        drains = (each.link.call("drain") for each in self.members if each.ready)
        await asyncio.gather(*drains, return_exceptions=True)

    def balance(self) -> None:
        """Give out places, then grow, make room or shrink, as the demand has it."""
        if self.closed:
            return
        for address in list(self._waiting):
            if member := self.bound.get(address) or self._with_room_for(address):
                self._bind(address, member)
                self._waiting.pop(address).place.set_result(member)
            elif not self._is_suspect(address):
                break
        self._make_room()
        empty = [each for each in self.members if not each.sessions]
        needed, room = self._empty_actors_needed(), self._scaling.max_actors - len(self.members)
        for _ in range(0 if self._broken else min(needed - len(empty), room)):
            self._start_actor()
        # Those still starting go first: they may be waiting for a node that is no longer needed.
        for rank, member in enumerate(sorted(empty, key=lambda each: not each.ready)):
            if rank < needed:
                member.needed_at = time.monotonic()
            elif time.monotonic() - member.needed_at > _KEEP_EMPTY:
                self.members.remove(member)
                self.spawn(self._retire(member))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _wait_for_place(self, address: Address) -> Member:
        if self.closed:
            raise Unavailable("This runtime is shutting down.", code="shutting_down")
        waiter = self._waiting.setdefault(
            address, _Waiter(asyncio.get_running_loop().create_future())
        )
        waiter.callers += 1
        self._broken, began = None, time.monotonic()
        try:
            await asyncio.sleep(0)  # So that a burst is seen whole.
            self.balance()
            while not waiter.place.done():
                await asyncio.wait([waiter.place], timeout=max(self._scaling.max_wait, 0.05))
                hopeful = time.monotonic() - began < _WAIT_FOR_NEW_ACTOR
                if not waiter.place.done() and not (hopeful and self._is_provided_for(address)):
                    raise self._overloaded()
            return waiter.place.result()
        except asyncio.CancelledError:
            if waiter.place.done() and not waiter.place.exception():
                waiter.place.result().link.tell("admit", address)  # Its report will unbind it.
            raise
        finally:
            waiter.callers -= 1
            if not waiter.callers and self._waiting.get(address) is waiter:
                del self._waiting[address]

    def _is_provided_for(self, address: Address) -> bool:
        """Whether an actor that is still starting will have a place for the session."""
        places = sum(not each.ready for each in self.members) * self._scaling.sessions_per_actor
        return address in islice(self._waiting, places)

    def _overloaded(self) -> Unavailable:
        return Unavailable(
            f"All {len(self.bound)} places for sessions are busy. Try again shortly, or raise "
            "Scaling(max_actors=) or Scaling(sessions_per_actor=) and add nodes.",
            code="overloaded",
            retry_after=2,
        )

    def _is_suspect(self, address: Address) -> bool:
        return self._crashes[address] >= _ALONE_AFTER_CRASHES

    def _waiting_suspects(self) -> int:
        return sum(each in self._waiting and self._is_suspect(each) for each in self._crashes)

    def _room_in(self, member: Member) -> int:
        taken = member.solitary and member.sessions
        return 0 if taken else self._scaling.sessions_per_actor - len(member.sessions)

    def _with_room_for(self, address: Address) -> Member | None:
        alone = self._is_suspect(address)
        for member in self.members:
            if member.ready and self._room_in(member) > 0 and not (alone and member.sessions):
                member.solitary = alone
                return member
        return None

    def _empty_actors_needed(self) -> int:
        alone = self._waiting_suspects()
        room = sum(max(0, self._room_in(each)) for each in self.members if each.sessions)
        room += self._evicting + len(self._idle)
        places = (
            len(self._waiting) - alone + max(self._scaling.spare_actors, self._wants_one) - room
        )
        return alone + math.ceil(max(0, places) / self._scaling.sessions_per_actor)

    def _make_room(self) -> None:
        """An idle session wakes again in milliseconds, and a new actor takes seconds to start."""
        has_headroom = len(self.members) < self._scaling.max_actors and not self._broken
        # One that must be alone gains nothing from a place among others.
        is_shared = self._scaling.sessions_per_actor > 1
        wanting = len(self._waiting) - (
            self._waiting_suspects() if is_shared and has_headroom else 0
        )
        while self._idle and self._evicting < wanting:
            del self._idle[address := next(iter(self._idle))]
            self._evicting += 1
            self.spawn(self._evict(address, self.bound[address]))
            is_due = time.monotonic() - self._grown_at > _GROW_EVERY
            if is_due and has_headroom and all(each.ready for each in self.members):
                self._start_actor()
                self.members[-1].needed_at += _WAIT_FOR_NEW_ACTOR

    async def _evict(self, address: Address, member: Member) -> None:
        with suppress(LinkLost):
            await member.link.call("evict", address)
        self._evicting -= 1
        self.balance()

    def _start_actor(self) -> None:
        name, self._grown_at = _NAME_PREFIX + random_token()[:8], time.monotonic()
        memory = _ACTOR_MEMORY + _SESSION_MEMORY * self._scaling.sessions_per_actor
        options = named_actor(_Actor, self._deployment.name, name, memory=memory)
        actor = options.remote(self._deployment, name)
        self._watch(name, actor)

    def _watch(self, name: str, actor: Any) -> None:
        async def watch() -> None:
            try:
                await member.link.call("watch", emit=partial(self._hear, member))
            except RayAgentError as error:
                self._broken = error
                self._refuse_all(error)
            except LinkLost as error:
                self._stillborn += not member.ready and member in self.members
                if self._stillborn >= _MAX_STILLBORN and not member.ready:
                    self._broken = ConfigError(
                        "Session actors die as they start. Importing the agents' code may crash "
                        f"or exhaust memory on that node. Ray says: {str(error)[:500]}"
                    )
                    self._refuse_all(self._broken)
            self._bury(member)

        self.members.append(member := Member(name, Link(actor, SILENCE)))
        self.spawn(watch())

    def _hear(self, member: Member, report: Report) -> None:
        news, addresses = report
        if not member.ready:
            member.ready, member.needed_at, self._stillborn = True, time.monotonic(), 0
        for address in addresses:
            if news == "here":
                self._bind(address, member)
            elif news == "idle" and self.bound.get(address) is member:
                self._idle[address] = None
            elif news == "busy":
                self._idle.pop(address, None)
            elif news == "gone":
                self._unbind(address, member)
                self._crashes.pop(address, None)
        self.changed.ring()
        self.balance()

    def _bind(self, address: Address, member: Member) -> None:
        member.sessions.add(address)
        self.bound.setdefault(address, member)
        self.changed.ring()

    def _unbind(self, address: Address, member: Member) -> None:
        member.sessions.discard(address)
        member.needed_at = time.monotonic()
        if self.bound.get(address) is member:
            del self.bound[address]
            self._idle.pop(address, None)

    def _bury(self, member: Member) -> None:
        ray.kill(member.link.actor)
        if member in self.members:
            self.members.remove(member)
        for address in list(member.sessions):
            self._unbind(address, member)
            if not self.closed:
                self._crashes[address] += 1
                self._orphaned(address)
        self.changed.ring()

    async def _retire(self, member: Member) -> None:
        if member.ready:
            with suppress(LinkLost):
                await member.link.call("drain")  # Its last sessions may still be tidying up.
        ray.kill(member.link.actor)

    def _refuse_all(self, error: RayAgentError) -> None:
        while self._waiting:
            self._waiting.popitem()[1].place.set_exception(error)
