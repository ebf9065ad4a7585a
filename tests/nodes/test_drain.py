"""A node gets the SIGTERM of an eviction while it is in the middle of many payments."""

import asyncio

import pytest

from tests.chaos import processes
from tests.support.bank import script, use
from tests.support.waiting import until

pytestmark = [pytest.mark.own_ray, pytest.mark.timeout(600)]

WRITES = 200
TOO_LITTLE_FOR_A_SESSION = f"--memory={100 << 20}"


async def test_draining_a_node_under_200_writes_leaves_none_unknown(cluster):
    await cluster.start_head(TOO_LITTLE_FOR_A_SESSION)
    old, ledger = await cluster.add_node(), cluster.ledger
    await cluster.deploy(sessions_per_actor=100, calls_per_worker=100, drain_timeout=120)

    async with cluster.client() as client:

        async def pay_twice(id):
            text = script(use("pay", key=f"{id}a", gate="go"), use("pay", key=f"{id}b"))
            return await client.session("teller", id).send(text, metadata=ledger.metadata)

        ids = [str(number) for number in range(WRITES)]
        turns = await asyncio.gather(*map(pay_twice, ids))
        await until(lambda: len(ledger.lines("pay")) == WRITES, timeout=120)
        on_old = {each.pid for each in processes.family(old.pid)}
        assert {line["pid"] for line in ledger.lines("pay")} <= on_old

        await cluster.add_node()
        old.terminate()
        # The directory has heard of the drain once it starts a spare actor on the other node.
        await until(lambda: {e.pid for e in cluster.titled("ray::SessionActorServer")} - on_old)
        ledger.open("go")

        outputs = [(await turn.wait()).output for turn in turns]
        assert outputs == [f"receipt for {id}a|receipt for {id}b" for id in ids]
        paid = ledger.lines("pay")
        assert len(paid) == len({line["key"] for line in paid}) == 2 * WRITES
        assert not on_old & {line["pid"] for line in paid[WRITES:]}

    # Ray ends a drained node once nothing is left on it, which is long before its deadline.
    await until(lambda: old.poll() is not None, timeout=120)
