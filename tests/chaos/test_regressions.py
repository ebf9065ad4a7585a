"""Faults that a chaos run found, each reduced to need no cluster."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

from rayagent import Scaling
from rayagent.cluster import pool as pools
from rayagent.cluster.slots import SlotBook, Slots
from rayagent.core.commands import Address
from tests.support.waiting import until


async def test_an_actor_that_is_slow_to_start_survives_a_dip_in_demand(monkeypatch):
    """It used to be killed and replaced whenever a client retried, so the pool never grew."""
    now, gone = time.monotonic(), asyncio.Event()

    async def never_ready(*_, **__):
        await gone.wait()

    monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(pools, "Link", lambda actor, _: Mock(actor=actor, call=never_ready))
    monkeypatch.setattr(pools, "named_actor", Mock())
    monkeypatch.setattr(pools, "ray", Mock(kill=lambda _: gone.set()))
    pool = pools.Pool(Mock(scaling=Scaling(spare_actors=0)), orphaned=Mock())

    request = asyncio.create_task(pool.place(Address("teller", "a")))
    (starting,) = await until(lambda: pool.members)
    now += 60
    pool.balance()
    request.cancel()
    with suppress(asyncio.CancelledError):
        await request
    pool.balance()
    assert pool.members == [starting]

    now += 60
    pool.balance()
    assert pool.members == []
    await gone.wait()


async def test_a_call_whose_replica_cannot_start_tries_the_one_that_has():
    """It used to ask for the lowest slot for ever, though the only GPU had gone to the other."""
    book, slots = SlotBook("deployment"), Slots("infer", 3)
    async with book.hold(slots) as stuck, book.hold(slots) as running:
        assert (stuck, running) == (0, 1)
    for tried, following in [(stuck, running), (running, stuck)]:
        async with book.hold(slots, after=tried) as index:
            assert index == following


async def test_only_sessions_that_are_idle_stand_in_for_spare_actors(monkeypatch):
    tell = {}

    def link(actor, _):
        async def call(method, *arguments, emit=None):
            if method == "watch":
                tell[actor] = emit
                emit(("here", []))
                await asyncio.Event().wait()

        return Mock(actor=actor, call=call)

    monkeypatch.setattr(pools, "Link", link)
    monkeypatch.setattr(pools, "named_actor", lambda *_, **__: Mock())
    pool = pools.Pool(Mock(scaling=Scaling(spare_actors=1)), orphaned=Mock())
    await pool.until_usable()
    address, [report] = Address("teller", "a"), tell.values()
    pool._bind(address, pool.members[0])
    report(("idle", [address]))
    assert len(pool.members) == 1
    report(("busy", [address]))
    assert len(pool.members) == 2
