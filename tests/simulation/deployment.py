"""A deployment as on Ray: the real directory, session actors, supervisor, router and RPC, over a
network that delays and is cut, among processes that stall and die, on nodes that are
overloaded, drained and added."""

import asyncio
import pickle
from functools import partial

from rayagent.core.api.schemas import ActorInfo
from rayagent.execution.pacing import Pacing
from rayagent.execution.supervisor import FORGOTTEN, WriteSupervisor
from rayagent.placement.directory import Directory
from rayagent.placement.interfaces import DIRECTORY, DirectoryClient, Load
from rayagent.placement.router import Router
from rayagent.placement.session_actor import SessionActor
from rayagent.placement.supervisors import (
    SUPERVISOR,
    SupervisorCalls,
    Supervisors,
    Ticket,
    supervisor_on,
)
from rayagent.rpc import Died, Disconnected, Server
from rayagent.session.dependencies import Executor
from rayagent.session.service.commands import Service
from tests.simulation.loop import Gone, Process
from tests.simulation.sites import Calls, Clock, Site, dependencies

HEAD = "node0"
"""Where clients run. It is never drained."""
_NEW_NODE_TAKES = 5
_LOST_NODE_ENDS_AFTER = 4


class Member:
    """A process on the network."""

    def __init__(self, sim, kind, node=HEAD):
        self.node = node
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
    def __init__(self, deployment, name, make, node=HEAD):
        super().__init__(deployment.sim, name.partition("-")[0], node)
        self.deployment, self.name, self._make = deployment, name, make
        self.target = self.process.run(make, self)
        self.server = Server(self.target)
        deployment.actors[name] = self
        self.sim.note(f"starts {self.process.name} as {name} on {node}")

    def crash(self, restart=True):
        if not self.process.dead:
            self.process.crash()
            self.release_name(restart)

    def release_name(self, restart=True):
        if self.deployment.actors.get(self.name) is self:
            del self.deployment.actors[self.name]
            if restart and self.name == DIRECTORY:
                Actor(self.deployment, self.name, self._make, self.deployment.pick_node())


class Deployment:
    def __init__(self, sim):
        self.sim, self.name = sim, sim.name("deployment")
        self.actors = {}
        self.wedged_starts = 0
        """How many of the next session actors never finish starting."""
        self.clock = Clock(sim)
        self.nodes, self.draining, self.overloaded_until = [HEAD], set(), {}
        self.can_add_nodes, self.headroom = False, 2
        self.lost = set()
        self.broken_at = []
        """When a connection between living processes broke."""

    @property
    def session_actors(self):
        return [each for each in self.actors.values() if isinstance(each.target, SessionActor)]

    @property
    def supervisors(self):
        return [each for name, each in self.actors.items() if name.startswith(SUPERVISOR)]

    def lose_supervisor(self):
        if self.supervisors:
            self.sim.random.choice(self.supervisors).crash()

    async def audit_keys(self):
        """As the directory would within the hour."""
        if directory := self.actors.get(DIRECTORY):
            await directory.process.call(directory.target._keys.audit_all())

    def add_node(self):
        self.nodes.append(self.sim.name("node"))
        return self.nodes[-1]

    def pick_node(self, avoid=()):
        usable = [each for each in self.nodes if each not in (*avoid, *self.draining)]
        return self.sim.random.choice(usable) if usable else None

    def drain(self, node, deadline=None):
        """With no deadline, the node stays until it is empty."""
        if node != HEAD and node not in self.draining:
            self.draining.add(node)
            self.add_node()
            if deadline is not None:
                self.sim.later(deadline, self._end, node)

    def give_up(self, node, heals_after):
        """Take a node that is cut off for dead. Its actors run on until just after it is back."""
        self.nodes.remove(node)
        self.lost.add(node)
        for actor in self.on(node):
            actor.partition(heals_after)
            actor.release_name()
            self.sim.later(heals_after + _LOST_NODE_ENDS_AFTER, actor.crash)

    def overload(self, node, seconds):
        self.overloaded_until[node] = self.sim.now + seconds

    def on(self, node):
        return [each for each in self.actors.values() if each.node == node]

    def _end(self, node):
        for actor in self.on(node):
            actor.crash()

    def some_actor(self):
        return self.sim.random.choice(list(self.actors.values())) if self.actors else None

    def directory(self, actor):
        sim = self.sim
        return Directory(
            Cluster(self, actor),
            self._deps(None),
            sim.registry.agents,
            sim.scaling,
            None,
            sim.fleet,
        )

    def supervisor(self, actor):
        def new_ticket():
            actor.issued.add(ticket := str(Ticket(self.name, actor.name, self.sim.token())))
            return ticket

        calls, actor.issued = Calls(self.sim), set()
        supervisor = WriteSupervisor(calls.run, new_ticket)
        calls.begin = supervisor.begin
        return SupervisorCalls(supervisor, partial(asyncio.sleep, 0), partial(self._exit, actor))

    def _exit(self, actor):
        self.sim.note("retires")
        if not actor.target._retiring:  # Once its deployment has left, it waits only briefly.
            self.sim.placement.observe_retirement(actor)
        actor.crash()

    def session_actor(self, actor):
        sim, cluster = self.sim, Cluster(self, actor)
        is_wedged, self.wedged_starts = self.wedged_starts > 0, max(0, self.wedged_starts - 1)

        async def prepare(keys):
            await (asyncio.Event().wait() if is_wedged else asyncio.sleep(sim.random.random()))
            calls = Calls(sim)
            calls.supervisor = WatchedSupervisors(cluster)
            return self._deps(
                Executor(sim.registry, calls, keys, pacing=Pacing(DirectoryClient(cluster)))
            )

        info = ActorInfo(id=actor.name, node=actor.node, pid=0)
        return WatchedSessionActor(cluster, DirectoryClient(cluster), sim.scaling, info, prepare)

    def _deps(self, executor):
        return dependencies(self.sim, self.name, executor, self.clock)


