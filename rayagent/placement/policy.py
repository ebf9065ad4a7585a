"""The rules of the pool of session actors: who gets a place, and when actors come and go.

`handle` takes one event and the time, updates the pool, and returns what must be done. It does no
I/O and reads no clock. `pool.py` carries the actions out, and turns what happens into events.

A place passes through these steps:

    Wanted     a request needs the session awake, and it joins the queue
    Grant      it is bound to an actor with room, which is then told to admit it
    Reported   the actor says that it is here, idle, busy again, and at last gone

Only the actor's report, or its death, undoes a binding. Were the pool to undo one by itself, an
admission that is still on its way could put two sessions in one place.

When the queue is longer than the room, idle sessions are evicted first, since one wakes again in
milliseconds and an actor takes seconds to start. A session that was busy in two crashes may be
their cause, so it gets an actor to itself.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, assert_never

from rayagent.core.commands import Address
from rayagent.errors import ConfigError, RayAgentError, Unavailable
from rayagent.session.scaling import Scaling

WAIT_FOR_NEW_ACTOR = 180.0
_GROW_EVERY = 10.0
"""While sessions take turns in too few places. Starting an actor takes a core from them."""
_KEEP_EMPTY = 15.0
_START_TIMEOUT, _MAX_START_TIMEOUT = 60.0, 600.0
_ALONE_AFTER_CRASHES = 2
_MAX_FAILED_STARTS = 5


@dataclass(slots=True)
class Actor:
    name: str
    started_at: float
    needed_at: float
    ready: bool = False
    sessions: dict[Address, None] = field(default_factory=dict)
    solitary: bool = False


@dataclass(slots=True)
class PoolState:
    scaling: Scaling
    prefix: str
    """Of the names of new actors. Each directory has its own, so that no name is used twice."""
    grown_at: float
    started: int = 0
    actors: dict[str, Actor] = field(default_factory=dict)
    bound: dict[Address, Actor] = field(default_factory=dict)
    queue: dict[Address, None] = field(default_factory=dict)
    idle: dict[Address, None] = field(default_factory=dict)
    """Sessions that were idle a moment ago, earliest first. Only their actor is sure."""
    evictions: int = 0
    """How many are under way."""
    crashes: Counter[Address] = field(default_factory=Counter)
    start_timeout: float = _START_TIMEOUT
    failed_starts: int = 0
    problem: RayAgentError | None = None
    """Why actors cannot start. None is started until a new request asks for one."""
    needs_one: bool = False
    closed: bool = False


# Events


@dataclass(frozen=True, slots=True)
class Wanted:
    address: Address
    at_once: bool = False
    """It takes a place only if one is free and nobody is ahead of it."""


@dataclass(frozen=True, slots=True)
class Unwanted:
    address: Address


@dataclass(frozen=True, slots=True)
class NeedsOne:
    """A client that joins waits for one actor, so that code which cannot be loaded is reported."""

    needed: bool


@dataclass(frozen=True, slots=True)
class Found:
    """An actor that an earlier directory started."""

    actor: str


@dataclass(frozen=True, slots=True)
class Reported:
    actor: str
    status: Literal["all", "here", "idle", "busy", "gone"]
    """`all` lists every session that is there. It opens each connection, and means ready."""
    addresses: tuple[Address, ...]


@dataclass(frozen=True, slots=True)
class EvictionEnded:
    pass


@dataclass(frozen=True, slots=True)
class Lost:
    actor: str
    why: str | RayAgentError
    """An error is the actor's own, and says why it cannot start."""


@dataclass(frozen=True, slots=True)
class WasIdle:
    """The session had no work when its actor died, so it was not the cause."""

    address: Address


@dataclass(frozen=True, slots=True)
class Tick:
    pass


@dataclass(frozen=True, slots=True)
class Closed:
    pass


Event = (
    Wanted | Unwanted | NeedsOne | Found | Reported | EvictionEnded | Lost | WasIdle | Tick | Closed
)

# Actions


@dataclass(frozen=True, slots=True)
class Start:
    actor: str


@dataclass(frozen=True, slots=True)
class Stop:
    actor: str
    gently: bool
    """Let its last sessions finish tidying up first."""


@dataclass(frozen=True, slots=True)
class Grant:
    address: Address
    actor: str


@dataclass(frozen=True, slots=True)
class Refuse:
    address: Address
    error: RayAgentError


@dataclass(frozen=True, slots=True)
class Evict:
    address: Address
    actor: str


@dataclass(frozen=True, slots=True)
class Recover:
    """The session has lost its actor. Wake it elsewhere if it has work."""

    address: Address


