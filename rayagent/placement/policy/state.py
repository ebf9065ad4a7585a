"""What the directory knows of its session actors and their nodes."""

import math
from collections import Counter
from dataclasses import dataclass, field

from rayagent.core.commands import Address
from rayagent.errors import RayAgentError
from rayagent.session.scaling import Scaling

START_TIMEOUT, MAX_START_TIMEOUT = 60.0, 600.0
_ALONE_AFTER_CRASHES = 2
_OVERLOADED_ABOVE = 0.75


@dataclass(slots=True)
class Actor:
    name: str
    started_at: float
    needed_at: float
    used_at: float
    """When it last had a session."""
    ready: bool = False
    node: str = ""
    """Known once it is ready."""
    optional: bool = False
    """It waits for a node that may never come, so nothing counts on it until it is ready."""
    sessions: dict[Address, None] = field(default_factory=dict)
    exclusive: bool = False


@dataclass(slots=True)
class PoolState:
    scaling: Scaling
    prefix: str
    """Of the names of new actors. Each directory has its own, so that no name is used twice."""
    grown_at: float
    home: str = ""
    """The directory's node, which is in use anyway."""
    started: int = 0
    actors: dict[str, Actor] = field(default_factory=dict)
    bound: dict[Address, Actor] = field(default_factory=dict)
    queue: dict[Address, None] = field(default_factory=dict)
    idle: dict[Address, None] = field(default_factory=dict)
    """Sessions that were idle a moment ago, earliest first. Only their actor is sure."""
    evictions: int = 0
    """How many are under way."""
    leaving: dict[str, tuple[Address, ...]] = field(default_factory=dict)
    """Actors that have left the pool and are not yet gone, with the sessions they hand over."""
    crashes: Counter[Address] = field(default_factory=Counter)
    load: dict[str, float] = field(default_factory=dict)
    """For each node, a moving average of the share of its CPUs that is in use."""
    moves_left: int = 0
    """How many more sessions leave overloaded nodes before the load is measured again."""
    draining: frozenset[str] = frozenset()
    start_timeout: float = START_TIMEOUT
    failed_starts: int = 0
    """How many actors in a row have died as they started, each started after the last had died."""
    start_failed_at: float = -math.inf
    problem: RayAgentError | None = None
    """Why actors cannot start. None is started until a new request asks for one."""
    needs_one: bool = False
    closed: bool = False

    @property
    def counted(self) -> list[Actor]:
        """The actors that are ready, or can be expected to be."""
        return [each for each in self.actors.values() if not each.optional]

    @property
    def can_grow(self) -> bool:
        return len(self.counted) < self.scaling.max_actors and not self.problem

    @property
    def overloaded(self) -> tuple[str, ...]:
        return tuple(node for node, load in self.load.items() if load > _OVERLOADED_ABOVE)

    @property
    def awake(self) -> list[Address]:
        return [*self.bound, *(address for each in self.leaving.values() for address in each)]

    def cost_of(self, actor: Actor) -> tuple[bool, bool]:
        """Sessions go where this is lowest, so that other nodes empty and can be given back."""
        return self.load.get(actor.node, 0) > _OVERLOADED_ABOVE, actor.node != self.home

    def room_in(self, actor: Actor) -> int:
        is_taken = actor.exclusive and actor.sessions
        return 0 if is_taken else max(0, self.scaling.sessions_per_actor - len(actor.sessions))

    def needs_own_actor(self, address: Address) -> bool:
        return self.crashes[address] >= _ALONE_AFTER_CRASHES

    def queued_for_own_actor(self) -> int:
        return sum(each in self.queue and self.needs_own_actor(each) for each in self.crashes)

    def bind(self, address: Address, actor: Actor) -> None:
        actor.sessions[address] = None
        self.bound.setdefault(address, actor)

    def unbind(self, address: Address, actor: Actor) -> None:
        actor.sessions.pop(address, None)
        if self.bound.get(address) is actor:
            del self.bound[address]
            self.idle.pop(address, None)
