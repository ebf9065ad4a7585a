"""A small batch, run again from its first row whenever its process dies."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial

from rayagent.batches.conversation import RowSession
from rayagent.batches.rows import checked
from rayagent.batches.running import Batch
from tests.simulation.agent import AGENT
from tests.simulation.loop import Gone

ROWS = {"1": ["[row1]"], "2": ["[row2]", "[row2 goes on]"], "3": ["[row3]"]}


class BatchRun:
    def __init__(self, sim):
        self.passes = []
        """The results that each start gave."""
        self.finished = False
        self._sim = sim

    async def run(self):
        sim = self._sim
        while not self.finished:
            site = sim.random.choice([each for each in sim.sites if each.cluster])
            with suppress(Gone):
                await site.process.call(self._pass(site))
                self.finished = True
            await asyncio.sleep(1)

    async def attend(self):
        """A row's input can be queued behind a turn of a timer or a tool that waits for people."""
        await asyncio.sleep(15)
        while not self.finished:
            for client in [each for each in self._sim.clients if each.id.startswith("rows-")]:
                await client.answer()
            await asyncio.sleep(5)

    async def _pass(self, site):
        self.passes.append(results := [])
        batch = Batch(partial(self._session, site), "rows", concurrency=2, attempts=1)
        rows = [{"id": key, "turns": turns} for key, turns in ROWS.items()]
        async with aclosing(checked(rows)) as given, aclosing(batch.run(given)) as running:
            async for result in running:
                results.append(result)

    def _session(self, site, session_id):
        self._sim.client(session_id)
        return RowSession(site.service, AGENT, session_id)
