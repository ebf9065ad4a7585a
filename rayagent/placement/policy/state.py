"""What the directory knows of its session actors and their nodes."""

import math
from collections import Counter
from dataclasses import dataclass, field

from rayagent.core.commands import Address
from rayagent.core.fair_queue import FairQueue
from rayagent.errors import RayAgentError
from rayagent.session.scaling import Scaling, has_elastic_sessions, places_per_actor

START_TIMEOUT, MAX_START_TIMEOUT = 60.0, 600.0
_SUSPECT_AFTER_CRASHES = 2
_GROUPS_OF_SUSPECTS = 8
OVERLOADED_ABOVE = 0.75
_CROWD = 64
"""Up to this many sessions share an actor before another session's own actor is joined."""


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
    group: str = ""
    """Of its sessions, if they are suspects. It then takes no others."""
    latest_grant: int = 0
    """The pool's count of grants when it last got a session."""


@dataclass(slots=True)
class PoolState:
    scaling: Scaling
    prefix: str
    """Of the names of new actors. Each directory has its own, so that no name is used twice."""
    grown_at: float
    home: str = ""
    """The directory's node, which is in use anyway."""
    started: int = 0
    grants: int = 0
    actors: dict[str, Actor] = field(default_factory=dict)
    bound: dict[Address, Actor] = field(default_factory=dict)
    queue: FairQueue[Address] = field(default_factory=FairQueue)
    idle: dict[Address, None] = field(default_factory=dict)
    """Sessions that were idle a moment ago, earliest first. Only their actor is sure."""
    evictions: int = 0
    """How many are under way."""
    leaving: dict[str, tuple[Address, ...]] = field(default_factory=dict)
    """Actors that have left the pool and are not yet gone, with the sessions they hand over."""
    crashes: Counter[Address] = field(default_factory=Counter)
    groups: dict[Address, str] = field(default_factory=dict)
    """For each suspect, the name of the group with which it may share an actor."""
    load: dict[str, float] = field(default_factory=dict)
    """For each node, a moving average of the share of its CPUs that is in use."""
    moves_left: int = 0
    """How many more sessions move before the load is measured again."""
    headroom: int = 0
    """How many more actors the nodes have spare CPU and memory for, as last measured."""
    wanted_for_sharers: int = 0
    """How many empty actors the sessions that share could use, as last measured."""
    granted_at: float = -math.inf
    """When a session last got a place, unless the load has been measured since."""
    draining: frozenset[str] = frozenset()
    start_timeout: float = START_TIMEOUT
    failed_starts: int = 0
    """How many actors in a row have died as they started, each started after the last had died."""
    start_failed_at: float = -math.inf
    problem: RayAgentError | None = None
    """Why actors cannot start. None is started until a new request asks for one."""
    needs_one: bool = False
    closed: bool = False
    is_elastic: bool = field(init=False)
    places_per_actor: int = field(init=False)

    def __post_init__(self) -> None:
        self.is_elastic = has_elastic_sessions(self.scaling)
        self.places_per_actor = places_per_actor(self.scaling)
        self.headroom = self.scaling.spare_actors

    @property
    def counted(self) -> list[Actor]:
        """The actors that are ready, or can be expected to be."""
        return [each for each in self.actors.values() if not each.optional]

    @property
    def can_grow(self) -> bool:
        return len(self.counted) < self.scaling.max_actors and not self.problem

    @property
    def overloaded(self) -> tuple[str, ...]:
        return tuple(node for node, load in self.load.items() if load > OVERLOADED_ABOVE)

    @property
    def awake(self) -> list[Address]:
        return [*self.bound, *(address for each in self.leaving.values() for address in each)]

    def cost_of(self, actor: Actor) -> tuple[int, ...]:
        """Sessions go where this is lowest.

        That is the directory's node if all else is equal, so that others can be given back. In an
        elastic pool it is an empty actor, and else one that is shared already, so that a burst
        leaves alone the sessions that were there before it.
        """
        is_overloaded = self.load.get(actor.node, 0) > OVERLOADED_ABOVE
        count, is_away = len(actor.sessions), actor.node != self.home
        if not self.is_elastic or not count:
            return is_overloaded, False, is_away
        newest_first = -actor.latest_grant if count == 1 else count
        return is_overloaded, True, count >= _CROWD, count == 1, newest_first, is_away

    def room_in(self, actor: Actor) -> int:
        is_taken = actor.group and actor.sessions
        return 0 if is_taken else max(0, self.places_per_actor - len(actor.sessions))

    def may_join(self, address: Address, actor: Actor) -> bool:
        fits = not actor.sessions or actor.group == self.groups.get(address, "")
        return actor.ready and fits and len(actor.sessions) < self.places_per_actor

    def count_crash(self, actor: str, sessions: tuple[Address, ...]) -> None:
        """Each crash splits the suspects further, since an actor for each could be thousands."""
        self.crashes.update(sessions)
        suspects = (each for each in sessions if self.crashes[each] >= _SUSPECT_AFTER_CRASHES)
        for number, address in enumerate(suspects):
            self.groups[address] = f"{actor}/{number % _GROUPS_OF_SUSPECTS}"

    def forget_crashes(self, address: Address) -> None:
        self.crashes.pop(address, None)
        self.groups.pop(address, None)

    def queued_suspects(self) -> Counter[str]:
        """How many of each group."""
        return Counter(group for address, group in self.groups.items() if address in self.queue)

    def bind(self, address: Address, actor: Actor) -> None:
        actor.sessions[address] = None
        self.bound.setdefault(address, actor)

    def unbind(self, address: Address, actor: Actor) -> None:
        actor.sessions.pop(address, None)
        if self.bound.get(address) is actor:
            del self.bound[address]
            self.idle.pop(address, None)
