"""Messages that the protocol allows, but that few servers send."""

import json

import pytest

from rayagent.testing import call
from tests.mcp.odd import envelope, result, with_status, worded
from tests.mcp.support import results_of
from tests.support.waiting import until

over_http = pytest.mark.parametrize("odd", ["json"], indirect=True)

LOG = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"Hi."}}'


async def test_every_message_of_a_batch_is_read(odd, start):
    refusal = envelope('"error":{"code":-32602,"message":"No such order"}')
    answers = {"pay": f"[{LOG}, {worded('Paid.')}, {LOG}]", "refund": f"[{refusal}]"}
    handshake = {"initialize": result({"protocolVersion": "2025-03-26"})}
    tools = odd.tools(answers | handshake, only=answers, timeout=20)
    rig, told = await results_of(start, tools, *map(call, answers))

    assert await rig.outcomes() == ["ok", "error"]
    assert told[0] == "Paid." and "No such order" in told[1]


@over_http
async def test_a_refusal_without_an_id_keeps_its_reason(odd, start):
    refusal = '{"jsonrpc":"2.0","error":{"code":-32600,"message":"The plan has no payments"}}'
    rig, told = await results_of(start, odd.tools({"pay": with_status(403, refusal)}), call("pay"))

    assert await rig.outcomes() == ["error"]
    assert told[0].endswith("HTTP 403: The plan has no payments.")


@over_http
async def test_a_result_that_is_not_final_is_no_success(odd, start):
    answers = {
        "done": result({"resultType": "complete", "content": []}),
        "task": result({"resultType": "task", "taskId": "7"}),
        "paused": result({"resultType": "input_required", "requestState": "half"}),
        "asks": result({"resultType": "input_required", "inputRequests": {"a": {}}}),
    }
    rig, _ = await results_of(start, odd.tools(answers), *map(call, answers))

    assert await rig.outcomes() == ["ok", "unknown", "unknown", "error"]


@pytest.mark.parametrize("odd", ["stdio", "events"], indirect=True)
async def test_a_servers_ping_is_answered_and_its_other_requests_are_refused(odd, start):
    methods = ["ping", "roots/list"]
    requests = [json.dumps({"jsonrpc": "2.0", "id": each, "method": each}) for each in methods]
    tools = odd.tools({"pay": "\n".join([*requests, worded("Paid.")])})
    _, told = await results_of(start, tools, call("pay"))
    await until(lambda: all(odd.ledger.lines("unanswered", each) for each in methods))

    pong, refusal = (json.loads(odd.ledger.lines("unanswered", m)[0]["line"]) for m in methods)
    assert (told, pong["result"], "error" in refusal) == (["Paid."], {}, True)
