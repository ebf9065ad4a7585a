"""A deployment's beginning and end, and what a new directory must find out before it answers."""

import asyncio
from unittest.mock import patch

import pytest

from rayagent.execution.supervisor import VOID
from rayagent.placement import supervisors
from rayagent.placement.interfaces import DIRECTORY, DirectoryCalls, DirectoryClient, Slots
from rayagent.rpc import Disconnected
from tests.simulation import agent
from tests.simulation.deployment import Cluster, Member
from tests.simulation.placement import sessions_in
from tests.simulation.stories import facts, hosting, outcomes, play, start_a_write, story, until


def directory_client(sim):
    return DirectoryClient(Cluster(sim.deployment, Member(sim, "caller")))


@story
async def test_a_client_is_ready_only_once_an_actor_is(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"spare_actors": 0})
    site = sim.add_deployment_site()
    sim.deployment.wedged_starts = 1
    await asyncio.sleep(50)
    assert not site.hosting.ready.done()
    await until(site.hosting.ready.done)


@story
async def test_the_last_client_hands_over_and_another_runtime_waits_for_no_lease(sim, client):
    first, _ = await start_a_write(sim, client, seconds=2)
    sim.model.fixed_seconds = 40
    second = sim.add_deployment_site()
    await until(second.hosting.ready.done)
    await first.process.call(first.hosting.close(hand_over=True))
    await asyncio.sleep(10)
    assert not facts(sim, client, "Released")

    await second.process.call(second.hosting.close(hand_over=True))
    assert facts(sim, client, "Released")
    assert not sim.bucket.under("leases/")
    assert outcomes(sim, client) == ["ok"]
    await until(lambda: not sim.deployment.actors)


@story
async def test_a_hand_over_is_not_prevented_by_a_client_that_has_died(sim, client):
    leaving, _ = await start_a_write(sim, client, seconds=1)
    sim.model.fixed_seconds = 100
    dying = sim.add_deployment_site()
    await until(dying.hosting.ready.done)
    dying.process.crash()
    await leaving.process.call(leaving.hosting.close(hand_over=True))
    await until(lambda: facts(sim, client, "Released"))


@story
async def test_the_lease_is_held_while_a_hand_over_waits_for_a_write(sim, client):
    site, _ = await start_a_write(sim, client, seconds=9)
    sim.meanwhile(site.process.call(site.hosting.close(hand_over=True)))
    while not outcomes(sim, client):
        assert sim.bucket.under("leases/")
        await asyncio.sleep(0.5)
    assert outcomes(sim, client) == ["ok"]


@pytest.mark.parametrize("method", ["place", "place_at_once", "find"])
def test_a_new_directory_gives_no_second_place_to_a_session_that_is_awake(method):
    async def script(sim, client):
        await start_a_write(sim, client, seconds=9)
        await asyncio.sleep(2)  # The spare actors have started.
        actor = hosting(sim)
        actor.pause(3)
        sim.deployment.actors[DIRECTORY].crash()
        arguments = (client.address, 0) if method == "find" else (client.address,)
        named = await directory_client(sim).call(getattr(DirectoryCalls, method), *arguments)
        assert named == actor.name

    play(script)


@story
async def test_without_a_sweep_a_session_that_died_with_its_directory_is_woken(sim, client):
    await start_a_write(sim, client, seconds=5, sweep=False)
    for actor in (hosting(sim), sim.deployment.actors[DIRECTORY]):
        actor.crash()
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert outcomes(sim, client) == ["ok"]


@story
async def test_without_a_sweep_the_sessions_of_other_runtimes_are_left_alone(sim, client):
    sim.model.fixed_seconds = 100
    other = sim.add_site()
    await client.send(site=other)
    other.process.crash()
    await asyncio.sleep(15)  # Its lease has lapsed.
    sim.add_deployment_site(sweep=False)
    await asyncio.sleep(30)
    assert not any(map(sessions_in, sim.deployment.session_actors))


@story
async def test_without_a_sweep_a_session_that_got_no_place_is_woken_later(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"max_actors": 1})
    sim.registry = agent.registry(("agents",))
    sim.model.follow("buyer")
    sim.add_deployment_site(sweep=False)
    await client.send()
    await until(lambda: facts(sim, client, "TurnEnded", status="completed"))
    assert outcomes(sim, client) == ["ok"]


@story
async def test_a_slot_is_held_until_its_holder_lets_go(sim, client):
    await until(sim.add_deployment_site().hosting.ready.done)
    slots, order = Slots("model", 1), []

    async def hold(name):
        async with directory_client(sim).slot(slots):
            order.append(f"{name} in")
            await asyncio.sleep(30)
            order.append(f"{name} out")

    await asyncio.gather(hold("a"), hold("b"))
    assert [each.split()[1] for each in order] == ["in", "out", "in", "out"]


