"""When actors start and stop, and on which nodes.

The pool keeps enough empty actors for its queue and its spare places. An elastic pool has places to
spare in any actor, so its empty ones are a luxury: they start only with CPU and memory that nothing
else wants. Sessions that share move to them between turns, until each has its own.

Three more rules make the pool a good tenant of a cluster:

- Actors ask for no CPU, since they mostly wait. Once a node's CPUs are really busy, an optional
  actor is started that must not run on such a node. If there is no other, the autoscaler sees that
  it cannot be placed, and adds one. Sessions then move there between turns.
- A node with any actor is never idle, so spare actors do not stay on a node that has no session.
- The actors of a node that is being drained hand their sessions over.
"""

import math
from itertools import islice

from rayagent.placement.policy.events import Action, Evict, Measured, Start, Stop
from rayagent.placement.policy.state import MAX_START_TIMEOUT, OVERLOADED_ABOVE, Actor, PoolState

OPTIONAL = "-optional"
"""Ends the name of an actor that was started as optional, for a later directory to see."""
_KEEP_EMPTY = 15.0
_SHARE_MOVED_AT_ONCE = 0.1
_SETTLED_AFTER = 0.5
"""A session that takes a spare actor may be the first of a burst, which needs the CPU."""
_STARTS_PER_IDLE_CORE = 2
"""Between two measurements. An actor and its worker take about two seconds of a core."""
_MEMORY_SHARE, _ACTOR_WITH_WORKER = 0.5, 200 << 20


def headroom_of(load: float, cpus: float, memory_used: float, memory: float) -> int:
    """How many more actors a node can take and still have room for everything else."""
    by_cpu = (OVERLOADED_ABOVE - load) * cpus * _STARTS_PER_IDLE_CORE
    return max(0, int(min(by_cpu, (_MEMORY_SHARE * memory - memory_used) / _ACTOR_WITH_WORKER)))


def start(pool: PoolState, now: float, kept_for: float = 0, optional: bool = False) -> Start:
    pool.started, pool.grown_at = pool.started + 1, now
    name, overloaded = f"{pool.prefix}{pool.started}{OPTIONAL * optional}", pool.overloaded
    has_choice = any(each.ready and each.node not in overloaded for each in pool.actors.values())
    pool.actors[name] = Actor(name, now, now + kept_for, now, optional=optional)
    return Start(name, avoid=overloaded if optional or has_choice else ())


def stop(pool: PoolState, actor: Actor, gently: bool) -> Stop:
    del pool.actors[actor.name]
    pool.leaving[actor.name] = tuple(actor.sessions)
    for address in list(actor.sessions):
        pool.unbind(address, actor)
    return Stop(actor.name, gently)


def leave_draining_nodes(pool: PoolState) -> list[Action]:
    on_them = [each for each in pool.actors.values() if each.node in pool.draining]
    return [stop(pool, each, gently=True) for each in on_them]


def keep_to_the_limit(pool: PoolState) -> list[Action]:
    """An optional actor that has become ready takes the place of one on an overloaded node."""
    # An earlier directory's actor that has yet to report only looks empty.
    known = [each for each in pool.counted if each.ready or each.name.startswith(pool.prefix)]
    if len(known) <= pool.scaling.max_actors:
        return []
    worst = max(known, key=lambda each: (each.node in pool.overloaded, -len(each.sessions)))
    return [stop(pool, worst, gently=worst.ready)]


def replace_stuck_starts(pool: PoolState, now: float) -> list[Action]:
    """The timeout grows, in case the application's imports or a new node really take that long."""
    starting = [each for each in pool.actors.values() if not each.ready]
    stuck = [
        each
        for each in starting
        if now - each.started_at > (MAX_START_TIMEOUT if each.optional else pool.start_timeout)
    ]
    if any(not each.optional for each in stuck):
        pool.start_timeout = min(2 * pool.start_timeout, MAX_START_TIMEOUT)
    return [stop(pool, each, gently=False) for each in stuck]


def resize(pool: PoolState, now: float) -> list[Action]:
    empty = [each for each in pool.actors.values() if not each.sessions]
    needed = _empty_actors_needed(pool)
    wanted = max(needed, _empty_actors_wanted(pool))
    actions = _start_empty_actors(pool, needed, wanted, now)
    # Those still starting go first: they may be waiting for a node that is no longer needed.
    empty.sort(key=lambda each: (each.optional, not each.ready, pool.cost_of(each)))
    for rank, actor in enumerate(empty):
        if rank < wanted and not actor.optional:
            actor.needed_at = now
            actions += _move_if_it_holds_a_node(pool, actor, now)
        elif now - actor.needed_at > _KEEP_EMPTY:
            actions.append(stop(pool, actor, gently=actor.ready))
    return actions


