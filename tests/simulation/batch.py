"""A small batch that is paused, steered and scored, and run again whenever its process dies."""

import asyncio
from contextlib import aclosing, suppress

from rayagent.batches.rows import RowChecker
from rayagent.batches.running import Batch, Settings
from rayagent.batches.scoring import Scorer, in_this_process
from rayagent.batches.sources import checked
from rayagent.session.service import trajectories
from rayagent.storage.journal import Journal
from tests.simulation.agent import AGENT
from tests.simulation.loop import Gone
from tests.simulation.verdicts import require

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
        rows = [{"id": key, "turns": turns} for key, turns in ROWS.items()]
        for row in map(RowChecker().check, rows):
            self._sim.client(row.session_in("rows"))
        scorer = Scorer("clock", self._score, 60, site.service.store, in_this_process)
        async with aclosing(checked(rows)) as given:
            settings = Settings("rows", concurrency=2, scorer=scorer)
            batch = Batch(lambda: site.service, AGENT, "", given, settings)
            pausing = asyncio.create_task(self._pause_for_a_while(batch))
            try:
                async with aclosing(batch):
                    async for result in batch:
                        results.append(result)
            finally:
                pausing.cancel()

    async def _pause_for_a_while(self, batch):
        await asyncio.sleep(self._sim.random.choice([0, 0.3, 2]))
        await batch.pause()
        await asyncio.sleep(2)
        await batch.resume()

    async def _score(self, rollout):
        """It gives another score each time."""
        await asyncio.sleep(0.3)
        return self._sim.now


def paused_rows_ask_nothing(client):
    is_paused = False
    for fact in client.story.facts:
        if fact.type == "BatchAdjusted":
            is_paused = fact["settings"].get("paused", False)
        require("batch", not (is_paused and fact.type == "AttemptStarted"), "not paused", fact)


def scores_stand(sim, results):
    for result in (each for each in results if each.score is not None):
        stored = [each["score"] for each in sim.client(result.session).story.of("Scored")]
        values = {each["turn"]: each["value"] for each in stored}
        require("batch", len(values) == len(stored), "scored twice", stored)
        require("batch", result.score in values.values(), "a score is not stored", result)


async def tokens_are_those_served(sim, client):
    """The simulated model's ids for a prompt follow from its messages."""
    trajectory = await trajectories.read(Journal(sim.bucket, client.prefix))
    for step in (each for each in trajectory.steps if each.token_ids):
        served = sim.model.tokens_of[step.token_ids[0]]
        found = tuple(step.prompt_token_ids), tuple(step.token_ids), tuple(step.logprobs)
        require("batch", found == (served.prompt, served.reply, served.logprobs), "differ", step)
