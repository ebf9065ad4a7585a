"""What goes wrong, and when. Each seed has only some kinds, so that the rare ones get a turn."""

import asyncio
from collections import Counter

from tests.simulation.store import WRITES

ON_ANY_REQUEST = (
    "crash before",
    "crash after",
    "pause before",
    "pause after",
    "503",
    "lost reply",
    "delayed reply",
)
ON_WRITES = ("409", "resent", "lands late")
ON_CALLS = ("lost worker",)
AT_ANY_TIME = {
    "crash": lambda faults, site: site.crash(),
    "pause": lambda faults, site: site.pause(faults.long_while()),
    "replaced while paused": lambda faults, site: site.replace(faults.long_while()),
    "hand-over": lambda faults, site: site.hand_over(),
    "lost supervisor": lambda faults, site: site.cluster and site.cluster.lose_supervisor(),
    "clock skew": lambda faults, site: site.move_clock(faults.random.uniform(-20, 20)),
    "outage": lambda faults, site: faults.take_store_down(),
}
ON_ACTORS = {
    "actor dies": lambda faults, actor: actor.crash(),
    "actor stalls": lambda faults, actor: actor.pause(faults.long_while()),
    "partition": lambda faults, actor: actor.partition(faults.long_while()),
    "drain": lambda faults, actor: actor.deployment.drain(actor.node),
    "spot notice": lambda faults, actor: actor.deployment.drain(actor.node, faults.long_while()),
    "overload": lambda faults, actor: actor.deployment.overload(actor.node, 40),
}
KINDS = (*ON_ACTORS, *ON_ANY_REQUEST, *ON_WRITES, *ON_CALLS, *AT_ANY_TIME)

_SCALES = (0.3, 1, 3, 3, 15, 15, 40)
_AFTERMATH = 4
"""Time enough for a late write to land, or for a successor to start."""


class Faults:
    def __init__(self, sim):
        self.random = sim.random
        self.struck = Counter()
        self.felt_until = 0
        self.fixed_while = None
        self._sim = sim
        self._kinds, self._rate = [], 0
        self._planted = []

    def long_while(self):
        """Often long enough for a lease to lapse, and sometimes for a ticket to."""
        seconds = self.fixed_while or self.random.uniform(0, self.random.choice(_SCALES))
        self.felt_until = max(self.felt_until, self._sim.now + seconds + _AFTERMATH)
        return seconds

    async def rage(self, seconds):
        sim, random = self._sim, self.random
        self._kinds = [kind for kind in KINDS if random.random() < 0.5]
        self._rate = random.choice([0.02, 0.05, 0.1])
        timed = [kind for kind in self._kinds if kind in AT_ANY_TIME]
        timed += [kind for kind in self._kinds if kind in ON_ACTORS and sim.deployment] * 2
        end = sim.now + seconds
        while timed and (pause := random.expovariate(0.4)) < end - sim.now:
            await asyncio.sleep(pause)
            if (kind := random.choice(timed)) in ON_ACTORS:
                if actor := sim.deployment.some_actor():
                    self._count(kind, actor.process.name)
                    ON_ACTORS[kind](self, actor)
            elif sites := [site for site in sim.sites if site.is_up]:
                site = random.choice(sites)
                self._count(kind, site.process.name)
                AT_ANY_TIME[kind](self, site)
        await asyncio.sleep(end - sim.now)
        self._kinds, self._rate = [], 0

    def plant(self, kind, verb, key="", holding=b""):
        """Strike the next request with this verb that has these in its key and in its data."""
        self._planted.append((kind, verb, key, holding))

    def strike_request(self, request):
        for planted in self._planted:
            kind, verb, key, holding = planted
            if request.verb == verb and key in request.key and holding in (request.data or b""):
                self._planted.remove(planted)
                return self._count(kind, request)
        # Reads are many, and few of them matter.
        writes = request.verb in WRITES
        if self.random.random() >= (self._rate * 2 if writes else self._rate / 2):
            return None
        fitting = ON_ANY_REQUEST + ON_WRITES if writes else ON_ANY_REQUEST
        kinds = [kind for kind in self._kinds if kind in fitting]
        return self._count(self.random.choice(kinds), request) if kinds else None

    def strikes(self, kind, target):
        return kind in self._kinds and self.random.random() < 0.12 and self._count(kind, target)

    def take_store_down(self):
        self._sim.bucket.down_until = self._sim.now + self.long_while()

    def _count(self, kind, target):
        self.struck[kind] += 1
        self.felt_until = max(self.felt_until, self._sim.now + _AFTERMATH)
        self._sim.note(f"FAULT {kind}: {target}")
        return kind
