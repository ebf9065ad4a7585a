"""Light load and no faults, to see whether anything grows.

It needs the machine to itself. A default pool adds actors only with idle CPU, until each session
has its own, and beside other work that outlasts the warm-up.
"""

import asyncio
import time
from contextlib import suppress
from random import Random
from statistics import median

import psutil

from tests.chaos import processes
from tests.chaos.faults import TITLES
from tests.chaos.load import Load
from tests.chaos.trial import Outcome, gather_evidence
from tests.support.waiting import until

TURNS_A_SECOND = 2
FEWEST_SAMPLES = 6
LONG_LIVED = (*TITLES["replica"], *TITLES["directory"])
POOL = (
    *TITLES["session actor"],
    *TITLES["supervisor"],
    *TITLES["worker"],
    "ray::IDLE",
    "ray::warm_up",
)
TOLERANCES = {
    "servers MB": 15,
    "pool MB": 200,  # Processes of about 70 MB come and go with the load.
    "largest MB": 10,  # Of the pool, so that its size does not hide a leak inside one.
    "Ray MB": 30,
    "actors": 2,
    "objects": 20,
    "markers": 5,
}
"""How far the median of the last third may exceed that of the second. The first is warm-up."""
# Serve's proxy leaves objects of its own in cycles, which pile up between its full collections.
# They are shown and not judged.
COLUMNS = [*TOLERANCES, "in proxy"]


async def run(testbed, *, seed, minutes):
    """Prints the samples as they are taken. Returns the outcome, and what has grown."""
    cluster = await testbed.cluster()
    client = testbed.client(cluster)
    load = Load(client, testbed.ledger, Random(seed), f"soak{seed}")
    async with asyncio.TaskGroup() as both:
        sampling = both.create_task(_take_samples(testbed, cluster, minutes))
        await load.run(is_enough=sampling.done, rate=TURNS_A_SECOND)
    evidence = await gather_evidence(testbed, load, client)
    grown = growth(sampling.result())
    cancelled = {(each.session, each.turn) for each in load.receipts if each.kind == "cancelled"}
    for session, events in evidence.histories.items():
        for event in events:
            if event.get("outcome") == "unknown" and (session, event["turn_id"]) not in cancelled:
                grown.append(f"{event['call_id']} ended as unknown, with no fault to cause that")
    try:
        await until(lambda: testbed.markers() == 0)
    except AssertionError:
        grown.append(f"{testbed.markers()} markers are left with every session asleep")
    return Outcome(evidence), grown


def growth(samples):
    third = len(samples) // 3
    second, last = samples[-2 * third : -third], samples[-third:]
    grown = []
    for name, tolerance in TOLERANCES.items():
        before, after = (median(each[name] for each in part) for part in (second, last))
        if after > before + tolerance:
            grown.append(f"{name} grew from {before:g} to {after:g}, by more than {tolerance}")
    return grown


async def _take_samples(testbed, cluster, minutes):
    count, began, samples = max(FEWEST_SAMPLES, round(minutes)), time.monotonic(), []
    _print_row(["minute", *COLUMNS])
    _print_row(["tolerance", *(f"+{each}" for each in TOLERANCES.values())])
    for minute in (minutes * number / count for number in range(1, count + 1)):
        await asyncio.sleep(began + 60 * minute - time.monotonic())
        sample = await cluster.nodes.counts() | await asyncio.to_thread(_memory, cluster)
        samples.append(sample := sample | {"markers": await asyncio.to_thread(testbed.markers)})
        _print_row([f"{minute:.1f}", *(sample[name] for name in COLUMNS)])
    return samples


def _memory(cluster):
    """Private memory. The servers are the replicas and the directory, which last the whole run."""
    servers, pool, ray = [], [], []
    for process in cluster.processes():
        title = processes.title(process)
        group = servers if title.startswith(LONG_LIVED) else pool if title.startswith(POOL) else ray
        with suppress(psutil.NoSuchProcess):
            group.append(process.memory_full_info().uss >> 20)
    return {
        "servers MB": sum(servers),
        "pool MB": sum(pool),
        "largest MB": max(pool),
        "Ray MB": sum(ray),
    }


def _print_row(cells):
    print("".join(f"{cell:>12}" for cell in cells), flush=True)
