"""Whole turns against a real server, on both transports."""

import asyncio
import json
import logging
import sys

import pytest

from rayagent.mcp import disconnect
from rayagent.testing import call, say
from tests.mcp.support import TOKEN
from tests.support.waiting import free_port, until

over_http = pytest.mark.parametrize("shop", ["http"], indirect=True)
over_stdio = pytest.mark.parametrize("shop", ["stdio"], indirect=True)


async def test_text_structure_and_images_reach_the_model(shop, start):
    calls = call("refund", key="a"), call("order", order_id=7), call("photo")
    rig = await start(say(*calls, call("stock_set", region="eu")), "Done.", tools=shop.tools())

    assert (await rig.ask()).output == "Done."
    receipt, order, photo, stock = await rig.results()
    assert (receipt.content, stock.content) == ("receipt for a", "set in eu")
    assert "".join(order.content.split()) == '{"id":7,"state":"paid"}'
    assert (photo.content, len(photo.images)) == ("The parcel:\n[image 1]", 1)
    assert b"data:image/png;base64," in rig.requests[-1].body
    assert shop.ledger.lines("refund")[0]["idempotency_key"]
    assert shop.ledger.lines("refund")[0]["pid"] == shop.ledger.lines("order")[0]["pid"]


async def test_slips_are_repaired_and_invalid_calls_never_sent(shop, start):
    calls = call("order", order_id="7"), call("order", order_id=0), call("order", id=7)
    rig = await start(say(*calls), "Done.", tools=shop.tools())
    await rig.ask()

    repaired, too_small, misspelt = [result.content for result in await rig.results()]
    assert "Repaired `order_id`" in repaired
    assert "`order_id`: 0 is less than or equal to the minimum of 0" in too_small
    assert "`id` is unknown (expected: order_id)" in misspelt
    assert [line["key"] for line in shop.ledger.lines("order")] == [7]


async def test_a_failure_is_unknown_only_if_the_write_may_have_happened(shop, start):
    failures = (
        call("fail", message="No such order."),
        call("fail", message="Unknown currency.", code=-32602),
        call("fail", message="The bank timed out."),
        call("fail", message="Oops.", code=-32603),
    )
    rig = await start(say(*failures), "Sorry.", tools=shop.tools())
    await rig.ask()

    assert await rig.outcomes() == ["error", "error", "unknown", "unknown"]
    assert "No such order." in (await rig.results())[0].content


async def test_progress_arrives_and_a_cancel_reaches_the_server(shop, start):
    rig = await start(call("refund", key="a", gate="never"), tools=shop.tools())
    turn = await rig.session.send("Go.")
    async for event in turn.events():
        if event.type == "tool.progress":
            assert event.text == "sent to the bank (1/2)"
            await turn.cancel()

    assert await rig.outcomes() == ["unknown"]
    await until(lambda: shop.ledger.lines("cancelled"))


@over_stdio
async def test_approval_timeout_and_verify_apply_to_one_tool(shop, start):
    options = {"approval": True, "timeout": 0.05, "verify": lambda key: f"found {key}"}
    tools = shop.tools(options={"refund": options})
    steps = call("stock_set", region="eu"), call("refund", key="slow", gate="never"), "Done."
    rig = await start(*steps, tools=tools)
    waiting = await rig.ask()
    assert [each.arguments for each in waiting.pending] == [{"gate": "never", "key": "slow"}]
    assert shop.ledger.lines("refund") == []

    await rig.restart(tools=shop.tools(options={"refund": options}))
    await rig.session.approve(waiting.pending[0].call_id)
    await rig.rest(waiting)
    assert rig.last_words() == "found slow"


@over_stdio
async def test_sessions_share_a_connection_at_the_same_time(shop, start):
    def respond(request):
        last = request.messages[-1]
        asked = last["role"] == "user"
        return call("refund", key=last["content"], gate="all") if asked else last["content"]

    rig = await start(respond=respond, tools=shop.tools())
    turns = [await rig.runtime.session("desk", key).send(key) for key in "abc"]
    await until(lambda: all(shop.ledger.lines("refund", key) for key in "abc"))
    shop.ledger.open("all")

    assert [(await turn.wait()).output for turn in turns] == [f"receipt for {k}" for k in "abc"]
    assert len({line["pid"] for line in shop.ledger.lines("refund")}) == 1