Action = Start | Stop | Grant | Refuse | Evict | Recover


def handle(pool: PoolState, event: Event, now: float) -> list[Action]:
    actions = _apply(pool, event, now)
    # A burst is balanced by the tick that follows it, so that its requests are seen together.
    if pool.closed or isinstance(event, Wanted | Unwanted | Found):
        return actions
    return [*actions, *_grant(pool), *_evict(pool, now), *_resize(pool, now)]


def is_provided_for(pool: PoolState, address: Address) -> bool:
    """Whether an actor that is still starting will have a place for the queued session."""
    starting = sum(not each.ready for each in pool.actors.values())
    return address in islice(pool.queue, starting * pool.scaling.sessions_per_actor)


def _apply(pool: PoolState, event: Event, now: float) -> list[Action]:
    match event:
        case Wanted():
            return _enqueue(pool, event)
        case Unwanted():
            pool.queue.pop(event.address, None)
        case NeedsOne():
            pool.needs_one, pool.problem = event.needed, None if event.needed else pool.problem
        case Found():
            pool.actors[event.actor] = Actor(event.actor, now, now)
        case Reported():
            actor = pool.actors.get(event.actor)
            return _take_report(pool, actor, event, now) if actor else []
        case EvictionEnded():
            pool.evictions -= 1
        case Lost():
            return _lose(pool, event) if event.actor in pool.actors else []
        case WasIdle():
            pool.crashes.pop(event.address, None)
        case Tick():
            return _replace_stuck_starts(pool, now)
        case Closed():
            pool.closed = True
            return _refuse_all(pool, _shutting_down())
        case _:
            assert_never(event)
    return []


def _enqueue(pool: PoolState, wanted: Wanted) -> list[Action]:
    address = wanted.address
    if actor := pool.bound.get(address):
        return [Grant(address, actor.name)]
    if wanted.at_once:
        actor = None if pool.closed or pool.queue else _with_room_for(pool, address)
        return [_give_place(pool, address, actor)] if actor else []
    if pool.closed:
        return [Refuse(address, _shutting_down())]
    pool.queue[address], pool.problem = None, None
    return []


def _take_report(pool: PoolState, actor: Actor, report: Reported, now: float) -> list[Action]:
    if not actor.ready:
        actor.ready, actor.needed_at, pool.failed_starts = True, now, 0
        pool.start_timeout = min(
            max(_START_TIMEOUT, 3 * (now - actor.started_at)), _MAX_START_TIMEOUT
        )
    for address in report.addresses:
        is_its_own = pool.bound.get(address) is actor
        if report.status in ("all", "here"):
            _bind(pool, address, actor)
        elif report.status == "idle" and is_its_own:
            pool.idle[address] = None
        elif report.status == "busy":
            pool.idle.pop(address, None)
        elif report.status == "gone":
            _unbind(pool, address, actor)
            pool.crashes.pop(address, None)
            actor.needed_at = now
    # While the connection was down, an admission or a report that one had gone may have been lost.
    # Admitted again, such a session is reported either way.
    missing = actor.sessions.keys() - report.addresses if report.status == "all" else ()
    return [Grant(address, actor.name) for address in actor.sessions if address in missing]


def _lose(pool: PoolState, lost: Lost) -> list[Action]:
    actor = pool.actors.pop(lost.actor)
    actions: list[Action] = [Stop(actor.name, gently=False)]
    for address in list(actor.sessions):
        _unbind(pool, address, actor)
        if not pool.closed:
            pool.crashes[address] += 1
            actions.append(Recover(address))
    pool.failed_starts += not actor.ready
    if isinstance(lost.why, RayAgentError):
        pool.problem = lost.why
    elif not actor.ready and pool.failed_starts >= _MAX_FAILED_STARTS:
        pool.problem = ConfigError(
            "Session actors die as they start. Importing the agents' code may crash or exhaust "
            f"memory on that node. Ray says: {lost.why[:500]}"
        )
    return actions + _refuse_all(pool, pool.problem) if pool.problem else actions


def _replace_stuck_starts(pool: PoolState, now: float) -> list[Action]:
    """The timeout grows, in case the application's imports or a new node really take that long."""
    starting = (each for each in pool.actors.values() if not each.ready)
    stuck = [each.name for each in starting if now - each.started_at > pool.start_timeout]
    for name in stuck:
        del pool.actors[name]
    if stuck:
        pool.start_timeout = min(2 * pool.start_timeout, _MAX_START_TIMEOUT)
    return [Stop(name, gently=False) for name in stuck]


