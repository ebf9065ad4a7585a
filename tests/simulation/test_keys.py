"""An API key that came with a turn lasts through restarts, and no longer than the turn."""

import asyncio

import pytest

from rayagent.placement.interfaces import DIRECTORY
from tests.simulation.placement import keys_held
from tests.simulation.stories import facts, hosting, play, story, until


async def start_a_turn_with_a_key(sim, client):
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = 20
    site = sim.add_deployment_site()
    await client.send(when_busy="queue", key="of-a-tenant")
    await until(lambda: sim.ledger.runs)
    return site


def crash(sim, site, *names):
    """Whichever of the key's three holders are named, at one moment."""
    actor = hosting(sim)
    holders = {"actor": actor, "directory": sim.deployment.actors[DIRECTORY]}
    for name in names:
        (site.process if name == "client" else holders[name]).crash()
    if "client" in names:
        sim.sites.remove(site)
        sim.add_deployment_site()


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
async def test_an_actor_restores_a_key_to_each_new_directory_and_client(sim, client):
    crash(sim, await start_a_turn_with_a_key(sim, client), "client", "directory")
    await asyncio.sleep(4)
    crash(sim, None, "actor", "directory")
    await until(lambda: facts(sim, client, "TurnEnded", status="completed"))


@story
async def test_a_key_whose_turn_ends_in_another_runtime_goes_within_the_hour(sim, client):
    sim.model.follow("refund")
    sim.add_deployment_site()
    turn_id = await client.send(when_busy="queue", key="of-a-tenant")
    await until(lambda: facts(sim, client, "CallHeld"))
    await asyncio.sleep(10)
    await client.cancel(turn_id, site=sim.add_site())
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert keys_held(sim.deployment)
    await asyncio.sleep(3600)
    assert keys_held(sim.deployment) == []


@story
async def test_an_input_whose_key_arrives_during_a_hand_over_goes_to_the_next_actor(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"sessions_per_actor": 1})
    await start_a_turn_with_a_key(sim, client)
    actor = hosting(sim)
    sim.deployment.actors[DIRECTORY].pause(2)
    sending = asyncio.create_task(client.send(when_busy="queue", key="of-another"))
    await asyncio.sleep(1)
    await actor.process.call(actor.target.drain())
    actor.crash()  # As the pool does with an actor that it has drained.
    assert await sending
    *_, before, accepted = facts(sim, client, "Claimed", "InputAccepted")
    assert (before.type, accepted.type) == ("Claimed", "InputAccepted")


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


@story
async def test_an_audit_keeps_the_key_of_an_input_that_is_being_stored(sim, client):
    sim.model.follow("refund")
    sim.add_deployment_site()
    await until(sim.sites[0].hosting.ready.done)
    keys = sim.deployment.actors[DIRECTORY].target._keys
    sending = asyncio.create_task(client.send(when_busy="queue", key="of-a-tenant"))
    while not keys.table:
        await asyncio.sleep(0.0005)
    await sim.deployment.audit_keys()  # The hour strikes.
    await sending
    await until(lambda: facts(sim, client, "CallHeld"))
    await asyncio.sleep(10)
    assert keys.table, "The waiting turn has no copy of its key left."


@story
async def test_a_client_that_joins_later_gets_a_copy_and_restores_it(sim, client):
    first = await start_a_turn_with_a_key(sim, client)
    second = sim.add_deployment_site()
    await until(second.hosting.ready.done)
    first.process.crash()
    sim.sites.remove(first)
    crash(sim, None, "actor", "directory")
    await until(lambda: facts(sim, client, "TurnEnded", status="completed"))


@story
async def test_an_actor_keeps_no_key_of_a_session_that_sleeps(sim, client):
    sim.model.follow("refund")
    sim.add_deployment_site()
    await client.send(when_busy="queue", key="of-a-tenant")
    await until(lambda: facts(sim, client, "CallHeld"))
    actor = hosting(sim)
    assert actor.target.keys.table
    await until(lambda: not actor.target.keys.table)
