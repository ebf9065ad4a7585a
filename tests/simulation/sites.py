"""Where runtimes run: processes that are restarted, and clusters that each have a supervisor."""

import asyncio
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from rayagent.core.replies import Capacity
from rayagent.errors import Unavailable
from rayagent.execution.calls import ask_model, run_timed
from rayagent.execution.registry import AgentRegistry
from rayagent.execution.supervisor import FORGOTTEN, WriteSupervisor
from rayagent.execution.work import ModelWork, WorkerLost, perform
from rayagent.index.pending import PendingUpdates
from rayagent.session.dependencies import Dependencies, Executor
from rayagent.session.in_process import InProcess
from rayagent.session.service.commands import Service
from rayagent.session.store_only import store_for
from tests.simulation.loop import Gone, Process

EPOCH = 1_800_000_055
"""Five seconds before a full minute, when a cron schedule is due."""
CLOCK_TICK = 0.0001
"""As on a real clock, no two readings are the same."""


class Clock:
    def __init__(self, sim):
        self._sim, self.skew = sim, 0

    def now(self):
        self.skew += CLOCK_TICK
        return EPOCH + self._sim.now + self.skew


def dependencies(sim, runtime, executor, clock):
    # The context says which process a task belongs to, so jobs must inherit it.
    return Dependencies(
        sim.bucket,
        runtime,
        executor,
        clock.now,
        sim.token,
        updates=PendingUpdates(notifies=sim.fleet.webhook is not None),
        new_context=copy_context,
    )


class Calls:
    """Model calls and reads. Whoever makes one gives it a `supervisor`, or a `begin`."""

    def __init__(self, sim):
        self._sim = sim

    async def ask(self, work, emit, _lane):
        return await ask_model(self._perform, work, emit)

    async def run(self, work, emit):
        return await run_timed(self._perform, work, emit)

    async def capacity(self, model):
        await asyncio.sleep(self._sim.latency())
        return Capacity(context_window=100_000, max_output_tokens=4096)

    async def registry(self):
        return self._sim.registry

    async def store(self):
        return self._sim.bucket

    async def _perform(self, work, emit):
        """In the process that asks, since a task dies with its owner."""
        sim = self._sim
        target = "the model" if isinstance(work, ModelWork) else work.context.call_id
        lifetime = sim.random.uniform(0, 0.5) if sim.faults.strikes("lost worker", target) else None
        try:
            async with asyncio.timeout(lifetime):
                await asyncio.sleep(sim.latency())
                if isinstance(work, ModelWork):
                    return await sim.model.reply(work.prompt, emit)
                return await sim.ledger.watching(perform(work, emit, self))
        except TimeoutError:
            raise WorkerLost from None


class Cluster(Calls):
    """With a supervisor that is reached without RPC, and knows nothing of another's tickets."""

    def __init__(self, sim):
        super().__init__(sim)
        self.supervisor = self
        self._start_supervisor()

    def lose_supervisor(self):
        self._process.crash()
        self._start_supervisor()

    async def issue(self):
        while True:
            with suppress(Gone):
                return await self._ask_supervisor("issue")

    async def launch(self, work, emit):
        with suppress(Gone):
            return await self._ask_supervisor("launch", work, partial(Process.current().post, emit))
        return FORGOTTEN

    async def rejoin(self, ticket, cancel, emit):
        with suppress(Gone):
            relay = partial(Process.current().post, emit)
            return await self._ask_supervisor("rejoin", ticket, cancel, relay)
        return FORGOTTEN

    def forget(self, ticket):
        self._process.post(self._supervisor.forget, ticket)

    async def begin(self, ticket):
        return await self._supervisor.begin(ticket)

    def _start_supervisor(self):
        self._process = Process(self._sim.loop, self._sim.name("supervisor"))
        self._supervisor = WriteSupervisor(self.run, self._sim.token)

    async def _ask_supervisor(self, method, *arguments):
        await asyncio.sleep(self._sim.latency())
        return await self._process.call(getattr(self._supervisor, method)(*arguments))


class Pool(InProcess):
    """Like Ray's, it may have no place for the recipient of a message until later."""

    def __init__(self, sim, deps, scaling, sweep):
        super().__init__(deps, scaling, sweep=sweep, pid=None, settings=sim.fleet)
        self._sim = sim

    async def post(self, address, command):
        sim = self._sim
        await asyncio.sleep(sim.latency())
        if (
            self._host.has(address)
            or not self._deps.executor
            or sim.random.random() >= sim.crowding
        ):
            await super().post(address, command)
            return
        sim.faults.struck["no free place"] += 1
        sim.note(f"leaves a {type(command).__name__} with {address.session}")
        await store_for(self._deps, address, command)
        asyncio.create_task(self._wake_later(address))  # noqa: RUF006  The loop holds every task.

    async def _wake_later(self, address):
        await asyncio.sleep(self._sim.random.uniform(0, 1))
        with suppress(Unavailable):
            await self._wake(address, [])


class Site:
    """One process at a time of a runtime. With no cluster it runs no turns."""

    def __init__(self, sim, cluster, runtime=None, sweep=True):
        self.sim, self.cluster = sim, cluster
        self.process = Process(sim.loop, sim.name("host" if cluster else "store-only"), owner=self)
        self.runtime = runtime or self.process.name
        self.is_up = True
        self.clock = Clock(sim)
        executor = Executor(sim.registry, cluster) if cluster else None
        deps = dependencies(sim, self.runtime, executor, self.clock)
        scaling = sim.scaling if cluster else sim.scaling.model_copy(update={"idle_timeout": 0})
        self.hosting = self.process.run(Pool, sim, deps, scaling, sweep)
        registry = sim.registry if cluster else AgentRegistry([], {})
        self.service = Service(sim.bucket, self.hosting, registry, scaling.max_wait)
        sim.note(f"starts {self.process.name} as {self.runtime}")

    async def has_awake(self, address):
        return await self.process.call(self.hosting.status(address)) is not None

    def move_clock(self, seconds):
        self.clock.skew += seconds

    def crash(self):
        self.process.crash()
        # A supervisor outlives a session actor, and dies with a local runtime.
        if self.sim.random.random() < 0.6:
            self._give_way(self.runtime)
        else:
            self._give_way(None)
            if self.cluster:
                self.cluster.lose_supervisor()

    def pause(self, seconds):
        self.process.pause()
        self.sim.later(seconds, self.process.resume)

    def replace(self, seconds):
        """Taken for dead, it comes back beside its successor for a while."""
        self.pause(seconds)
        self._give_way(self.runtime)
        self.sim.later(seconds + 3, self.process.crash)

    def hand_over(self):
        self._give_way(None)
        return self.process.spawn(self._close())

    async def _close(self):
        await self.hosting.close()
        self.process.crash()

    def _give_way(self, runtime):
        if self.is_up:
            self.is_up = False
            sim = self.sim
            stays_down = "timers" in sim.features and sim.random.random() < 0.2
            seconds = sim.faults.long_while() if stays_down else sim.random.uniform(0, 2)
            sim.later(seconds, self._start_successor, runtime)

    def _start_successor(self, runtime):
        sites = self.sim.sites
        sites[sites.index(self)] = type(self)(self.sim, self.cluster, runtime)
