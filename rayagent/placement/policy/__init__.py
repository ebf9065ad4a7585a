"""The rules of the pool of session actors: who gets a place, and when actors come and go.

`handle` takes one event and the time, updates the pool, and returns what must be done. It does no
I/O and reads no clock. `Pool` carries the actions out, and turns what happens into events.

A place passes through these steps:

    Wanted     a request needs the session awake, and it joins the queue
    Grant      it is bound to an actor with room, which is then told to admit it
    Reported   the actor says that it is here, idle, busy again, and at last gone

Only the actor's report, or its leaving the pool, undoes a binding. Were the pool to undo one by
itself, an admission that is still on its way could put two sessions in one place.

An elastic pool gives a session an empty actor if one is ready, and else a place beside others, so
that nobody waits for a process. With `sessions_per_actor` given, that many fill each actor.

When the queue is longer than the room, idle sessions are evicted first, since one wakes again in
milliseconds and an actor takes seconds to start. A session that was busy in two crashes is a
suspect, and is kept apart from the others. `sizing.py` says when actors start and stop.
"""

from itertools import islice
from typing import assert_never

from rayagent.core.commands import Address
from rayagent.core.fair_queue import Lane
from rayagent.errors import ConfigError, RayAgentError, Unavailable
from rayagent.placement.policy import events as e
from rayagent.placement.policy import sizing
from rayagent.placement.policy.state import MAX_START_TIMEOUT, START_TIMEOUT, Actor, PoolState

WAIT_FOR_NEW_ACTOR = 180.0
_GROW_EVERY = 10.0
"""While sessions take turns in too few places. Starting an actor takes a core from them."""
_MAX_FAILED_STARTS = 5


def handle(pool: PoolState, event: e.Event, now: float) -> list[e.Action]:
    actions = _apply(pool, event, now)
    if pool.closed or _can_wait_for_a_tick(pool, event):
        return actions
    actions += [*_grant(pool, now), *_evict(pool, now), *sizing.move_sessions(pool)]
    return actions + sizing.resize(pool, now)


def is_provided_for(pool: PoolState, address: Address) -> bool:
    """Whether an actor that is still starting will have a place for the queued session."""
    starting = sum(not each.ready for each in pool.counted)
    return address in islice(pool.queue, starting * pool.places_per_actor)


def why_no_place(pool: PoolState) -> Unavailable:
    """For a session that has waited in vain."""
    actors, limit = pool.counted, pool.scaling.max_actors
    if starting := sum(not each.ready for each in actors) * (len(actors) < limit):
        text = (
            f"All {len(pool.bound)} places for sessions are busy, and {starting} more actors have "
            "yet to start. `ray status` shows what the cluster lacks; an actor needs 200 MB of its "
            "`memory` resource."
        )
    else:
        density = "" if pool.is_elastic else ", or raise or leave out sessions_per_actor"
        text = (
            f"All {len(pool.bound)} places for sessions are busy: max_actors is {limit}, and an "
            f"actor takes {pool.places_per_actor}. Try again shortly, or raise "
            f"Scaling(max_actors=){density}."
        )
    return Unavailable(text, code="overloaded", retry_after=2)


def _can_wait_for_a_tick(pool: PoolState, event: e.Event) -> bool:
    """Balancing looks at every actor, which is too much for each step of each session."""
    if isinstance(event, e.Reported) and event.status != "all":
        actor = pool.actors.get(event.actor)
        return bool(actor and len(actor.sessions) > 1 and not (pool.queue or pool.moves_left))
    # A burst is balanced by the tick that follows it, so that its requests are seen together.
    return isinstance(event, e.Wanted | e.Unwanted | e.Discovered)


def _apply(pool: PoolState, event: e.Event, now: float) -> list[e.Action]:
    match event:
        case e.Wanted():
            return _enqueue(pool, event, now)
        case e.Unwanted():
            pool.queue.discard(event.address)
        case e.NeedsOne():
            pool.needs_one, pool.problem = event.needed, None if event.needed else pool.problem
        case e.Discovered(name):
            pool.actors[name] = Actor(name, now, now, now, optional=name.endswith(sizing.OPTIONAL))
        case e.Reported():
            actor = pool.actors.get(event.actor)
            return _take_report(pool, actor, event, now) if actor else []
        case e.EvictionEnded():
            pool.evictions -= 1
        case e.Lost():
            return _lose(pool, event, now) if event.actor in pool.actors else []
        case e.Stopped():
            return [e.Recover(address) for address in pool.leaving.pop(event.actor)]
        case e.Measured():
            return sizing.spread(pool, event, now)
        case e.Draining():
            pool.draining = event.nodes
            return sizing.leave_draining_nodes(pool)
        case e.WasIdle():
            pool.forget_crashes(event.address)
        case e.Tick():
            return sizing.replace_stuck_starts(pool, now)
        case e.Closed():
            pool.closed = True
            return _refuse_all(pool, _shutting_down())
        case _:
            assert_never(event)
    return []


