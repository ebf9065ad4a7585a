"""The directory, its actors and their calls, when one of them stalls, wedges or raises."""

import asyncio
import logging

import pytest

from rayagent import Scaling
from rayagent.core.replies import Delta
from rayagent.placement import policy
from rayagent.placement.interfaces import DIRECTORY
from rayagent.placement.policy import events
from rayagent.placement.session_actor import Closing
from rayagent.rpc import SILENCE, Client, Server
from rayagent.rpc.messages import encode_requests
from tests.simulation.deployment import Actor, Cluster, Deployment, Member
from tests.simulation.placement import sessions_in
from tests.simulation.stories import facts, hosting, outcomes, play, start_a_write, story, until


@story
async def test_a_deployment_without_clients_stays_until_a_dead_actors_session_is_woken(sim, client):
    site, _ = await start_a_write(sim, client, seconds=9, sweep=False)
    await site.process.call(site.hosting.close())
    sim.bucket.down_until = sim.now + 8
    hosting(sim).crash()
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert outcomes(sim, client) == ["ok"]
    await until(lambda: not sim.deployment.actors)


@story
async def test_a_session_is_woken_after_each_death_without_a_sweep(sim, client):
    await start_a_write(sim, client, seconds=9, sweep=False)
    for _ in range(2):
        hosting(sim).crash()
        await asyncio.sleep(4)
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert outcomes(sim, client) == ["ok"]


@story
async def test_a_directory_that_stalls_kills_nobody(sim, client):
    site, _ = await start_a_write(sim, client, seconds=1)
    sim.model.fixed_seconds = 45
    await site.process.call(site.hosting.close())  # A client would restart a silent directory.
    sim.deployment.actors[DIRECTORY].pause(30)
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert (len(facts(sim, client, "Claimed")), outcomes(sim, client)) == (1, ["ok"])


@story
async def test_a_new_directory_that_stalls_before_its_actors_report_kills_none(sim, client):
    sim.scaling = Scaling(spare_actors=0, sessions_per_actor=1, idle_timeout=100)
    site, _ = await start_a_write(sim, client, seconds=1)
    sim.model.fixed_seconds = 45
    await sim.add_client().send()
    await asyncio.sleep(3)
    await site.process.call(site.hosting.close())
    busy = [each for each in sim.deployment.session_actors if sessions_in(each)]
    sim.deployment.actors[DIRECTORY].crash()
    directory = sim.deployment.actors[DIRECTORY]
    while not directory.target._pool.state.actors:
        await asyncio.sleep(0.00001)
    directory.pause(30)
    await asyncio.sleep(33)
    assert [each.process.dead for each in busy] == [False, False]


@story
async def test_a_message_that_outlives_its_channel_is_answered_in_time(sim, client):
    server, nothing = Server(object()), encode_requests([])
    await server.exchange("channel", 0, False, nothing)
    await asyncio.sleep(2 * SILENCE)
    async with asyncio.timeout(SILENCE / 2):
        assert await server.exchange("channel", 1, False, nothing) is None
    sim.add_site()


@story
async def test_a_server_that_blocks_does_not_blame_its_caller(sim, client):
    class Worker:
        async def perform(self, emit):
            emit(Delta("progress", "Halfway."))
            await asyncio.sleep(0.001)  # Its answer has left, and the next poll has not arrived.
            worker.pause(30)
            await asyncio.sleep(31)
            return "Paid."

    deployment = Deployment(sim)
    worker = Actor(deployment, "worker", lambda _: Worker())
    caller = Client(Cluster(deployment, Member(sim, "caller")).find("worker"))
    assert await caller.call(Worker.perform, emit=lambda _: None) == "Paid."


@story
async def test_a_server_cancels_the_calls_of_a_caller_that_died(sim, client):
    class Worker:
        async def perform(self):
            try:
                await asyncio.Event().wait()
            finally:
                cancelled_at.append(sim.now)

    deployment, member, cancelled_at = Deployment(sim), Member(sim, "caller"), []
    Actor(deployment, "worker", lambda _: Worker())
    member.process.spawn(Client(Cluster(deployment, member).find("worker")).call(Worker.perform))
    await asyncio.sleep(100)
    assert cancelled_at == []
    member.process.crash()
    await until(lambda: cancelled_at)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_session_that_rejoins_a_frozen_supervisor_goes_on(cancelled):
    async def script(sim, client):
        _, turn_id = await start_a_write(sim, client, seconds=5)
        await asyncio.sleep(2)  # The spare actors have started, and so do not need the supervisor.
        sim.deployment.supervisors[0].pause(10_000)
        hosting(sim).crash()
        if cancelled:
            await client.cancel(turn_id)
        await until(lambda: facts(sim, client, "TurnEnded"))
        return outcomes(sim, client)

    assert play(script) == ["unknown"]


