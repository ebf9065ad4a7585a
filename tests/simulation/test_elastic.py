"""Bursts, full pools and crowds."""

import asyncio

import pytest

from rayagent import Scaling, Session
from rayagent.session import scaling
from rayagent.storage import markers
from tests.simulation import agent, crowd
from tests.simulation.placement import sessions_in
from tests.simulation.stories import facts, outcomes, play, start_a_write, story, until

ONE_PLACE = Scaling(sessions_per_actor=1, max_actors=1, idle_timeout=1, max_wait=2)


async def with_spare_actors(sim):
    sim.scaling = Scaling(idle_timeout=20)
    sim.add_deployment_site()
    await asyncio.sleep(5)
    return sim.deployment


@story
async def test_a_burst_is_served_by_the_actors_that_are_there_and_spares_a_regular(sim, regular):
    deployment = await with_spare_actors(sim)
    await regular.send()
    await asyncio.sleep(5)
    before = {each.name for each in deployment.session_actors}
    crowd = [sim.add_client() for _ in range(30)]

    assert all(await asyncio.gather(*(each.send() for each in crowd)))
    assert {each.name for each in deployment.session_actors} == before
    shares = [(await each.status()).actor.sessions for each in (regular, *crowd)]
    assert sorted(shares) == [1, 1, *[29] * 29] and shares[0] == 1


@pytest.mark.parametrize(("headroom", "most_in_one"), [(2, 1), (0, 5)])
def test_sessions_that_stay_get_their_own_actors_if_there_is_headroom(headroom, most_in_one):
    async def script(sim, first):
        deployment, clients = await with_spare_actors(sim), [first]
        deployment.headroom, sim.model.fixed_seconds = headroom, 0.5
        clients += [sim.add_client() for _ in range(5)]
        for _ in range(20):
            await asyncio.gather(*(each.send() for each in clients))
            await asyncio.sleep(3)
        await asyncio.gather(*(each.send() for each in clients))
        assert max(len(sessions_in(each)) for each in deployment.session_actors) == most_in_one

        await asyncio.sleep(60)
        assert len(deployment.session_actors) == 2

    play(script)


async def hold_an_approval_and_fill_the_pool(sim, client, **options):
    sim.scaling = ONE_PLACE
    sim.model.follow("refund", "mail")
    site, sim.ledger.fixed_seconds = sim.add_deployment_site(**options), 8
    turn_id = await client.send()
    await until(lambda: facts(sim, client, "CallHeld"))
    [pending] = (await client.status()).pending
    await sim.add_client().send()
    await until(lambda: sim.ledger.runs)
    return site, turn_id, pending.call_id


@pytest.mark.parametrize(
    ("verb", "stored"),
    [
        ("approve", "CallAnswered"),
        ("deny", "CallAnswered"),
        ("cancel", "TurnEnded"),
        ("delete", "SessionScrubbed"),
    ],
)
def test_a_full_pool_takes_an_answer_a_cancel_and_a_deletion(verb, stored):
    async def script(sim, client):
        site, turn_id, call_id = await hold_an_approval_and_fill_the_pool(sim, client)
        request = {
            "approve": ("approval", call_id, True, lambda session: session.approve(call_id)),
            "deny": ("approval", call_id, False, lambda session: session.deny(call_id)),
            "cancel": ("cancel", turn_id, None, lambda session: session.turn(turn_id).cancel()),
            "delete": ("delete", "", None, Session.delete),
        }[verb]
        assert (await client._exchange(*request, site)).acknowledged
        assert not outcomes(sim, sim.clients[1])  # The place is still taken.
        await sim.settle()
        assert facts(sim, client, stored)
        assert len(sim.ledger.runs) == 1 + (verb == "approve")

    play(script)


@story
async def test_an_answer_that_found_no_place_is_carried_on_without_a_sweep(sim, client):
    site, _, call_id = await hold_an_approval_and_fill_the_pool(sim, client, sweep=False)
    await client._exchange("approval", call_id, True, lambda s: s.approve(call_id), site)
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert outcomes(sim, client) == ["ok"]


