"""Prometheus metrics, through Ray. Tags come from code, never from a caller or a model."""

import asyncio
import collections
import time
from collections.abc import Callable, Iterable
from itertools import product
from typing import Literal

from ray.util.metrics import Counter, Gauge, Histogram

from rayagent.concurrency import Tasks
from rayagent.core import milestones as m
from rayagent.core.commands import Address
from rayagent.index.database import WaitingCount
from rayagent.telemetry.observer import Telemetry

_STORE_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]
_TURN_SECONDS = [0.25, 1, 2.5, 5, 10, 30, 60, 300, 1800]
_GAUGE_INTERVAL = 2.0


def _counter(name: str, description: str, *tags: str) -> Counter:
    return Counter(f"rayagent_{name}", description, ("agent", *tags))


def _histogram(name: str, description: str, boundaries: list[float]) -> Histogram:
    return Histogram(f"rayagent_{name}", description, boundaries, ("agent",))


class CallCounter:
    def __init__(self) -> None:
        description = "Model and tool calls, by whether they had a process of their own."
        self._calls = Counter("rayagent_calls", description, ("process",))

    def count(self, process: Literal["own", "shared"]) -> None:
        self._calls.inc(1, {"process": process})


async def report_waiting(agents: Iterable[str], current: Callable[[], list[WaitingCount]]) -> None:
    count = Gauge("rayagent_sessions_needing_input", "Awake or asleep.", ("agent",))
    age = Gauge("rayagent_oldest_wait_seconds", "Of those that need input.", ("agent",))
    while True:
        waiting = {each.agent: each for each in current()}
        for agent in agents:
            found = waiting.get(agent)
            count.set(found.sessions if found else 0, {"agent": agent})
            age.set(time.time() - found.since if found else 0, {"agent": agent})
        await asyncio.sleep(_GAUGE_INTERVAL)


class Metered(Telemetry):
    def __init__(self) -> None:
        super().__init__()
        self._turns = _counter("turns", "Turns ended.", "status")
        self._retries = _counter("retries", "Model calls made again.", "reason")
        self._tokens = _counter("tokens", "Tokens spent by ended turns.", "direction")
        self._calls = _counter("tool_calls", "Tool calls ended.", "outcome")
        self._unknown = _counter("unknown_effects", "Writes whose outcome is unknown.")
        self._asked = _counter("inputs_required", "Calls that began to wait.", "kind")
        self._answered = _counter("inputs_received", "Answers to calls.", "kind")
        self._recoveries = _counter("recoveries", "Turns resumed after a crash.")
        self._commit = _histogram("commit_seconds", "Storing one batch.", _STORE_SECONDS)
        self._wake = _histogram("wake_seconds", "Loading a session.", _STORE_SECONDS)
        self._turn = _histogram("turn_seconds", "From input to end.", _TURN_SECONDS)
        self._sessions = Gauge("rayagent_sessions", "Sessions awake.", ("agent", "status"))
        self._sharing = Gauge("rayagent_sessions_sharing", "Those in a shared actor.", ("agent",))
        self._statuses: dict[Address, str] = {}
        self._tasks, self._is_reporting = Tasks(), False

    def woke(self, address: Address, seconds: float) -> None:
        super().woke(address, seconds)
        self._wake.observe(seconds, {"agent": address.agent})
        self._move(address, "idle")

    def committed(self, address: Address, records: list[m.Record], seconds: float) -> None:
        super().committed(address, records, seconds)
        self._commit.observe(seconds, {"agent": address.agent})

    def slept(self, address: Address) -> None:
        super().slept(address)
        self._statuses.pop(address, None)

    def noticed(self, address: Address, record: m.Record) -> None:
        def count(counter: Counter, amount: int = 1, **tags: str) -> None:
            if amount > 0:
                counter.inc(amount, {"agent": address.agent, **tags})

        match fact := record.milestone:
            case m.TurnStarted() | m.AttemptStarted() | m.CallStarted():
                self._move(address, "running")
            case m.TurnParked():
                self._move(address, "waiting")
            case m.TurnEnded():
                count(self._turns, status=fact.status)
                count(self._tokens, fact.usage.input_tokens, direction="input")
                count(self._tokens, fact.usage.output_tokens, direction="output")
                if fact.started_at is not None:
                    self._turn.observe(record.at - fact.created_at, {"agent": address.agent})
                    self._move(address, "idle")
            case m.AttemptFailed() | m.AttemptAbandoned() if fact.next_attempt:
                count(self._retries, reason=fact.reason)
            case m.CallEnded() | m.BackgroundEnded():
                count(self._calls, outcome=fact.outcome)
                if fact.outcome == "unknown":
                    count(self._unknown)
            case m.CallHeld():
                count(self._asked, kind=fact.pending.kind)
            case m.CallAnswered():
                count(self._answered, kind=fact.kind)
            case m.Acquired() if fact.crashed:
                count(self._recoveries)
            case m.SessionDeleted():
                self._move(address, "idle")
        super().noticed(address, record)

    def _move(self, address: Address, status: str) -> None:
        self._statuses[address] = status
        if not self._is_reporting:
            self._is_reporting = True
            self._tasks.keep_running(self._report_sessions)

    async def _report_sessions(self) -> None:
        """Again and again, because Ray forgets a gauge that has not been set lately."""
        agents: set[str] = set()
        while True:
            awake = collections.Counter((at.agent, status) for at, status in self._statuses.items())
            agents.update(agent for agent, _ in awake)
            for agent, status in product(agents, ("idle", "running", "waiting")):
                self._sessions.set(awake[agent, status], {"agent": agent, "status": status})
            for agent in agents:
                here = sum(count for (name, _), count in awake.items() if name == agent)
                self._sharing.set(here if awake.total() > 1 else 0, {"agent": agent})
            if not awake:
                break
            await asyncio.sleep(_GAUGE_INTERVAL)
        self._is_reporting = False