async def test_secrets_reach_the_server_and_nothing_else(shop, start, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    rig = await start(call("leak"), "Sorry.", tools=shop.tools())
    events = [event async for event in (await rig.session.send("Go.")).events()]

    assert "[redacted] has expired" in rig.last_words()
    await until(lambda: "[redacted]" in caplog.text)
    shown = [repr(events), caplog.text, *capfd.readouterr(), shop.pin.read_text()]
    assert TOKEN not in "".join(shown) + rig.stored().decode()


async def test_a_server_killed_mid_write_is_unknown_and_the_next_call_reconnects(shop, start):
    write = call("refund", key="a", gate="never")
    rig = await start(write, write, "Unsure.", tools=shop.tools())
    turn = await rig.session.send("Go.")
    (refunded,) = await until(lambda: shop.ledger.lines("refund"))
    await shop.kill(refunded["pid"])
    await rig.rest(turn)

    await shop.open()
    rig.scripted.add(call("refund", key="b"), "Done.")
    await rig.ask()
    assert await rig.outcomes() == ["unknown", "error", "ok"]
    assert [line["key"] for line in shop.ledger.lines("refund")] == ["a", "b"]


async def test_a_server_that_died_between_calls_costs_no_call(shop, start):
    if "url" in shop.address:  # In the older protocol, a restart also loses the session.
        (shop.folder / "legacy").touch()
        await asyncio.to_thread(disconnect)
    steps = call("refund", key="a"), "Done.", call("refund", key="b"), "Done."
    rig = await start(*steps, tools=shop.tools())
    await rig.ask()
    await shop.kill(shop.ledger.lines("refund")[0]["pid"])
    await shop.open()
    await rig.ask()

    assert await rig.outcomes() == ["ok", "ok"]
    assert [line["key"] for line in shop.ledger.lines("refund")] == ["a", "b"]
    if "url" in shop.address:
        assert shop.ledger.lines("refund", "b")[0]["version"] < "2026"
        await asyncio.to_thread(disconnect)


@over_http
@pytest.mark.parametrize(("status", "outcome"), [(401, "error"), (502, "unknown")])
async def test_a_gateways_status_decides_the_outcome(shop, start, status, outcome):
    (shop.folder / "status").write_text(str(status))
    rig = await start(call("refund", key="a"), "Sorry.", tools=shop.tools())
    await rig.ask()

    assert await rig.outcomes() == [outcome]
    assert f"HTTP {status}" in rig.last_words()
    assert len(shop.ledger.lines("gateway")) == 1


@over_http
async def test_with_a_pin_a_restart_needs_no_server_and_sends_the_same_tools(shop, start):
    rig = await start("Hello.", call("refund", key="a"), "Sorry.", tools=shop.tools(pin=None))
    await rig.ask()
    shop.tools()
    await rig.restart(tools=shop.tools(url=f"http://127.0.0.1:{free_port()}/mcp"))

    assert (await rig.ask()).output == "Sorry."
    assert await rig.outcomes() == ["error"]
    assert rig.last_words().startswith("The tool did not run. The MCP server '127.0.0.1:")
    before, after = (json.dumps(json.loads(each.body)["tools"]) for each in rig.requests[:2])
    assert before == after


@over_stdio
@pytest.mark.parametrize(
    ("command", "connect_timeout", "reason"),
    [
        (["no-such-program"], 30, "Cannot start no-such-program: No such file"),
        (["sh", "-c", 'echo "bad key $SHOP_TOKEN" >&2'], 30, "last words: bad key [redacted]"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.3, "connect_timeout of 0.3 s"),
    ],
)
async def test_a_command_that_does_not_serve_is_a_known_error(
    shop, start, command, connect_timeout, reason
):
    shop.tools()
    # The tool's own timeout would make the outcome unknown, if it counted while connecting.
    tools = shop.tools(command=command, connect_timeout=connect_timeout, timeout=0.1)
    rig = await start(call("refund", key="a"), "Sorry.", tools=tools)
    await rig.ask()

    assert await rig.outcomes() == ["error"]
    assert reason in rig.last_words()