@story
async def test_a_full_pool_takes_many_answers_at_once(sim, client):
    site, _, call_id = await hold_an_approval_and_fill_the_pool(sim, client)
    request = "approval", call_id, True, lambda session: session.approve(call_id)
    exchanges = await asyncio.gather(*(client._exchange(*request, site) for _ in range(10)))
    exchanges += await asyncio.gather(
        *(
            client._exchange("cancel_timer", "t", None, lambda s: s.cancel_timer("t"), site)
            for _ in range(10)
        )
    )
    assert all(each.acknowledged for each in exchanges)
    assert not outcomes(sim, sim.clients[1])


@story
async def test_a_full_pool_takes_a_settlement(sim, client):
    sim.scaling = ONE_PLACE
    await start_a_write(sim, client, seconds=11)  # Longer than the tool's timeout.
    await sim.settle()
    [effect] = (await client.status()).unknown_effects
    sim.model.follow("mail")
    await (other := sim.add_client()).send()
    await until(lambda: len(sim.ledger.runs) == 2)
    request = "settlement", effect.call_id, True, lambda s: s.settle(effect.call_id, True)
    assert (await client._exchange(*request, sim.sites[0])).acknowledged
    assert not outcomes(sim, other)


@story
async def test_a_refusal_names_the_limit(sim, client):
    sim.scaling = ONE_PLACE
    await start_a_write(sim, client, seconds=9)
    await (late := sim.add_client()).send()
    assert "max_actors is 1, and an actor takes 1" in late.log[0].error.message


def test_a_full_elastic_pool_refuses_within_seconds(monkeypatch):
    async def script(sim, client):
        sim.scaling = Scaling(max_actors=1)
        await start_a_write(sim, client, seconds=9)
        await (late := sim.add_client()).send()
        [refusal] = late.log
        assert "max_actors is 1, and an actor takes 1" in refusal.error.message
        return refusal.answered_at - refusal.asked_at

    monkeypatch.setattr(scaling, "_MOST_SESSIONS_PER_ACTOR", 1)
    assert play(script) < 3


@pytest.mark.parametrize("is_awake", [True, False])
def test_idle_streams_cost_what_one_does(is_awake):
    def requests_with(streams):
        async def script(sim, client):
            sim.scaling = Scaling(idle_timeout=1000 * is_awake)
            site = sim.add_deployment_site()
            await client.send()
            await asyncio.sleep(5)
            seen = []

            async def follow():
                async for event in client._session(site).events():
                    seen.append(event.type)

            for _ in range(streams):
                site.process.spawn(follow())
                await asyncio.sleep(0.07)
            await asyncio.sleep(10)
            since = len(sim.bucket.sent)
            await asyncio.sleep(30)
            cost = sum("/journal/" in each.key for each in sim.bucket.sent[since:])
            await client.send()
            await until(lambda: seen.count("turn.finished") == 2 * streams)
            return cost

        return play(script)

    assert 0 < requests_with(50) <= requests_with(1) + 1


def test_waiters_on_a_sleeping_session_cost_what_one_does():
    def requests_with(waiters):
        async def script(sim, client):
            sim.scaling, sim.registry = Scaling(idle_timeout=1), agent.registry(approval_timeout=99)
            sim.model.follow("refund")
            site = sim.add_deployment_site()
            await client.send()
            await until(lambda: facts(sim, client, "CallHeld"))
            queued = client._session(site).turn(await client.send(when_busy="queue"))
            for _ in range(waiters):
                site.process.spawn(queued.wait())
                await asyncio.sleep(0.07)
            await asyncio.sleep(20)
            since = len(sim.bucket.sent)
            await asyncio.sleep(30)
            return sum("/journal/" in each.key for each in sim.bucket.sent[since:])

        return play(script)

    assert 0 < requests_with(30) <= 1.5 * requests_with(1)


def test_a_sweep_costs_the_same_however_many_sessions_are_awake(monkeypatch, caplog):
    monkeypatch.setattr(markers, "_PAGE", 10)
    few, many = crowd.run(30), crowd.run(300)
    assert many["turns"] == {"completed": 300} and many["awake"] > 280
    requests = f"requests in {crowd.QUIET_SECONDS} quiet seconds"
    assert many[requests]["list markers"] <= 1.1 * few[requests]["list markers"]
    assert not caplog.records
