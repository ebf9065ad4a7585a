"""Killing and freezing each kind of process, in an order that a seed decides."""

import asyncio
import signal
import time
from collections import Counter
from itertools import product
from typing import NamedTuple

import psutil

from tests.chaos import processes
from tests.support.waiting import until

TITLES = {
    "session actor": ("ray::SessionsActor",),
    "worker": ("ray::WorkerActor", "ray::call"),
    "supervisor": ("ray::SupervisorActor",),
    "directory": ("ray::Directory",),
    "replica": ("ray::ServeReplica",),
}
KINDS = list(product(["kill", "freeze"], [*TITLES, "node", "store"]))
BRIEF = (1, 2, 3)
SOME_LONG = (1, 1, 2, 2, 3, 3, 5, 12, 25)
"""Seconds frozen. The longest outlast a lease, and the timeouts of rayagent and of Ray."""
SALVO = 5
STORE_DOWN = 1
VICTIM_TIMEOUT = 90


class Fault(NamedTuple):
    action: str
    target: str
    seconds: float
    delay: float
    """From the start of its salvo."""
    pick: float
    """Which of the candidates, as a fraction."""

    def __str__(self):
        duration = f" for {self.seconds} s" if self.action == "freeze" else ""
        return f"{self.action} {self.target}{duration}"

    def among(self, candidates):
        return candidates[int(self.pick * len(candidates))]


def plan(count, durations, random):
    """Salvos of faults that overlap. Each kind comes once before any comes again."""
    kinds = []
    while len(kinds) < count:
        kinds += random.sample(KINDS, len(KINDS))
    faults = [
        Fault(*kind, random.choice(durations), delay=random.uniform(0, 2), pick=random.random())
        for kind in kinds[:count]
    ]
    return [faults[first : first + SALVO] for first in range(0, count, SALVO)]


class Saboteur:
    def __init__(self, cluster, minio, tell):
        self._cluster, self._minio, self._tell = cluster, minio, tell
        # Faults overlap, except that there is only one store, and one node has to remain.
        self._store, self._nodes = asyncio.Lock(), asyncio.Lock()
        self.struck, self.missed = Counter(), []

    async def run(self, salvos, progress):
        """Spread over the load's `progress` from 0 to 1, whether or not the last has healed.

        By the clock, a slow machine would spend all its faults on a cluster that is still down.
        """
        async with asyncio.TaskGroup() as under_way:
            for number, salvo in enumerate(salvos):
                while progress() < (number + 0.5) / len(salvos):
                    await asyncio.sleep(0.05)
                for fault in salvo:
                    under_way.create_task(self._inflict(fault))

    async def _inflict(self, fault):
        await asyncio.sleep(fault.delay)
        strike = {"store": self._strike_store, "node": self._strike_node}
        await strike.get(fault.target, self._strike_process)(fault)

    async def _strike_process(self, fault):
        give_up_at = time.monotonic() + VICTIM_TIMEOUT
        while not (candidates := self._cluster.titled(TITLES[fault.target])):
            if time.monotonic() > give_up_at:
                self.missed.append(fault)
                return
            await asyncio.sleep(0.2)
        await self._strike(fault, [fault.among(candidates)])

    async def _strike_node(self, fault):
        async with self._nodes:
            await self._cluster.replace_lost_nodes()  # Ray may have given up a frozen one late.
            raylet = fault.among(sorted((await self._cluster.nodes.workers()).values()))
            victims = processes.freeze_family(raylet)
            await self._strike(fault, victims)
            if fault.action == "kill":
                await until(lambda: not any(map(processes.is_alive, victims)))
            await self._cluster.replace_lost_nodes()

    async def _strike_store(self, fault):
        async with self._store:
            await self._strike(fault, [psutil.Process(self._minio.pid)])
            if fault.action == "kill":
                self._minio.stop()
                await asyncio.sleep(STORE_DOWN)
                await asyncio.to_thread(self._minio.start)

    async def _strike(self, fault, victims):
        self.struck[fault.action, fault.target] += 1
        self._tell(f"{fault} ({min(each.pid for each in victims)})")
        if fault.action == "kill":
            processes.send(signal.SIGKILL, victims)
            return
        processes.send(signal.SIGSTOP, victims)
        try:
            await asyncio.sleep(fault.seconds)
        finally:
            processes.send(signal.SIGCONT, victims)