@story
async def test_an_actor_that_wedges_while_starting_is_replaced(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"spare_actors": 1, "max_actors": 1})
    sim.add_deployment_site()
    sim.deployment.wedged_starts = 1
    async with asyncio.timeout(100):
        await client.send()
    await until(lambda: facts(sim, client, "TurnEnded", status="completed"))


@story
async def test_a_late_call_from_a_dead_directory_does_not_take_an_actors_reports(sim, client):
    await start_a_write(sim, client, seconds=1)
    actor = hosting(sim)
    actor.process.spawn(actor.target.watch(lambda report: None))
    await until(lambda: not sim.deployment.actors[DIRECTORY].target._pool.state.bound)


@pytest.mark.parametrize("event", [events.Discovered, events.Tick])
def test_the_directory_logs_an_exception_and_carries_on(monkeypatch, event):
    handle, failed, logged = policy.handle, [], []

    def fail_once(pool, given, now):
        if isinstance(given, event) and not failed:
            failed.append(given)
            raise RuntimeError("A bug.")
        return handle(pool, given, now)

    async def script(sim, client):
        sim.add_deployment_site()
        await until(lambda: sim.deployment.session_actors)
        monkeypatch.setattr(policy, "handle", fail_once)
        sim.deployment.actors[DIRECTORY].crash()
        await until(lambda: failed)
        await client.send()
        await sim.settle(lambda: sim.placement.loose_ends(sim.deployment))

    logger = logging.getLogger("rayagent.concurrency")
    monkeypatch.setattr(logger, "filters", [lambda record: logged.append(record.exc_info[1])])
    play(script)
    assert [str(each) for each in logged] == ["A bug."]


@story
async def test_a_client_that_was_cut_off_does_not_kill_a_healthy_directory(sim, client):
    site = sim.add_deployment_site()
    await until(site.hosting.ready.done)
    other = sim.add_deployment_site()
    await until(other.hosting.ready.done)
    directory = sim.deployment.actors[DIRECTORY]
    sim.random.random = lambda: 0.5  # The partition holds messages up, and breaks no connection.
    site.partition(30)
    await asyncio.sleep(60)
    assert not directory.process.dead


@story
async def test_a_directory_that_wedges_while_starting_is_replaced(sim, client):
    site = sim.add_deployment_site()
    await until(site.hosting.ready.done)
    sim.deployment.actors[DIRECTORY].crash()
    await asyncio.sleep(0.05)
    sim.deployment.actors[DIRECTORY].pause(3000)
    assert await client.send()
    assert sim.now < 200


@story
async def test_a_command_has_one_deadline(sim, client):
    site = sim.add_deployment_site()
    await until(site.hosting.ready.done)
    site.partition(3000)
    await client.send()
    assert "same request id" in client.log[-1].error.message
    assert sim.now < 320


@story
async def test_a_request_to_a_full_pool_is_refused_and_leaves_the_queue(sim, client):
    sim.scaling = sim.scaling.model_copy(
        update={"sessions_per_actor": 1, "max_actors": 1, "max_wait": 2}
    )
    await start_a_write(sim, client, seconds=9)
    late = sim.add_client()
    await asyncio.gather(late.send(), late.send())
    assert [each.error.code for each in late.log] == ["overloaded"] * 2
    assert not sim.deployment.actors[DIRECTORY].target._pool.state.queue
    assert not outcomes(sim, client)


@story
async def test_a_place_is_given_back_when_its_caller_has_gone(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"max_actors": 1})
    await until(sim.add_deployment_site().hosting.ready.done)
    directory = sim.deployment.actors[DIRECTORY]
    pool = directory.target._pool
    directory.process.run(pool.handle, events.Wanted(client.address))
    await until(lambda: pool.state.bound)
    await until(lambda: not pool.state.bound)


@story
async def test_a_drained_actor_takes_no_session_and_tells_a_new_directory(sim, client):
    await start_a_write(sim, client, seconds=5)
    actor = hosting(sim)
    actor.process.spawn(actor.target.drain())
    await asyncio.sleep(0.1)
    with pytest.raises(Closing):
        await actor.target.admit(client.address)
    sim.deployment.actors[DIRECTORY].crash()
    await until(lambda: actor.process.dead)
    assert outcomes(sim, client) == ["ok"]