def break_connection(site):
    """One message to the directory fails, as on a reset connection."""
    transport = site.hosting._directory.transport
    exchange = transport.exchange

    async def once(*message):
        transport.exchange = exchange
        raise Disconnected("Connection reset.")

    transport.exchange = once


@story
async def test_a_client_that_has_reconnected_still_counts(sim, client):
    site = sim.add_deployment_site()
    await until(site.hosting.ready.done)
    directory = sim.deployment.actors[DIRECTORY]
    break_connection(site)
    await asyncio.sleep(60)
    assert not directory.process.dead, "The deployment shut down under a live client."


@story
async def test_the_sweep_goes_on_after_a_client_has_reconnected(sim, client):
    sim.model.fixed_seconds = 100
    site = sim.add_deployment_site()
    await client.send(site=site)  # Keeps the deployment busy.
    break_connection(site)
    await asyncio.sleep(30)
    since = len(sim.bucket.sent)
    await asyncio.sleep(20)
    assert [each for each in sim.bucket.sent[since:] if each.verb == "list"], "No sweep."


@story
async def test_a_hand_over_spares_a_write_whose_actor_has_just_died(sim, client):
    site, _ = await start_a_write(sim, client, seconds=5)
    hosting(sim).crash()
    await site.process.call(site.hosting.close(hand_over=True))
    await asyncio.sleep(1)
    site.is_up = False
    sim.add_deployment_site()
    await until(lambda: outcomes(sim, client))
    assert outcomes(sim, client) == ["ok"]


@story
async def test_a_new_directory_does_not_take_a_busy_replica_for_idle(sim, client):
    await until(sim.add_deployment_site().hosting.ready.done)
    slots = Slots("replica-tool", 2, ("GPU",))
    done = {name: asyncio.Event() for name in "ab"}
    using = {}

    async def hold(name):
        async with directory_client(sim).slot(slots) as using[name]:
            await done[name].wait()

    holders = [asyncio.create_task(hold(name)) for name in "ab"]
    await until(lambda: len(using) == 2)
    first, second = sorted(using, key=using.get)
    done[first].set()  # Replica 0 is idle, and replica 1 is in the middle of a write.
    await asyncio.sleep(1)
    sim.deployment.actors[DIRECTORY].crash()  # Also what a drain of its node does.
    await asyncio.sleep(3)
    async with directory_client(sim).slot(slots) as index:
        pass
    await asyncio.sleep(1)
    idle = list(sim.deployment.actors[DIRECTORY].target._slots._idle)
    done[second].set()
    await asyncio.gather(*holders)
    assert (index, idle) == (0, ["replica-tool-0"])


@story
async def test_a_directory_that_is_left_as_it_restarts_drains_before_it_kills(sim, client):
    site, _ = await start_a_write(sim, client, seconds=5)
    hosting(sim).pause(1)
    sim.deployment.actors[DIRECTORY].crash()
    await directory_client(sim).call(DirectoryCalls.leave, site.process.name, True)
    await site.process.call(site.hosting.close(hand_over=True))
    await until(lambda: not sim.deployment.actors)
    assert outcomes(sim, client) == ["ok"]


@story
async def test_a_supervisor_outlives_its_deployment_only_briefly(sim, client):
    site, _ = await start_a_write(sim, client, seconds=5)
    hosting(sim).crash()
    await site.process.call(site.hosting.close(hand_over=True))
    await asyncio.sleep(30)
    assert list(sim.deployment.actors.values()) == sim.deployment.supervisors != []
    await until(lambda: not sim.deployment.actors)


@story
async def test_without_a_sweep_a_recovery_waits_out_a_full_pool(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"max_actors": 1, "max_wait": 1})
    sim.model.fixed_seconds = 20
    sim.add_deployment_site(sweep=False)
    await client.send()
    other = sim.add_client()
    await other.send(site=sim.add_site(store_only=True))
    await directory_client(sim).call(DirectoryCalls.wake_later, other.address)
    await until(lambda: facts(sim, other, "TurnEnded", status="completed"))


@story
async def test_a_supervisor_that_is_retiring_sees_a_long_write_out(sim, client):
    await start_a_write(sim, client, seconds=9)
    supervisor = sim.deployment.supervisors[0]
    with patch.object(supervisors, "_LAST_RESULTS_KEPT", 2):
        await supervisor.process.call(supervisor.target.retire_when_done())
        await until(lambda: outcomes(sim, client))
    assert outcomes(sim, client) == ["ok"]


@story
async def test_a_supervisor_that_is_used_again_does_not_retire(sim, client):
    await start_a_write(sim, client, seconds=2)
    supervisor = sim.deployment.supervisors[0]
    await supervisor.process.call(supervisor.target.retire_when_done())
    ticket = await supervisor.process.call(supervisor.target.issue())
    await asyncio.sleep(90)
    assert (await supervisor.process.call(supervisor.target.rejoin(ticket, False, print))) == VOID
