"""How sessions and calls are laid out on processes."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rayagent.core.settings import Settings

_MOST_SESSIONS_PER_ACTOR = 2000
_WAIT_AT_THE_LIMIT = 1.0


class Scaling(Settings):
    """Times are seconds.

    Left out, the first two are only the aim: sessions and calls share processes whenever they would
    otherwise wait for one. Given, even as 1, they are fixed.
    """

    sessions_per_actor: PositiveInt = 1
    calls_per_worker: PositiveInt = 1
    """Above 1, model calls and tools that need no process of their own share async workers."""
    idle_timeout: NonNegativeFloat = 30
    """A session with nothing to do goes to sleep after this long."""
    spare_actors: NonNegativeInt = 2
    """Kept ready for sessions that wake. With `sessions_per_actor` given, this counts places."""
    max_actors: PositiveInt = 64
    max_wait: NonNegativeFloat = 15
    """How long a request waits for a place, or for another runtime, before it is refused. If
    neither this nor `sessions_per_actor` is given, a full pool refuses after 1 s."""
    drain_timeout: PositiveFloat = 30
    """How long running writes get to finish at shutdown, and on a node that is drained."""
    replica_idle_timeout: PositiveFloat = 300
    """A tool's replica ends after this long without a call, which frees its GPU and its node."""


def has_elastic_sessions(scaling: Scaling) -> bool:
    return "sessions_per_actor" not in scaling.model_fields_set


def has_elastic_calls(scaling: Scaling) -> bool:
    return "calls_per_worker" not in scaling.model_fields_set


def places_per_actor(scaling: Scaling) -> int:
    elastic = has_elastic_sessions(scaling)
    return _MOST_SESSIONS_PER_ACTOR if elastic else scaling.sessions_per_actor


def wait_for_a_place(scaling: Scaling) -> float:
    """An elastic pool is full only when it is far behind, and a queue would add to that."""
    is_chosen = "max_wait" in scaling.model_fields_set or not has_elastic_sessions(scaling)
    return scaling.max_wait if is_chosen else _WAIT_AT_THE_LIMIT
