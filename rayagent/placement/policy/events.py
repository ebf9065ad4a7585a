"""What can happen to the pool, and what its rules can ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rayagent.core.commands import Address
from rayagent.errors import RayAgentError

# Events


@dataclass(frozen=True, slots=True)
class Wanted:
    address: Address
    at_once: bool = False
    """It takes a place only if one is free and nobody is ahead of it."""
    in_batch: bool = False


@dataclass(frozen=True, slots=True)
class Unwanted:
    address: Address


@dataclass(frozen=True, slots=True)
class NeedsOne:
    """A client that joins waits for one actor, so that code which cannot be loaded is reported."""

    needed: bool


@dataclass(frozen=True, slots=True)
class Discovered:
    """An actor that an earlier directory started."""

    actor: str


@dataclass(frozen=True, slots=True)
class Reported:
    actor: str
    status: Literal["all", "here", "idle", "busy", "gone"]
    """`all` lists every session that is there. It opens each connection, and means ready."""
    addresses: tuple[Address, ...]
    node: str = ""


@dataclass(frozen=True, slots=True)
class EvictionEnded:
    pass


@dataclass(frozen=True, slots=True)
class Lost:
    actor: str
    why: str | RayAgentError
    """An error is the actor's own, and says why it cannot start."""


@dataclass(frozen=True, slots=True)
class Stopped:
    """A `Stop` has been carried out."""

    actor: str


@dataclass(frozen=True, slots=True)
class Measured:
    load: Mapping[str, float]
    """For each node with sessions, the share of its CPUs that was in use."""
    headroom: int = 0
    """How many more actors those nodes have spare CPU and memory for."""


@dataclass(frozen=True, slots=True)
class Draining:
    nodes: frozenset[str]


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
    Wanted
    | Unwanted
    | NeedsOne
    | Discovered
    | Reported
    | EvictionEnded
    | Lost
    | Stopped
    | Measured
    | Draining
    | WasIdle
    | Tick
    | Closed
)

# Actions


@dataclass(frozen=True, slots=True)
class Start:
    actor: str
    avoid: tuple[str, ...] = ()
    """Nodes that it must not run on."""


@dataclass(frozen=True, slots=True)
class Stop:
    actor: str
    gently: bool
    """Let it finish its running writes and hand its sessions over first."""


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
