"""The index, retention, quotas and pacing on virtual time, with the real thresholds."""

import asyncio
from datetime import timedelta

import pytest

from rayagent import Quotas, Unavailable
from rayagent.core.api.filters import Filter
from rayagent.core.commands import Send
from rayagent.core.replies import Failure, Reply
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import FleetSettings
from tests.simulation import fleet
from tests.simulation.stories import facts, play, story, until

ON_BOTH = pytest.mark.parametrize("add", ["add_site", "add_deployment_site"])


async def _inbox(site):
    finding = site.hosting.fleet(Fleet.find, Filter(needs_input=True), "recent", None, 100, True)
    return [each.address.session for each in await site.process.call(finding)]


def _send(site, client, request_id):
    return site.process.call(site.service.submit(client.address, Send(request_id, request_id)))


@ON_BOTH
@pytest.mark.parametrize(
    "fault", ["crash before", "crash after", "lost reply", "lands late", "503"]
)
@pytest.mark.parametrize(
    ("verb", "key"),
    [
        ("put", "index/rows/000000000"),
        ("put", "index/rows/000000001"),
        ("put", "index/progress"),
        ("delete", "index/rows/"),
    ],
)
def test_no_waiting_approval_stays_missing_after_a_fault_at_any_index_write(add, fault, verb, key):
    async def script(sim, _):
        sim.faults.plant(fault, verb, key)
        getattr(sim, add)()
        clients = [sim.add_client() for _ in range(10)]
        for client in clients:
            while not facts(sim, client, "CallHeld"):  # A crash may take the model's reply along.
                sim.model.follow("refund")
                await client.send()
                await asyncio.sleep(3)
        await asyncio.sleep(70)
        await sim.settle()
        assert sim.faults.struck[fault] == 1
        await fleet.has_converged(sim)
        assert set(await _inbox(sim.add_site(store_only=True))) == {each.id for each in clients}

    play(script)


@ON_BOTH
def test_under_load_the_index_adds_under_a_tenth_of_a_put_to_a_turn(add):
    async def script(sim, _):
        sim.scaling = sim.scaling.model_copy(update={"idle_timeout": 30})
        sim.model.fixed_seconds, sim.model.fixed_pieces = 0.5, 1
        getattr(sim, add)()

        async def chat(client):
            for _ in range(15):
                await client.send()
                await asyncio.sleep(2)

        clients = [sim.add_client() for _ in range(20)]
        await asyncio.gather(*map(chat, clients))
        await sim.settle()
        turns = sum(len(facts(sim, each, "TurnEnded")) for each in clients)
        puts = sum(each.wrote and each.key.startswith("index/") for each in sim.bucket.landed)
        assert turns == 300
        assert puts < turns / 10
        assert len(sim.bucket.under("index/rows/")) < 12

    play(script)


@story
async def test_another_cluster_lists_a_change_within_seconds(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"idle_timeout": 30})
    sim.model.follow("refund")
    ours, theirs = sim.add_deployment_site(), sim.add_site()
    await client.send(site=ours)
    await until(lambda: facts(sim, client, "CallHeld"))
    assert await _inbox(ours) == [client.id]
    await asyncio.sleep(2.5)
    assert await _inbox(theirs) == [client.id]


@ON_BOTH
def test_retention_erases_the_idle_and_spares_those_that_wait(add):
    async def script(sim, idle):
        sim.fleet = FleetSettings(retention=timedelta(minutes=5))
        getattr(sim, add)()
        waiting, used = sim.add_client(), sim.add_client()
        await idle.send()
        await used.send()
        await sim.settle()
        sim.model.follow("refund")
        await waiting.send()
        await asyncio.sleep(200)
        await used.send()
        assert not facts(sim, idle, "SessionDeleted")
        await asyncio.sleep(200)
        erased = [bool(facts(sim, each, "SessionScrubbed")) for each in (idle, waiting, used)]
        assert erased == [True, False, False]
        assert [
            each["session"] for each in fleet.stored_rows(sim)[idle.prefix] if each["session"]
        ] == []
        await asyncio.sleep(1000)
        assert facts(sim, used, "SessionScrubbed")
        assert not facts(sim, waiting, "SessionDeleted")

    play(script)


@story
async def test_replicas_share_one_count_of_a_tenants_turns(sim, _):
    sim.model.fixed_seconds = 5
    sites = [sim.add_deployment_site(), sim.add_deployment_site()]
    for site in sites:
        site.service._quotas = Quotas(concurrent_turns=3)
    clients = [sim.add_client(tenant="acme") for _ in range(10)]
    await asyncio.sleep(3)
    sending = (_send(sites[n % 2], each, "first") for n, each in enumerate(clients))
    answers = await asyncio.gather(*sending, return_exceptions=True)
    refused = [c for c, each in zip(clients, answers, strict=True) if isinstance(each, Unavailable)]
    assert len(refused) == 7
    await _send(sites[0], sim.add_client(tenant="globex"), "first")

    await asyncio.sleep(2.5)
    sim.deployment.actors["directory"].crash()
    with pytest.raises(Unavailable, match="3 turns at once"):
        await _send(sites[1], refused[0], "again")
    await until(lambda: sum(len(facts(sim, each, "TurnEnded")) for each in clients) == 3)
    await _send(sites[1], refused[0], "again")


@ON_BOTH
def test_a_hundred_sessions_all_finish_at_the_rate_that_a_provider_allows(add):
    async def script(sim, _):
        sim.model.fixed_seconds, sim.model.fixed_pieces = 0.5, 1
        reply, bucket, refused = sim.model.reply, {"tokens": 5.0, "at": 0.0}, []

        async def two_a_second(prompt, emit):
            bucket.update(
                tokens=min(5, bucket["tokens"] + 2 * (sim.now - bucket["at"])), at=sim.now
            )
            if bucket["tokens"] < 1:
                refused.append(sim.now)
                return Reply(failure=Failure("transient", "rate_limited", "429", overloaded=True))
            bucket["tokens"] -= 1
            return await reply(prompt, emit)

        sim.model.reply = two_a_second
        getattr(sim, add)()
        clients = [sim.add_client(tenant="acme") for _ in range(100)]
        await asyncio.sleep(3)
        await asyncio.gather(*(each.send() for each in clients))
        await asyncio.sleep(10)
        await (other := sim.add_client(tenant="globex")).send()
        await asyncio.sleep(5)
        assert facts(sim, other, "TurnEnded", status="completed")
        await asyncio.sleep(50)
        assert all(facts(sim, each, "TurnEnded", status="completed") for each in clients)
        # Nearly all of these are first attempts, which were made before any refusal had come.
        assert len(refused) < 115

    play(script)


@story
async def test_deleting_costs_one_request_for_each_entry(sim, client):
    sim.model.fixed_seconds, sim.model.fixed_pieces = 0.1, 1
    sim.add_site()
    for _ in range(100):
        await client.send()
        await asyncio.sleep(0.5)
    entries, since = len(client.story.entries), len(sim.bucket.sent)
    await client.delete()
    assert len([each for each in sim.bucket.sent[since:] if "/journal/" in each.key]) < entries + 10
