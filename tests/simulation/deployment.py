"""A deployment as on Ray: the real directory, session actors, keeper, router and RPC, over a
network that delays and is cut, among processes that stall and die."""

import asyncio
from functools import partial

from rayagent.core.api.schemas import ActorInfo
from rayagent.placement.directory import Directory
from rayagent.placement.interfaces import DIRECTORY, DirectoryClient
from rayagent.placement.keepers import KeeperCalls, Keepers, Ticket
from rayagent.placement.router import Router
from rayagent.placement.session_actor import SessionActor
from rayagent.rpc import Died, Disconnected, Server
from rayagent.session.keeper import Keeper
from rayagent.session.service import Service
from rayagent.session.world import Crew, World
from tests.simulation.loop import Gone, Process
from tests.simulation.sites import Calls, Clock, Site

KEEPER = "keeper"


class Member:
    """A process on the network."""

    def __init__(self, sim, kind):
        self.sim, self.process = sim, Process(sim.loop, sim.name(kind), owner=self)
        self.stalls, self.partitions, self.cut_until = [], [], 0

    def pause(self, seconds):
        self.stalls.append((self.sim.now, self.sim.now + seconds))
        self.process.pause()
        self.sim.later(seconds, self.process.resume)

    def partition(self, seconds):
        """From the other actors. It still reaches the store."""
        self.cut_until = max(self.cut_until, self.sim.now + seconds)
        self.partitions.append((self.sim.now, self.sim.now + seconds))


class Actor(Member):
    def __init__(self, deployment, name, make):
        super().__init__(deployment.sim, name.partition("-")[0])
        self.deployment, self.name, self._make = deployment, name, make
        self.target = self.process.run(make, self)
        self.server = Server(self.target)
        deployment.actors[name] = self
        self.sim.note(f"starts {self.process.name} as {name}")

    def crash(self, restart=True):
        if not self.process.dead:
            self.process.crash()
            del self.deployment.actors[self.name]
            if restart and self.name == DIRECTORY:
                Actor(self.deployment, self.name, self._make)


class Deployment:
    def __init__(self, sim):
        self.sim, self.name = sim, sim.name("deployment")
        self.actors = {}
        self.wedged_starts = 0
        """How many of the next session actors never finish starting."""
        self.clock = Clock(sim)

    @property
    def session_actors(self):
        return [each for each in self.actors.values() if isinstance(each.target, SessionActor)]

    def lose_keeper(self):
        if KEEPER in self.actors:
            self.actors[KEEPER].crash()

    def some_actor(self):
        return self.sim.random.choice(list(self.actors.values())) if self.actors else None

    def directory(self, actor):
        sim = self.sim
        return Directory(
            Cluster(self, actor), self._world(None), sim.registry.agents, sim.scaling, None
        )

    def keeper(self, actor):
        calls = Calls(self.sim)
        keeper = Keeper(calls.run, lambda: str(Ticket(self.name, KEEPER, self.sim.token())))
        calls.begin = keeper.begin
        return KeeperCalls(keeper, partial(asyncio.sleep, 0))

    def session_actor(self, actor):
        sim, cluster = self.sim, Cluster(self, actor)
        is_wedged, self.wedged_starts = self.wedged_starts > 0, max(0, self.wedged_starts - 1)

        async def prepare():
            await (asyncio.Event().wait() if is_wedged else asyncio.sleep(sim.random.random()))
            calls = Calls(sim)
            calls.keeper = Keepers(cluster)
            return self._world(Crew(sim.registry, calls))

        info = ActorInfo(id=actor.name, node="node", pid=0)
        return SessionActor(cluster, DirectoryClient(cluster), sim.scaling, info, prepare)

    def _world(self, crew):
        return World(self.sim.bucket, self.name, crew, self.clock.now, self.sim.token)


class Cluster:
    """The deployment as one of its processes sees it."""

    is_connected = True

    def __init__(self, deployment, member):
        self.deployment, self.member = deployment, member

    def find(self, name, deployment=""):
        is_ours = deployment in ("", self.deployment.name)
        return Transport(self, lambda: self.deployment.actors.get(name) if is_ours else None)

    def start_directory(self):
        return Transport(self, partial(self._started, DIRECTORY, self.deployment.directory))

    def start_keeper(self):
        return Transport(self, partial(self._started, KEEPER, self.deployment.keeper))

    def start_session_actor(self, name):
        actor = self._started(name, self.deployment.session_actor)
        return Transport(self, lambda: actor)

    async def actor_names(self):
        await self.reach(self.member)
        return list(self.deployment.actors)

    async def remove(self, name):
        await self.reach(self.member)
        self.kill(self.deployment.actors.get(name), restart=False)

    def kill(self, actor, restart):
        if actor and not actor.process.dead:
            sim = self.deployment.sim
            sim.note(f"kills {actor.process.name}")
            sim.placement.witness_kill(self.member, actor, restart)
            actor.crash(restart)

    async def reach(self, other):
        """A partition holds a message up, as on TCP, or breaks its connection."""
        sim = self.deployment.sim
        await asyncio.sleep(sim.latency())
        while (cut := max(self.member.cut_until, other.cut_until) - sim.now) > 0:
            if other is not self.member and sim.random.random() < 0.3:
                raise Disconnected("The network is down.")
            await asyncio.sleep(min(cut, 5))

    def _started(self, name, make):
        return self.deployment.actors.get(name) or Actor(self.deployment, name, make)


class Transport:
    def __init__(self, cluster, look_up):
        self._cluster, self._look_up, self._actor = cluster, look_up, None

    async def exchange(self, *message):
        actor = self._actor = self._actor or self._look_up()
        try:
            await self._cluster.reach(actor or self._cluster.member)
            if actor is None:
                raise Gone
            answer = await actor.process.call(actor.server.exchange(*message))
        except Gone:
            self._actor = None if self._actor is actor else self._actor
            raise Died("It is gone.") from None
        await self._cluster.reach(actor)
        return answer

    async def kill(self):
        actor = self._actor or self._look_up()
        await self._cluster.reach(self._cluster.member)
        self._cluster.kill(actor, restart=True)


class ClientSite(Member, Site):
    """A runtime on a deployment. Its sessions outlive it."""

    def __init__(self, sim, deployment, runtime=None, sweep=True):
        Member.__init__(self, sim, "client")
        self.cluster, self.runtime, self.is_up = deployment, deployment.name, True
        self.clock = deployment.clock
        cluster = Cluster(deployment, self)
        self.hosting = self.process.run(Router, cluster, self.process.name, sweep, None)
        self.service = Service(sim.bucket, self.hosting, sim.registry, sim.scaling.max_wait)

    async def _close(self):
        await self.hosting.close(hand_over=self.sim.random.random() < 0.5)
        self.process.crash()
