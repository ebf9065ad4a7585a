"""MCP writes on a real Ray: with the session's actor killed, and with a token that expires."""

import pytest

from rayagent import Agent, Runtime, Scaling
from rayagent.testing import ScriptedModel, call
from tests.cluster.conftest import kill_actor, outcomes, stored_events
from tests.support.waiting import until


@pytest.mark.parametrize("shop", ["stdio"], indirect=True)
@pytest.mark.parametrize("calls_per_worker", [1, 8])
async def test_a_write_outlives_its_actor_and_runs_once(
    shared_ray, shop, tmp_path, calls_per_worker
):
    gate = f"recovered-{calls_per_worker}"
    scaling = Scaling(spare_actors=1, max_actors=2, calls_per_worker=calls_per_worker)
    with ScriptedModel(call("refund", key="a", gate=gate), "Done.") as scripted:
        agent = Agent("desk", model=scripted.model(), tools=shop.tools())
        async with Runtime(agent, store=tmp_path, scaling=scaling) as runtime:
            session = runtime.session("desk", "one")
            turn = await session.send("Refund it.")
            await until(lambda: shop.ledger.lines("refund"), timeout=120)
            await kill_actor(session)
            await until(lambda: stored_events(session, "session.recovered"))
            shop.ledger.open(gate)

            assert (await turn.wait()).output == "Done."
            assert await outcomes(session) == ["ok"]

    assert scripted.requests[-1].messages[-1]["content"] == "receipt for a"
    assert len(shop.ledger.lines("refund")) == 1


@pytest.mark.parametrize("shop", ["http"], indirect=True)
async def test_a_worker_renews_its_own_token(shared_ray, shop, tmp_path):
    token = shop.folder / "token"
    token.write_text("first-5f2a9c71")
    (shop.folder / "next-token").write_text("second-5f2a9c71")
    tools = shop.tools(headers=lambda: {"Authorization": f"Bearer {token.read_text()}"})
    with ScriptedModel(call("refund", key="a"), "Done.") as scripted:
        agent = Agent("desk", model=scripted.model(), tools=tools)
        async with Runtime(agent, store=tmp_path, scaling=Scaling(spare_actors=0)) as runtime:
            await (await runtime.session("desk", "one").send("Refund it.")).wait()

    assert scripted.requests[-1].messages[-1]["content"] == "receipt for a"
    assert [line["key"] for line in shop.ledger.lines("refused")] == ["tools/call"]
    assert len(shop.ledger.lines("refund")) == 1
