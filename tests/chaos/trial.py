"""One chaos run: load and faults together, then the evidence and its totals."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from tests.chaos import faults
from tests.chaos.judge import Evidence, verdict
from tests.chaos.load import Load

CASES_SHOWN = 10


@dataclass
class Outcome:
    evidence: Evidence
    injected: Counter = field(default_factory=Counter)
    missed: list = field(default_factory=list)
    partitions: list = field(default_factory=list)

    @property
    def violations(self):
        return {promise: cases for promise, cases in verdict(self.evidence).items() if cases}

    def __str__(self):
        evidence = self.evidence
        endings = [each.ending for each in evidence.receipts if each.ending]
        tallies = {
            "turns": Counter(each["status"] for each in endings),
            "failed turns": Counter(each["error"]["code"] for each in endings if each["error"]),
            "tool calls": Counter(each["outcome"] for each in evidence.events("tool.finished")),
            "faults": Counter({" ".join(kind): times for kind, times in self.injected.items()}),
            "faults that found no victim": Counter(map(str, self.missed)),
            "requests sent again": evidence.retries,
        }
        lines = [_tally(name, counts) for name, counts in tallies.items()]
        lines += [f"{fault}: {packets} packets dropped" for fault, packets in self.partitions]
        lines.append(f"writes in the ledger: {len(evidence.payments)}")
        lines.append(f"recoveries: {len(evidence.events('session.recovered'))}")
        for promise, cases in verdict(evidence).items():
            lines += [f"{promise}: {len(cases)}", *(f"  {each}" for each in cases[:CASES_SHOWN])]
        return "\n".join(lines)


async def run(testbed, *, seed, turns, bursts):
    """The load goes on until there are that many turns and all faults are over, or one is stuck."""
    cluster, began = await testbed.cluster(), time.monotonic()
    client = testbed.client(cluster)
    load = Load(client, testbed.ledger, Random(seed), f"chaos{seed}")

    def log(message):
        print(
            f"{time.monotonic() - began:6.1f} s  turn {len(load.receipts):5}  {message}", flush=True
        )

    injector = faults.Injector(cluster, testbed.minio, testbed.network, log)
    async with asyncio.TaskGroup() as both:
        injecting = both.create_task(injector.run(bursts, progress=lambda: load.ended / turns))
        await load.run(is_enough=lambda: injecting.done() and len(load.receipts) >= turns)
        injecting.cancel()
    log("the last turn has ended")
    evidence = await gather_evidence(testbed, load, client)
    return Outcome(evidence, injector.injected, injector.missed, injector.partitions)


async def gather_evidence(testbed, load, client):
    histories, ledger = await load.histories(), testbed.ledger
    payments, upserts = ledger.lines("pay"), ledger.lines("upsert")
    return Evidence(
        load.receipts, histories, payments, upserts, testbed.model.rejected, client.retries
    )


def _tally(name, counts):
    parts = ", ".join(f"{times} {what}" for what, times in sorted(counts.items()))
    return f"{name}: {counts.total()}" + (f" ({parts})" if parts else "")
