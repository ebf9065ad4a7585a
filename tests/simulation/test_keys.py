"""An API key that came with a turn lasts through restarts, and no longer than the turn."""

import asyncio

import pytest

from rayagent.placement.interfaces import DIRECTORY
from tests.simulation.placement import keys_held, sessions_in
from tests.simulation.stories import facts, play, story, until


async def start_a_turn_with_a_key(sim, client):
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = 20
    site = sim.add_deployment_site()
    await client.send(when_busy="queue", key="of-a-tenant")
    await until(lambda: sim.ledger.runs)
    return site


def crash(sim, site, *names):
    """Whichever of the key's three holders are named, at one moment."""
    [actor] = [each for each in sim.deployment.session_actors if sessions_in(each)]
    holders = {"client": site, "actor": actor, "directory": sim.deployment.actors[DIRECTORY]}
    for name in names:
        holders[name].crash()


@pytest.mark.parametrize(
    "lost",
    [(), ("actor", "directory"), ("actor", "client"), ("client", "directory")],
    ids=lambda lost: " and ".join(lost) or "nothing",
)
def test_a_key_lasts_while_one_holder_does_and_goes_with_its_turn(lost):
    async def script(sim, client):
        crash(sim, await start_a_turn_with_a_key(sim, client), *lost)
        await until(lambda: facts(sim, client, "TurnEnded"))
        assert facts(sim, client, "TurnEnded", status="completed")
        await asyncio.sleep(1)
        assert keys_held(sim.deployment) == []

    play(script)


@story
async def test_each_turn_whose_key_is_lost_fails_and_the_next_is_answered(sim, client):
    site = await start_a_turn_with_a_key(sim, client)
    await client.send(when_busy="queue", key="of-a-tenant")
    await client.send(when_busy="queue")
    crash(sim, site, "client", "actor", "directory")

    await until(lambda: len(facts(sim, client, "TurnEnded")) == 3)
    *without_key, plain = facts(sim, client, "TurnEnded")
    assert [each["error"]["code"] for each in without_key] == ["missing_key"] * 2
    assert plain["status"] == "completed"
