"""How sessions and calls are laid out on processes."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rayagent.core.limits import Settings


class Scaling(Settings):
    """Times are seconds."""

    sessions_per_actor: PositiveInt = 1
    calls_per_worker: PositiveInt = 1
    """Above 1, model calls and tools that need no process of their own share async workers."""
    idle_timeout: NonNegativeFloat = 30
    """A session with nothing to do goes to sleep after this long."""
    spare_actors: NonNegativeInt = 2
    """Places kept ready, so that a waking session waits for no process. An idle one's counts."""
    max_actors: PositiveInt = 64
    max_wait: NonNegativeFloat = 15
    """How long a request waits for a place, or for another runtime, before it is refused."""
    drain_timeout: PositiveFloat = 30
    """How long running writes get to finish at shutdown, and on a node that is drained."""
    replica_idle_timeout: PositiveFloat = 300
    """A tool's replica ends after this long without a call, which frees its GPU and its node."""
