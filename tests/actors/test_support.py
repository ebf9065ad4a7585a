import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rayagent import Runtime, ToolContext
from rayagent.testing import call, http_error, say


@pytest.fixture
def agent(load, tmp_path):
    return load("support.py", SUPPORT_DATABASE=tmp_path / "support.db")


@pytest.fixture
def refund(agent):
    return next(tool for tool in agent.tools if tool.name == "refund")


@pytest.fixture
async def session(agent, tmp_path):
    async with Runtime(agent, store=tmp_path / "store", local=True) as runtime:
        yield runtime.session(agent, "s")


@pytest.fixture
def refunds(tmp_path):
    def read():
        with closing(sqlite3.connect(tmp_path / "support.db")) as database:
            return database.execute("SELECT order_id, cents FROM refunds").fetchall()

    return read


@pytest.fixture
def context(agent):
    with agent.lifespan() as pool:
        yield lambda key: ToolContext("support", "s", "turn", "call", key, {}, deps=pool)


async def tool_results(session):
    return [json.loads(each.content) for each in await session.messages() if each.role == "tool"]


async def test_a_refund_waits_for_approval(session, model, refunds):
    model.add(
        say(call("find_orders", customer="Customer1@example.com"), call("order", order_id=7)),
        call("refund", order_id=7, cents=1000, reason="Chipped"),
        call("order", order_id=7),
        "Refunded.",
    )
    turn = await session.send("My teapot is chipped")
    [pending] = (await turn.wait()).pending
    assert refunds() == []
    await session.approve(pending.call_id)
    assert (await turn.wait()).output == "Refunded."

    orders, before, receipt, after = await tool_results(session)
    assert [each["id"] for each in orders] == [7, 8]
    assert receipt == {"refund_id": 1, "order_id": 7, "cents": 1000}
    assert (before["refundable_cents"], after["refundable_cents"]) == (4200, 3200)
    assert refunds() == [(7, 1000)]


async def test_a_refund_whose_reply_is_lost_is_found_by_its_key(
    session, model, refund, refunds, monkeypatch
):
    pay = refund.function

    def pay_and_lose_the_reply(**arguments):
        pay(**arguments)
        raise ConnectionResetError

    monkeypatch.setattr(refund, "function", pay_and_lose_the_reply)
    model.add(call("refund", order_id=7, cents=1000, reason="Chipped"), "Refunded.")
    turn = await session.send("Refund")
    await session.approve((await turn.wait()).pending[0].call_id)
    assert (await turn.wait()).status == "completed"
    assert await tool_results(session) == [{"refund_id": 1, "order_id": 7, "cents": 1000}]
    assert refunds() == [(7, 1000)]


def test_one_key_pays_once(refund, refunds, context):
    assert refund.verify(context("key")) is None
    assert refund(context("key"), 7, 4200, "Broken") == refund(context("key"), 7, 4200, "Broken")
    assert refunds() == [(7, 4200)]


def test_racing_refunds_never_exceed_what_was_paid(refund, refunds, context):
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(refund, context(f"key-{n}"), 7, 2000, "Late") for n in range(8)]
    refusals = [str(each.exception()) for each in attempts if each.exception()]
    assert refusals == ["Only 200 cents of order 7 can still be refunded."] * 6
    assert refunds() == [(7, 2000)] * 2


async def test_the_desk_knows_its_customer_guards_falls_back_and_hands_off(session, model):
    model.add(http_error(404, "No such model."), call("transfer_to_shipping"))
    model.add(call("order", order_id=8), "It has shipped.")
    blocked = await (await session.send("My card is 4242 4242 4242 4242.")).wait()
    turn = await session.send("Where are my cups?", metadata={"customer": "customer1@example.com"})
    state = await turn.wait()

    assert (blocked.stop_reason, state.active_agent) == ("blocked", "shipping")
    assert "customer1@example.com" in model.requests[0].messages[0]["content"]
    assert [each.json["model"] for each in model.requests[:2]] == ["scripted", "gpt-6-luna"]
    assert "Six cups" in model.requests[-1].messages[-1]["content"]
