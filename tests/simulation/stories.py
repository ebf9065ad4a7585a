"""Tests that tell one story on the simulation, with no faults but those they plant."""

import asyncio

from tests.simulation.placement import sessions_in
from tests.simulation.simulation import Simulation


def story(script):
    """Turn `async def test(sim, client)` into a test. Every promise is checked at its end."""

    def test():
        play(script)

    return test


def play(script):
    sim = Simulation(features=())
    sim.model.follow()
    try:
        return sim.play(script(sim, sim.add_client()))
    except Exception:
        print(sim.timeline())
        raise


def facts(sim, client, *types, **fields):
    return client.story.of(*types, **fields)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


def hosting(sim):
    (actor,) = [each for each in sim.deployment.session_actors if sessions_in(each)]
    return actor


async def start_a_write(sim, client, seconds, **options):
    """Returns once the tool has been entered."""
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = seconds
    site = sim.add_deployment_site(**options)
    turn_id = await client.send()
    await until(lambda: sim.ledger.runs)
    return site, turn_id


def outcomes(sim, client):
    return [each["outcome"] for each in facts(sim, client, "CallEnded")]