def spread(pool: PoolState, measured: Measured, now: float) -> list[Action]:
    """Take in each node's load, and decide how many sessions move to other actors."""
    # To move a node's only session would only move the load.
    pool.load = {
        node: (pool.load.get(node, 0) + load) / 2
        for node, load in measured.load.items()
        if _sessions_on(pool, node) > 1
    }
    pool.moves_left = pool.wanted_for_sharers = 0
    pool.headroom, pool.granted_at = measured.headroom, -math.inf
    if pool.closed:
        return []
    if not (overloaded := pool.overloaded):
        _plan_own_actors(pool)
        return []
    roomy = [
        each for each in pool.actors.values() if each.node not in overloaded and pool.room_in(each)
    ]
    if not roomy:
        # At the limit, an actor that has its node to itself would only be exchanged for another.
        nodes = [each.node for each in pool.actors.values() if each.node in overloaded]
        is_useful = pool.can_grow or (len(set(nodes)) < len(nodes) and not pool.problem)
        return [start(pool, now, optional=True)] if is_useful else []
    roomy[0].needed_at = max(roomy[0].needed_at, now)
    room = sum(pool.room_in(each) for each in roomy if each.ready)
    share = _SHARE_MOVED_AT_ONCE * sum(_sessions_on(pool, node) for node in overloaded)
    pool.moves_left = min(room, math.ceil(share))
    return []


def move_sessions(pool: PoolState) -> list[Action]:
    """Off overloaded nodes, or else out of shared actors, in the moment that each falls idle."""
    # An eviction is refused if the session is busy again, so a move counts once it has gone.
    if (wanted := pool.moves_left - pool.evictions) <= 0:
        return []
    overloaded = pool.overloaded

    def is_cramped(actor: Actor) -> bool:
        return actor.node in overloaded if overloaded else len(actor.sessions) > 1

    moving = list(islice((each for each in pool.idle if is_cramped(pool.bound[each])), wanted))
    for address in moving:
        del pool.idle[address]
    pool.evictions += len(moving)
    return [Evict(address, pool.bound[address].name) for address in moving]


def _plan_own_actors(pool: PoolState) -> None:
    """Put idle sessions that share to sleep, but only as many as there are empty actors.

    One that wakes again takes such an actor. One that does not leaves it empty, so no more start.
    """
    shared = [each for each in pool.actors.values() if len(each.sessions) > 1]
    if pool.is_elastic and shared:
        idle = sum(len(pool.bound[each].sessions) > 1 for each in pool.idle)
        surplus = sum(len(each.sessions) - 1 for each in shared)
        pool.wanted_for_sharers = max(1, surplus - idle)
        empty = sum(each.ready and not each.sessions for each in pool.actors.values())
        pool.moves_left = min(empty, surplus)


def _start_empty_actors(pool: PoolState, needed: int, wanted: int, now: float) -> list[Action]:
    present = sum(not each.sessions for each in pool.counted)
    count = max(0, needed - present)
    if not pool.bound:
        pool.headroom = pool.scaling.spare_actors
    # The first actor starts alone, since a caller is waiting for it.
    is_usable = any(each.ready for each in pool.actors.values())
    if is_usable and not pool.queue and now - pool.granted_at >= _SETTLED_AFTER:
        extra = max(0, min(wanted - present - count, pool.headroom))
        count, pool.headroom = count + extra, pool.headroom - extra
    allowed = 0 if pool.problem else pool.scaling.max_actors - len(pool.counted)
    return [start(pool, now) for _ in range(min(count, allowed))]


def _move_if_it_holds_a_node(pool: PoolState, spare: Actor, now: float) -> list[Action]:
    is_away = spare.ready and spare.node != pool.home and not (pool.problem or pool.overloaded)
    if not is_away or now - spare.used_at <= _KEEP_EMPTY or _sessions_on(pool, spare.node):
        return []
    stopped, successor = stop(pool, spare, gently=True), start(pool, now)
    # Ray prefers the directory's node. If that has no room, a second try would be no better.
    pool.actors[successor.actor].used_at = math.inf
    return [stopped, successor]


def _empty_actors_needed(pool: PoolState) -> int:
    suspects = pool.queued_suspects()
    room = sum(pool.room_in(each) for each in pool.actors.values() if each.sessions)
    room += pool.evictions + len(pool.idle)
    places = (
        len(pool.queue) - suspects.total() - room + max(pool.scaling.spare_actors, pool.needs_one)
    )
    return len(suspects) + math.ceil(max(0, places) / pool.places_per_actor)


def _empty_actors_wanted(pool: PoolState) -> int:
    for_sharers = pool.wanted_for_sharers if pool.bound else 0
    return max(pool.scaling.spare_actors, for_sharers) if pool.is_elastic else 0


def _sessions_on(pool: PoolState, node: str) -> int:
    return sum(len(each.sessions) for each in pool.actors.values() if each.node == node)