def _grant(pool: PoolState) -> list[Action]:
    actions: list[Action] = []
    for address in list(pool.queue):
        if actor := pool.bound.get(address) or _with_room_for(pool, address):
            del pool.queue[address]
            actions.append(_give_place(pool, address, actor))
        elif not _needs_own_actor(pool, address):
            break
    return actions


def _evict(pool: PoolState, now: float) -> list[Action]:
    can_grow = len(pool.actors) < pool.scaling.max_actors and not pool.problem
    # One that must be alone gains nothing from a place among others.
    gets_new_actors = can_grow and pool.scaling.sessions_per_actor > 1
    wanted = len(pool.queue) - (_queued_for_own_actor(pool) if gets_new_actors else 0)
    actions: list[Action] = []
    while pool.idle and pool.evictions < wanted:
        del pool.idle[address := next(iter(pool.idle))]
        pool.evictions += 1
        actions.append(Evict(address, pool.bound[address].name))
    all_ready = bool(actions) and all(each.ready for each in pool.actors.values())
    if all_ready and can_grow and now - pool.grown_at > _GROW_EVERY:
        # No queue will be left to justify it when it is ready, so it is kept for a while.
        actions.append(_start(pool, now, kept_for=WAIT_FOR_NEW_ACTOR))
    return actions


def _resize(pool: PoolState, now: float) -> list[Action]:
    empty = [each for each in pool.actors.values() if not each.sessions]
    needed = _empty_actors_needed(pool)
    lacking = min(needed - len(empty), pool.scaling.max_actors - len(pool.actors))
    actions: list[Action] = [_start(pool, now) for _ in range(0 if pool.problem else lacking)]
    # Those still starting go first: they may be waiting for a node that is no longer needed.
    for rank, actor in enumerate(sorted(empty, key=lambda each: not each.ready)):
        if rank < needed:
            actor.needed_at = now
        elif now - actor.needed_at > _KEEP_EMPTY:
            del pool.actors[actor.name]
            actions.append(Stop(actor.name, gently=actor.ready))
    return actions


def _empty_actors_needed(pool: PoolState) -> int:
    alone = _queued_for_own_actor(pool)
    room = sum(max(0, _room_in(pool, each)) for each in pool.actors.values() if each.sessions)
    room += pool.evictions + len(pool.idle)
    places = len(pool.queue) - alone + max(pool.scaling.spare_actors, pool.needs_one) - room
    return alone + math.ceil(max(0, places) / pool.scaling.sessions_per_actor)


def _start(pool: PoolState, now: float, kept_for: float = 0) -> Start:
    pool.started, pool.grown_at = pool.started + 1, now
    name = f"{pool.prefix}{pool.started}"
    pool.actors[name] = Actor(name, now, needed_at=now + kept_for)
    return Start(name)


def _needs_own_actor(pool: PoolState, address: Address) -> bool:
    return pool.crashes[address] >= _ALONE_AFTER_CRASHES


def _queued_for_own_actor(pool: PoolState) -> int:
    return sum(each in pool.queue and _needs_own_actor(pool, each) for each in pool.crashes)


def _room_in(pool: PoolState, actor: Actor) -> int:
    is_taken = actor.solitary and actor.sessions
    return 0 if is_taken else pool.scaling.sessions_per_actor - len(actor.sessions)


def _with_room_for(pool: PoolState, address: Address) -> Actor | None:
    alone = _needs_own_actor(pool, address)
    fitting = (each for each in pool.actors.values() if each.ready and _room_in(pool, each) > 0)
    return next((each for each in fitting if not (alone and each.sessions)), None)


def _give_place(pool: PoolState, address: Address, actor: Actor) -> Grant:
    if not actor.sessions:
        actor.solitary = _needs_own_actor(pool, address)
    _bind(pool, address, actor)
    return Grant(address, actor.name)


def _bind(pool: PoolState, address: Address, actor: Actor) -> None:
    actor.sessions[address] = None
    pool.bound.setdefault(address, actor)


def _unbind(pool: PoolState, address: Address, actor: Actor) -> None:
    actor.sessions.pop(address, None)
    if pool.bound.get(address) is actor:
        del pool.bound[address]
        pool.idle.pop(address, None)


def _refuse_all(pool: PoolState, error: RayAgentError) -> list[Action]:
    refusals: list[Action] = [Refuse(address, error) for address in pool.queue]
    pool.queue.clear()
    return refusals


def _shutting_down() -> Unavailable:
    return Unavailable("This runtime is shutting down.", code="shutting_down")
