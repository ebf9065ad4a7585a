"""What the store is asked to do, with the real thresholds and over more turns than a seed has."""

import asyncio
from functools import partial

import pytest

from rayagent.session import committer
from tests.simulation import agent
from tests.simulation.stories import facts, play, story, until


def test_writes_do_not_depend_on_how_many_tokens_stream():
    async def count_writes(pieces, sim, client):
        sim.add_site()
        sim.model.fixed_seconds, sim.model.fixed_pieces = 1, pieces
        await client.send()
        await sim.settle()
        return sum(
            each.wrote and each.key.startswith(("sessions/", "markers/"))
            for each in sim.bucket.landed
        )

    assert play(partial(count_writes, 1)) == play(partial(count_writes, 100))


@pytest.mark.parametrize(("seconds", "entries"), [(0.01, 3), (1, 4)])
def test_a_quick_read_shares_the_entry_of_the_reply_that_asked_for_it(seconds, entries):
    async def script(sim, client):
        sim.add_site()
        sim.model.fixed_seconds, sim.ledger.fixed_seconds = 1, seconds
        await client.send()
        await asyncio.sleep(2)
        sim.model.follow("look")
        since = len(sim.bucket.landed)
        await client.send()
        await until(lambda: len(facts(sim, client, "TurnEnded")) == 2)
        return sum("/journal/" in each.key for each in sim.bucket.landed[since:])

    assert play(script) == entries


@story
async def test_a_turn_costs_the_same_after_a_thousand_others(sim, client):
    sim.registry = agent.registry(compact_at_tokens=2000)
    sim.model.fixed_seconds, sim.model.fixed_pieces = 0.1, 1
    sim.add_site()

    async def bytes_written_by(turns):
        since = len(sim.bucket.landed)
        for _ in range(turns):
            await client.send()
            await asyncio.sleep(0.5)
        return sum(len(each.data) for each in sim.bucket.landed[since:] if "/journal/" in each.key)

    first, _, last = [await bytes_written_by(turns) for turns in (100, 800, 100)]
    assert last < 1.1 * first
    assert len(facts(sim, client, "TurnEnded", status="completed")) == 1000

    sim.sites[0].crash()
    since = len(sim.bucket.sent)
    await sim.settle()
    read = [each for each in sim.bucket.sent[since:] if "/journal/0" in each.key]
    assert 0 < len(read) <= committer._SNAPSHOT_WHEN_AWAKE + 4


@story
async def test_a_session_that_waits_for_a_deadline_is_left_alone_until_then(sim, client):
    sim.registry = agent.registry(approval_timeout=300)
    sim.model.follow("refund")
    sim.add_site()
    await client.send()
    await asyncio.sleep(20)
    since = len(sim.bucket.sent)
    await asyncio.sleep(270)
    looked_at = {"markers/", "leases/", "index/progress", "index/rows/"}
    assert {each.key for each in sim.bucket.sent[since:]} == looked_at
    await until(lambda: facts(sim, client, "CallEnded", outcome="denied"))