def _enqueue(pool: PoolState, wanted: e.Wanted, now: float) -> list[e.Action]:
    address = wanted.address
    if actor := pool.bound.get(address):
        return [e.Grant(address, actor.name)]
    if wanted.at_once:
        actor = None if pool.closed or pool.queue else _with_room_for(pool, address)
        return [_give_place(pool, address, actor, now)] if actor else []
    if pool.closed:
        return [e.Refuse(address, _shutting_down())]
    pool.queue.add(address, Lane(wanted.in_batch, address.tenant))
    pool.problem = None
    return []


def _take_report(pool: PoolState, actor: Actor, report: e.Reported, now: float) -> list[e.Action]:
    for address in report.addresses:
        if report.status in ("all", "here"):
            pool.bind(address, actor)
        elif report.status == "idle" and pool.bound.get(address) is actor:
            pool.idle[address] = None
        elif report.status == "busy":
            pool.idle.pop(address, None)
        elif report.status == "gone":
            pool.unbind(address, actor)
            pool.forget_crashes(address)
            actor.needed_at = actor.used_at = now
            if pool.moves_left and (actor.node in pool.overloaded or not pool.overloaded):
                pool.moves_left -= 1
    if not actor.ready:
        return _take_into_use(pool, actor, report.node, now)
    # While the connection was down, an admission or a report that one had gone may have been lost.
    # Admitted again, such a session is reported either way.
    missing = actor.sessions.keys() - report.addresses if report.status == "all" else ()
    return [e.Grant(address, actor.name) for address in actor.sessions if address in missing]


def _take_into_use(pool: PoolState, actor: Actor, node: str, now: float) -> list[e.Action]:
    if not actor.optional:
        pool.start_timeout = min(
            max(START_TIMEOUT, 3 * (now - actor.started_at)), MAX_START_TIMEOUT
        )
    actor.ready, actor.optional, actor.node = True, False, node
    actor.needed_at, actor.used_at, pool.failed_starts = now, max(actor.used_at, now), 0
    return sizing.leave_draining_nodes(pool) + sizing.keep_to_the_limit(pool)


def _lose(pool: PoolState, lost: e.Lost, now: float) -> list[e.Action]:
    actor = pool.actors[lost.actor]
    actions: list[e.Action] = [sizing.stop(pool, actor, gently=False)]
    # They are recovered at once, since to kill an actor on a lost node can take long.
    sessions, pool.leaving[actor.name] = pool.leaving[actor.name], ()
    if not pool.closed:
        pool.count_crash(actor.name, sessions)
        actions += map(e.Recover, sessions)
    if actor.optional:
        return actions
    # Actors that were starting side by side count once, since one lost node takes them all.
    if not actor.ready and actor.started_at >= pool.start_failed_at:
        pool.failed_starts, pool.start_failed_at = pool.failed_starts + 1, now
    if isinstance(lost.why, RayAgentError):
        pool.problem = lost.why
    elif not actor.ready and pool.failed_starts >= _MAX_FAILED_STARTS:
        pool.problem = ConfigError(
            "Session actors die as they start. Importing the agents' code may crash or exhaust "
            f"memory on that node. Ray says: {lost.why[:500]}"
        )
    return actions + _refuse_all(pool, pool.problem) if pool.problem else actions


def _grant(pool: PoolState, now: float) -> list[e.Action]:
    actions: list[e.Action] = []
    for address in list(pool.queue):
        if actor := pool.bound.get(address) or _with_room_for(pool, address):
            pool.queue.serve(address)
            actions.append(_give_place(pool, address, actor, now))
        elif address not in pool.groups:
            break
    return actions


def _evict(pool: PoolState, now: float) -> list[e.Action]:
    # A suspect gains nothing from a place among others.
    gets_new_actors = pool.can_grow and pool.places_per_actor > 1
    wanted = len(pool.queue) - (pool.queued_suspects().total() if gets_new_actors else 0)
    actions: list[e.Action] = []
    while pool.idle and pool.evictions < wanted:
        del pool.idle[address := next(iter(pool.idle))]
        pool.evictions += 1
        actions.append(e.Evict(address, pool.bound[address].name))
    all_ready = bool(actions) and all(each.ready for each in pool.counted)
    if all_ready and pool.can_grow and now - pool.grown_at > _GROW_EVERY:
        # No queue will be left to justify it when it is ready, so it is kept for a while.
        actions.append(sizing.start(pool, now, kept_for=WAIT_FOR_NEW_ACTOR))
    return actions


def _with_room_for(pool: PoolState, address: Address) -> Actor | None:
    fitting = [each for each in pool.actors.values() if pool.may_join(address, each)]
    with_its_group = [each for each in fitting if each.group and each.sessions]
    return min(with_its_group or fitting, key=pool.cost_of, default=None)


def _give_place(pool: PoolState, address: Address, actor: Actor, now: float) -> e.Grant:
    if actor.sessions:
        pool.headroom = 0  # The measurement is from before this load.
    else:
        actor.group = pool.groups.get(address, "")
    pool.grants += 1
    actor.latest_grant, pool.granted_at = pool.grants, now
    pool.bind(address, actor)
    return e.Grant(address, actor.name)


def _refuse_all(pool: PoolState, error: RayAgentError) -> list[e.Action]:
    refusals: list[e.Action] = [e.Refuse(address, error) for address in pool.queue]
    pool.queue.clear()
    return refusals


def _shutting_down() -> Unavailable:
    return Unavailable("This runtime is shutting down.", code="shutting_down")
