"""One run: a storm of requests and faults, then calm, silence, and a last turn in each session."""

import asyncio
import logging
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from random import Random
from traceback import format_exception
from unittest.mock import patch

from rayagent import Scaling
from rayagent.batches import conversation
from rayagent.fleet import upkeep
from rayagent.fleet.settings import FleetSettings
from rayagent.fleet.webhook import Deliverer, Webhook
from rayagent.index import merging, segments
from rayagent.session import committer, feed, sweep
from rayagent.storage import journal, markers
from tests.simulation import (
    agent,
    features,
    fleet,
    open_agent,
    placement,
    promises,
    sharing,
    unknown_writes,
)
from tests.simulation.batch import BatchRun, tokens_are_those_served
from tests.simulation.clients import Client
from tests.simulation.deployment import ClientSite, Deployment
from tests.simulation.faults import Faults
from tests.simulation.history import History, entry_in
from tests.simulation.loop import Process, Stuck, VirtualLoop
from tests.simulation.model import SimulatedModel
from tests.simulation.sites import Cluster, Site
from tests.simulation.store import Bucket, Request
from tests.simulation.verdicts import Broken, require

_STORM_SECONDS = 8
_SETTLES_WITHIN = 600
_SILENCE_SECONDS = 4


class Simulation:
    """`run()` plays a seed and checks the promises. `play(script)` is for a story of one's own."""

    def __init__(self, seed=0, features=None):
        """`features` replaces those that the seed would choose."""
        self.seed, self.random, self.loop = seed, Random(seed), VirtualLoop()
        chosen = agent.random_features(self.random)
        self.features = chosen if features is None else tuple(features)
        self.history, self.bucket, self.faults = History(), Bucket(self), Faults(self)
        self.model, self.ledger = SimulatedModel(self), agent.Ledger(self)
        self.registry, self.scaling = agent.registry(), Scaling(idle_timeout=3, drain_timeout=20)
        self.sites, self.clients, self.batch = [], [], None
        self.deployment, self.placement = None, placement.Checker(self)
        self.is_stormy = False
        self.crowding = 0
        """The share of messages to a sleeping session for which no place is free."""
        self.fleet = FleetSettings()
        self.snapshot_after = committer._SNAPSHOT_AT_SLEEP
        self._outside = Process(self.loop, "outside")
        self._notes, self._names = [], Counter()
        self._slowest_request = 0.01
        self._background_tasks = []

    @property
    def now(self):
        return self.loop.time()

    def latency(self):
        return self._slowest_request * (0.1 + 0.9 * self.random.random())

    def token(self):
        return f"{self.random.getrandbits(64):016x}"

    def name(self, kind):
        self._names[kind] += 1
        return f"{kind}{self._names[kind]}"

    def later(self, seconds, function, *arguments):
        self._outside.post(function, *arguments, delay=seconds)

    def meanwhile(self, coroutine):
        self._background_tasks.append(self._outside.spawn(coroutine))

    def note(self, what, who=None):
        self._notes.append((self.now, who or Process.current().name, what))

    def timeline(self):
        return "\n".join(f"{at:9.3f}  {who:9} {_describe(what)}" for at, who, what in self._notes)

    def add_site(self, cluster=None, *, store_only=False, **options):
        self.sites.append(Site(self, None if store_only else cluster or Cluster(self), **options))
        return self.sites[-1]

    def add_deployment_site(self, **options):
        self.deployment = self.deployment or Deployment(self)
        self.sites.append(ClientSite(self, self.deployment, **options))
        return self.sites[-1]

    def add_client(self, kind="session", tenant=None):
        if kind == "session" and "tenants" in self.features:
            tenant = self.random.choice([None, "acme", "acme", "globex"])
        return self.client(self.name(kind), tenant=tenant)

    def client(self, session_id, of=agent.AGENT, tenant=None):
        """Each session has one, whether or not anybody uses it."""
        if known := [each for each in self.clients if each.id == session_id]:
            return known[0]
        self.clients.append(Client(self, of, session_id, tenant))
        return self.clients[-1]

    def observe(self, request):
        for fact in self.history.add(request):
            owner = next((e for e in self.clients if request.key.startswith(e.prefix)), None)
            require("agents", owner, "no stored call names the session of", request)
            if named := fact.get("child"):
                child = self.client(named["session"], named["agent"], owner.tenant)
                child.parent, child.intent = owner, fact
            owner.react(fact)

    def run(self):
        with self._small_thresholds():
            self.play(self._weather_a_storm())
        return self

    def play(self, script):
        """Raises `Broken` if the product breaks a promise, logs an exception, or hangs."""
        with _logged_errors() as logged:
            try:
                return self.loop.run(script)
            except Stuck as stuck:
                raise Broken(5, str(stuck)) from None
            finally:
                # Also after a failure, since what these find is its likely cause.
                promises.check_all(self)
                features.check_all(self)
                sharing.check_all(self)
                open_agent.check_all(self)
                self.placement.check()
                if errors := logged + ["".join(format_exception(e)) for e in self.loop.errors]:
                    raise Broken(None, errors[0])

    async def settle(self, also=lambda: None):
        """Wait, with nobody asking, until the work is done and cleared away."""
        await asyncio.sleep(self.faults.felt_until - self.now)
        deadline = self.now + _SETTLES_WITHIN
        while left := promises.loose_ends(self, self._background_tasks) or also():
            if self.now > deadline:
                raise left
            if self.now > deadline - _SETTLES_WITHIN / 2 and self.model.scripts is None:
                self.model.follow()  # Each background result is a turn, which may start more.
            await asyncio.sleep(2)
            await self._end_schedules()

    async def _end_schedules(self):
        """A cron schedule would never let its session rest."""
        for client in self.clients:
            for timer in client.story.of("TimerSet"):
                if "cron" in timer and timer["timer"] in client.story.standing().timers:
                    await client.cancel_timer(timer["timer"])

    async def _weather_a_storm(self):
        self._cast()
        self.is_stormy = True
        await asyncio.gather(
            self.faults.rage(_STORM_SECONDS),
            *(each.bustle(_STORM_SECONDS) for each in self.clients),
        )
        self.is_stormy = False
        self.note("faults and clients stop")
        await self.settle()
        await self._keep_silence()
        await fleet.has_converged(self)
        if self.deployment:
            self.placement.drained_nodes_are_left(self.deployment)
        self.model.follow()
        for client in [each for each in self.clients if not each.parent]:
            await features.files_can_be_read(self, client)
            await features.history_is_inherited(client)
            await self._answer_all(client)
            if client.id.startswith("rows-"):
                await tokens_are_those_served(self, client)
            if client.id.startswith("rows-") or (client.source and not client.story.facts):
                continue
            await self._have_a_last_turn(client)
            if "refusals" in self.features:
                await features.repairs_last(self, client)
            for reading in client.readings:
                if reading.turn_id is None:
                    await client.catch_up(reading, self.sites[0])
            await promises.waking_reads_only_the_tail(self, client)
        if self.deployment:
            await self.deployment.audit_keys()
            await self.settle(lambda: self.placement.loose_ends(self.deployment))

    def _cast(self):
        random = self.random
        self.registry = agent.random_registry(random, self.features)
        self.crowding = random.choice([0, 0.5, 1])
        self.fleet = FleetSettings(webhook=random.choice([None, Webhook("nowhere", b"key")]))
        self.scaling = Scaling(
            idle_timeout=random.choice([0, 0.5, 4]),
            drain_timeout=random.choice([1, 20]),
            max_wait=0.3,
        )
        self._slowest_request = random.choice([0.004, 0.05, 0.05, 0.2])
        if "placement" in self.features:
            self._cast_a_deployment()
        else:
            first = self.add_site()
            if random.random() < 0.6:
                self.add_site(random.choice([first.cluster, None]))
        if random.random() < 0.2:
            self.add_site(store_only=True)
        for _ in range(1 if self.features else random.choice([1, 1, 1, 1, 1, 2])):
            self.add_client()
        if "claims" in self.features:
            self.add_client()
        if "batch" in self.features:
            self.batch = BatchRun(self)
            self.meanwhile(self.batch.run())
            self.meanwhile(self.batch.attend())

    def _cast_a_deployment(self):
        choose = self.random.choice
        pool = {
            **choose([{}, {}, {"sessions_per_actor": 1}, {"sessions_per_actor": 3}]),
            "spare_actors": choose([0, 1, 2]),
            "max_actors": choose([1, 2, 64]),
        }
        self.scaling = self.scaling.model_copy(update=pool)
        self.add_deployment_site()
        self.deployment.can_add_nodes = choose([True, False])
        self.deployment.headroom = choose([0, 2])
        for _ in range(choose([0, 1, 2])):
            self.deployment.add_node()
        self.deployment.wedged_starts = choose([0] * 9 + [1])
        choose([self.add_deployment_site, self.add_site, lambda: None])()
        self.add_client()

    async def _keep_silence(self):
        # A session woken by a request that stored nothing has no marker to wait for.
        await asyncio.sleep(self.scaling.idle_timeout + 1)
        await self.settle(lambda: fleet.is_not_built(self))
        with suppress(Broken):
            return await self._listen()
        # A runtime that was paused while it built the index ends its own pass, though another has.
        return await self._listen()

    async def _listen(self):
        since = len(self.bucket.sent)
        await asyncio.sleep(_SILENCE_SECONDS)
        await promises.idle_is_free(self, self.bucket.sent[since:])

    async def _answer_all(self, client):
        while True:
            status = await client.status(self.sites[0])
            features.questions_surface(client, status)
            if status.status == "idle":
                return
            await client.answer()
            await self.settle()

    async def _have_a_last_turn(self, client):
        # The search for refused items can outlast a short turn_timeout. The next turn resumes it.
        for _ in range(30):
            turn_id = await client.send(site=self.sites[0])
            if turn_id is None:  # A pool of one actor is full until a stuck start is given up.
                await asyncio.sleep(5)
                continue
            await self.settle()
            was_blocked = client.story.of("TurnEnded", turn=turn_id, stop_reason="blocked")
            if not (was_blocked or features.timed_out_in_a_search(client, turn_id)):
                break
        promises.still_answers(self, client, turn_id)
        unknown_writes.were_heard_of(self, client)

    @contextmanager
    def _small_thresholds(self):
        """So that a short run has snapshots, several pages, and readers who fall behind."""
        choose = self.random.choice
        self.snapshot_after = choose([2, 6])
        with ExitStack() as stack:
            for module, name, value in [
                (committer, "_SNAPSHOT_AT_SLEEP", self.snapshot_after),
                (committer, "_SNAPSHOT_WHEN_AWAKE", choose([6, 16])),
                (journal, "_LARGEST_PAGE", choose([4, 512])),
                (sweep, "_SWEEPS_PER_LEASE_CLEARING", 4),
                (conversation, "random", self.random),
                (markers, "_PAGE", choose([2, 1000])),
                (feed, "_RECORDS_KEPT", choose([3, 128])),
                (segments, "MOST_ROWS", choose([2, 5000])),
                (merging, "_MOST_SMALL", choose([2, 6])),
                (upkeep, "_TIDY_WHEN_BUSY", choose([2, 10])),
                (Deliverer, "run", lambda _: asyncio.sleep(0)),  # The checker reads the outbox.
            ]:
                stack.enter_context(patch.object(module, name, value))
            yield


@contextmanager
def _logged_errors():
    errors, logger = [], logging.getLogger("rayagent")

    class Collector(logging.Handler):
        def emit(self, record):
            errors.append(self.format(record))

    with patch.multiple(logger, handlers=[Collector(logging.ERROR)], propagate=False):
        yield errors


def _describe(what):
    if not isinstance(what, Request) or not what.wrote or not (entry := entry_in(what)):
        return str(what)
    session = what.key.partition("/journal/")[0].rpartition("/")[2]
    if "erased_by" in entry.body:
        return f"erases {session} #{entry.number}"
    return f"stores {session} #{entry.number}: " + ", ".join(map(_brief, entry.body["milestones"]))


def _brief(milestone):
    names = ("owner", "tool", "call", "outcome", "status", "reason", "answer", "number", "text")
    told = [str(milestone[name])[:24] for name in names if name in milestone]
    return milestone["type"] + (f"({' '.join(told)})" if told else "")