class WatchedSessionActor(SessionActor):
    async def admit(self, address):
        await super().admit(address)
        self._cluster.member.sim.placement.observe_admission(self._cluster.member)


class WatchedSupervisors(Supervisors):
    async def rejoin(self, ticket, cancel, emit):
        ending = await super().rejoin(ticket, cancel, emit)
        if ending == FORGOTTEN:
            self._cluster.member.sim.placement.observe_lost_write(self._cluster.member, ticket)
        return ending


class Cluster:
    """The deployment as one of its processes sees it."""

    is_connected = True

    def __init__(self, deployment, member):
        self.deployment, self.member, self.node = deployment, member, member.node

    def find(self, name, deployment=""):
        is_ours = deployment in ("", self.deployment.name)
        return Transport(self, lambda: self.deployment.actors.get(name) if is_ours else None)

    def start_directory(self):
        return Transport(self, partial(self._started, DIRECTORY, self.deployment.directory, None))

    def start_supervisor(self):
        return Transport(
            self,
            partial(self._started, supervisor_on(self.node), self.deployment.supervisor, self.node),
        )

    def start_session_actor(self, name, avoid):
        deployment = self.deployment
        if self.node in deployment.lost:
            return Transport(self, lambda: None)
        if node := deployment.pick_node(avoid):
            actor = self._started(name, deployment.session_actor, node)
            return Transport(self, lambda: actor)
        return PendingTransport(self, name)

    async def draining_nodes(self):
        return frozenset(self.deployment.draining)

    async def node_is_lost(self):
        await self.reach(self.member)
        return self.node in self.deployment.lost

    async def node_load(self):
        is_overloaded = self.deployment.overloaded_until.get(self.node, 0) > self.member.sim.now
        return Load(1.0, 0) if is_overloaded else Load(0.1, self.deployment.headroom)

    async def move_directory(self):
        self.member.crash()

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
            sim.placement.observe_kill(self.member, actor, restart)
            actor.crash(restart)

    async def reach(self, other):
        """A partition holds a message up, as on TCP, or breaks its connection."""
        sim = self.deployment.sim
        await asyncio.sleep(sim.latency())
        while (cut := max(self.member.cut_until, other.cut_until) - sim.now) > 0:
            if other is not self.member and sim.random.random() < 0.3:
                self.deployment.broken_at.append(sim.now)
                raise Disconnected("The network is down.")
            await asyncio.sleep(min(cut, 5))

    def _started(self, name, make, node):
        deployment = self.deployment
        if name in deployment.actors or node in deployment.draining:
            return deployment.actors.get(name)
        return Actor(deployment, name, make, node or deployment.pick_node())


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
        if answer is None:
            self._cluster.deployment.broken_at.append(actor.sim.now)
        return answer

    async def until_in_cluster(self):
        await asyncio.sleep(self._cluster.member.cut_until - self._cluster.member.sim.now)

    async def kill(self):
        actor = self._actor or self._look_up()
        if not await self._cluster.node_is_lost():
            self._cluster.kill(actor, restart=True)


class PendingTransport(Transport):
    """To an actor that fits on no node. An autoscaler, if there is one, adds a node for it."""

    def __init__(self, cluster, name):
        super().__init__(cluster, lambda: self._placed)
        self._name, self._placed, self._decided = name, None, asyncio.Event()
        if cluster.deployment.can_add_nodes:
            asyncio.get_running_loop().call_later(_NEW_NODE_TAKES, self._place)

    async def exchange(self, *message):
        await self._decided.wait()
        return await super().exchange(*message)

    async def kill(self):
        self._decided.set()
        await super().kill()

    def _place(self):
        if not self._decided.is_set():
            deployment = self._cluster.deployment
            node = deployment.add_node()
            self._placed = Actor(deployment, self._name, deployment.session_actor, node)
            self._decided.set()


class ClientSite(Member, Site):
    """A runtime on a deployment. Its sessions outlive it."""

    def __init__(self, sim, deployment, runtime=None, sweep=True):
        Member.__init__(self, sim, "client")
        self.cluster, self.runtime, self.is_up = deployment, deployment.name, True
        self.clock = deployment.clock
        cluster = Cluster(deployment, self)
        self.hosting = self.process.run(Router, cluster, self.process.name, sweep, pickle.dumps)
        self.service = Service(sim.bucket, self.hosting, sim.registry, sim.scaling.max_wait)

    async def _close(self):
        await self.hosting.close(hand_over=self.sim.random.random() < 0.5)
        self.process.crash()
