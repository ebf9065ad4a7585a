"""Kills, freezes and network partitions, in an order that a seed decides."""

import asyncio
import signal
import time
from collections import Counter
from itertools import product
from typing import NamedTuple

import psutil

from tests.chaos import network, processes
from tests.support.waiting import until

TITLES = {
    "session actor": ("ray::SessionActorServer",),
    "worker": ("ray::SharedWorkerActor", "ray::call"),
    "supervisor": ("ray::SupervisorActor",),
    "directory": ("ray::DirectoryActor",),
    "replica": ("ray::ServeReplica",),
}
CUT_OFF_FROM = {"node from the other nodes": network.NODES, "node from the store": network.STORE}
SIGNALS = list(product(["kill", "freeze"], [*TITLES, "node", "store"]))
PARTITIONS = list(product(["partition"], CUT_OFF_FROM))
KINDS = [*SIGNALS, *PARTITIONS]
BRIEF = (1, 2, 3)
LONG = 25
"""Seconds. This outlasts a lease, and the timeouts of rayagent and of Ray."""
SOME_LONG = (1, 1, 2, 2, 3, 3, 5, 12, LONG)
BURST = 5
STORE_DOWN = 1
VICTIM_TIMEOUT = 90
FIRST_DROP_TIMEOUT = 3


class Fault(NamedTuple):
    action: str
    target: str
    seconds: float
    delay: float = 0
    """From the start of its burst."""
    pick: float = 0
    """Which of the candidates, as a fraction."""

    def __str__(self):
        duration = f" for {self.seconds} s" if self.action != "kill" else ""
        return f"{self.action} {self.target}{duration}"

    def among(self, candidates):
        return candidates[int(self.pick * len(candidates))]


def plan(kinds, count, durations, random):
    """Bursts of faults that overlap. Each kind comes once before any comes again.

    Partitions are few, so every other one of a kind is long, starting with the first.
    """
    order, faults = [], []
    while len(order) < count:
        order += random.sample(kinds, len(kinds))
    for number, kind in enumerate(order[:count]):
        seconds = random.choice(durations)
        if kind in PARTITIONS:
            seconds = random.choice(BRIEF) if number // len(kinds) % 2 else LONG
        faults.append(Fault(*kind, seconds, delay=random.uniform(0, 2), pick=random.random()))
    return [faults[first : first + BURST] for first in range(0, count, BURST)]


class Injector:
    def __init__(self, cluster, minio, network, log):
        self._cluster, self._minio, self._network, self._log = cluster, minio, network, log
        # Faults overlap, except that there is only one store, and one node has to remain.
        self._store, self._nodes = asyncio.Lock(), asyncio.Lock()
        self.injected, self.missed = Counter(), []
        self.partitions = []
        """Each that has healed, as its fault and the number of packets that it dropped."""

    async def run(self, bursts, progress):
        """Spread over the load's `progress` from 0 to 1, whether or not the last has healed.

        By the clock, a slow machine would spend all its faults on a cluster that is still down.
        """
        async with asyncio.TaskGroup() as under_way:
            for number, burst in enumerate(bursts):
                while progress() < (number + 0.5) / len(bursts):
                    await asyncio.sleep(0.05)
                for fault in burst:
                    under_way.create_task(self._inject(fault))

    async def _inject(self, fault):
        await asyncio.sleep(fault.delay)
        strike = {
            "store": self._strike_store,
            "node": self._strike_node,
            "node from the other nodes": self._partition_from_nodes,
            "node from the store": self._partition,
        }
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
            victims = processes.freeze_family(fault.among(await self._workers()).pid)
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

    async def _partition_from_nodes(self, fault):
        async with self._nodes:
            await self._cluster.replace_lost_nodes()
            await self._partition(fault)
            await self._cluster.replace_lost_nodes()

    async def _partition(self, fault):
        """It counts from its first dropped packet. A node that sends none is no victim."""
        give_up_at = time.monotonic() + VICTIM_TIMEOUT
        while time.monotonic() < give_up_at:
            # Ray fills one node before the next, and to cut off an empty one would test little.
            if not (hosts := await self._workers_with_session_actors()):
                await asyncio.sleep(0.2)
                continue
            node = fault.among(hosts)
            with self._network.partition(node.address, CUT_OFF_FROM[fault.target]) as dropped:
                if await _drops_soon(dropped):
                    self.injected[fault.action, fault.target] += 1
                    self._log(f"{fault} ({node.address})")
                    await asyncio.sleep(fault.seconds)
                    self.partitions.append((fault, packets := dropped()))
                    self._log(f"healed {node.address}, after {packets} dropped packets")
                    return
            fault = fault._replace(pick=(fault.pick + 1 / len(hosts)) % 1)
        self.missed.append(fault)

    async def _workers(self):
        return sorted((await self._cluster.nodes.workers()).values())

    async def _workers_with_session_actors(self):
        actors = set(self._cluster.titled(TITLES["session actor"]))
        return [each for each in await self._workers() if actors & processes.family(each.pid)]

    async def _strike(self, fault, victims):
        self.injected[fault.action, fault.target] += 1
        self._log(f"{fault} ({min(each.pid for each in victims)})")
        if fault.action == "kill":
            processes.send(signal.SIGKILL, victims)
            return
        processes.send(signal.SIGSTOP, victims)
        try:
            await asyncio.sleep(fault.seconds)
        finally:
            processes.send(signal.SIGCONT, victims)


async def _drops_soon(dropped):
    give_up_at = time.monotonic() + FIRST_DROP_TIMEOUT
    while not dropped():
        if time.monotonic() > give_up_at:
            return False
        await asyncio.sleep(0.1)
    return True
