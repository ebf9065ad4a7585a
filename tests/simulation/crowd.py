"""Very many live sessions on default scaling: python -m tests.simulation.crowd SESSIONS.

The directory, actors, router, RPC and drivers are the real ones. The checkers are left out, since
they keep every request.
"""

import asyncio
import gc
import sys
import time
from bisect import bisect_right, insort
from collections import Counter
from itertools import takewhile

from rayagent import Scaling, Session
from rayagent.placement.interfaces import DIRECTORY
from tests.simulation.agent import AGENT
from tests.simulation.simulation import Simulation

ARRIVALS_A_SECOND = 1700
"""What 100,000 sessions make with a turn a minute each."""
QUIET_SECONDS = 20


class CountingBucket:
    """It answers at once, and its listings do not slow down as it grows."""

    url = "simulated"

    def __init__(self):
        self.objects, self._sorted, self.requests = {}, [], Counter()

    async def get(self, key):
        self.requests["get"] += 1
        return self.objects.get(key)

    async def put(self, key, data):
        self.requests["put"] += 1
        if key not in self.objects:
            insort(self._sorted, key)
        self.objects[key] = data

    async def create(self, key, data):
        if is_new := key not in self.objects:
            await self.put(key, data)
        return is_new

    async def delete(self, key):
        if self.objects.pop(key, None) is not None:
            del self._sorted[bisect_right(self._sorted, key) - 1]

    async def keys(self, prefix, *, after="", limit=1000):
        self.requests[f"list {prefix.partition('/')[0]}"] += 1
        start = bisect_right(self._sorted, max(prefix, after))
        return list(
            takewhile(lambda key: key.startswith(prefix), self._sorted[start : start + limit])
        )

    async def folders(self, prefix, *, after="", limit=1000):
        names = []
        while len(names) < limit:
            # "0" is the character after "/", so this starts just past all that is in `after`.
            keys = await self.keys(prefix, after=f"{prefix}{after}0" if after else "", limit=1)
            if not keys:
                break
            names.append(after := keys[0].removeprefix(prefix).partition("/")[0])
        return names


async def gather_a_crowd(sim, count):
    site = sim.add_deployment_site()

    async def converse(number):
        turn = await Session(site.service, AGENT, f"s{number}").send("Hello")
        return (await turn.wait()).status

    async def arrive():
        await site.hosting.ready
        turns = []
        for number in range(count):
            turns.append(asyncio.create_task(converse(number)))
            if number % (ARRIVALS_A_SECOND // 10) == 0:
                await asyncio.sleep(0.1)
                sim.model.prompts.clear()
        return Counter(await asyncio.gather(*turns))

    statuses = await site.process.call(arrive())
    sim.bucket.requests.clear()
    await asyncio.sleep(QUIET_SECONDS)
    pool = sim.deployment.actors[DIRECTORY].target._pool.state
    return {
        "turns": dict(statuses),
        "awake": len(pool.bound),
        "actors": len(pool.actors),
        f"requests in {QUIET_SECONDS} quiet seconds": dict(sim.bucket.requests),
    }


def run(count):
    sim = Simulation(features=())
    sim.bucket, sim.scaling = CountingBucket(), Scaling(idle_timeout=3600)
    sim.model.follow()
    # An idle session gives its place to a newcomer, so the turns must outlast the arrivals.
    sim.model.fixed_seconds, sim.model.fixed_pieces = 1 + 1.1 * count / ARRIVALS_A_SECOND, 1
    return sim.loop.run(gather_a_crowd(sim, count), max_callbacks=1_000_000 + 2000 * count)


if __name__ == "__main__":
    gc.set_threshold(200_000, 50, 1000)
    print(run(int(sys.argv[1])), f"{time.process_time():.0f} s of CPU")
