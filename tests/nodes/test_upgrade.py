"""The last release is replaced on disk by this code, on a Ray that keeps running."""

import asyncio
import shutil
import signal

import pytest

from rayagent import Runtime
from tests.chaos import processes
from tests.support.bank import script, speak, use
from tests.support.release import extract_release
from tests.support.waiting import until

pytestmark = [pytest.mark.own_ray, pytest.mark.timeout(400)]

INPUTS = {
    "paying": script(use("pay", key="order", gate="go"), use("pay", key="tip")),
    "waiting": script(use("refund", key="return")),
}
TALKING = script(speak("Hello.", hold="hello"))


@pytest.fixture
async def cluster(cluster):
    extract_release(cluster.site)
    await cluster.start_head()
    return cluster


async def upgrade_on_disk(cluster):
    """Once the payment is under way and the refund waits for its approval."""
    async with Runtime(store=cluster.store) as reader:

        async def is_waiting():
            return (await reader.session("teller", "waiting").status()).pending

        await until(lambda: cluster.ledger.lines("pay"))
        await until(is_waiting)
    assert cluster.titled("ray::KeeperActor")  # The release's name for a write supervisor.
    shutil.rmtree(cluster.site / "rayagent")


async def move_model_calls_to_new_code(cluster):
    """Workers that Ray starts from now on have it, even those for the release's own actors."""
    [paying] = cluster.ledger.lines("pay")
    workers = cluster.titled(("ray::IDLE", "ray::call"))
    processes.send(signal.SIGKILL, [each for each in workers if each.pid != paying["pid"]])
    await until(lambda: "waits for the new release" in cluster.worker_output())
    cluster.model.holds["hello"].set()


async def nothing_is_lost(cluster, client):
    paying, waiting = (client.session("teller", id) for id in INPUTS)
    [pending] = (status := await waiting.status()).pending
    await waiting.approve(pending.call_id)
    assert (await waiting.turn(status.turn.id).wait()).output == "refunded return"
    async for event in paying.events():
        if event.type == "turn.finished":
            assert event.output == "receipt for order|receipt for tip", event
            break
    assert sorted(line["key"] for line in cluster.ledger.lines("pay")) == ["order", "return", "tip"]


async def test_a_redeploy_loses_nothing(cluster):
    await cluster.deploy(spare_actors=0, drain_timeout=120)
    async with cluster.client() as client:
        for id, text in INPUTS.items():
            await client.session("teller", id).send(text, metadata=cluster.ledger.metadata)
        talking = await client.session("teller", "talking").send(TALKING)
        await until(lambda: cluster.model.requests_for(TALKING))
        await upgrade_on_disk(cluster)
        await move_model_calls_to_new_code(cluster)

        deploying = asyncio.create_task(cluster.deploy(spare_actors=0))
        await until(lambda: cluster.titled("ray::SupervisorActor"), timeout=120)
        cluster.ledger.open("go")
        await deploying
        await until(lambda: not cluster.titled("ray::KeeperActor"))
        await nothing_is_lost(cluster, client)
        assert (await talking.wait()).status == "completed"


async def test_a_new_actor_collects_a_result_from_the_releases_supervisor(cluster):
    sending = {"inputs": INPUTS, "metadata": cluster.ledger.metadata}
    sender = cluster.run_application({"spare_actors": 0}, **sending)
    assert await asyncio.to_thread(sender.wait, 200) == 0, sender.log.read_text()
    await upgrade_on_disk(cluster)
    processes.send(signal.SIGSTOP, cluster.titled("ray::Directory"))
    processes.send(signal.SIGKILL, cluster.titled("ray::SessionActor"))

    await cluster.deploy(spare_actors=0)
    async with cluster.client() as client:

        async def has_a_new_actor():
            return (await client.session("teller", "paying").status()).actor

        await until(has_a_new_actor)
        cluster.ledger.open("go")
        await nothing_is_lost(cluster, client)
