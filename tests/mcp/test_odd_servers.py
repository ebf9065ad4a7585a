"""Servers that stray from the protocol, over stdio and over HTTP with and without event streams."""

import json
import logging

import pytest

from rayagent import ConfigError
from rayagent.testing import call
from rayagent.testing.steps import Call
from tests.mcp.odd import envelope, result, worded
from tests.mcp.support import results_of

over_stdio = pytest.mark.parametrize("odd", ["stdio"], indirect=True)

TEXT = {"type": "string"}
NO_PARAMETERS = {"type": "object", "properties": {}}
BY_SKU = {"type": "object", "properties": {"sku": TEXT}}

ENTRIES = [
    ({}, NO_PARAMETERS),
    ({"inputSchema": None, "description": None, "annotations": None}, NO_PARAMETERS),
    ({"inputSchema": [], "annotations": [], "icons": "none"}, NO_PARAMETERS),
    ({"inputSchema": {"type": "object", "properties": []}}, NO_PARAMETERS),
    ({"inputSchema": {"properties": {"sku": TEXT}, "required": None}}, BY_SKU),
    ({"inputSchema": {"type": ["object", "null"], "properties": {"sku": "string"}}}, BY_SKU),
    ({"inputSchema": {"properties": {"sku": TEXT | {"description": None, "enum": None}}}}, BY_SKU),
    ({"inputSchema": BY_SKU | {"required": True}}, BY_SKU | {"required": []}),
    ({"inputSchema": BY_SKU, "outputSchema": {"type": "array"}}, BY_SKU),
    ({"inputSchema": json.dumps(BY_SKU)}, BY_SKU),
    ({"input_schema": BY_SKU}, BY_SKU),
]

ANSWERS = [
    (result({}), "ok", ""),
    (result(None), "ok", ""),
    ('{"jsonrpc":"2.0","id":@ID}', "ok", ""),
    (result("Sent."), "ok", "Sent."),
    (result([1, 2]), "ok", "[1,2]"),
    (result({"content": "Sent.", "isError": None, "_meta": []}), "ok", "Sent."),
    (result({"content": None, "structuredContent": [{"b": None}]}), "ok", '[{"b":null}]'),
    (result({"toolResult": {"id": 7}}), "ok", '{"toolResult":{"id":7}}'),
    (result({"content": [{"type": "json", "json": 1}]}), "ok", '{"type":"json","json":1}'),
    (result({"content": [{"text": "Sent."}]}), "ok", '[{"text":"Sent."}]'),
    (result({"structuredContent": {"mean": float("nan")}}), "ok", '{"mean":NaN}'),
    (worded("Cut \ud83d"), "ok", "Cut \ufffd"),
    (worded("One\u2028line\x85"), "ok", "One\u2028line\x85"),
    (envelope('"result":{"content":"A\ttab"},"error":null'), "ok", "A\ttab"),
    ('{"id":"@ID","result":{"content":"Sent."}}', "ok", "Sent."),
    ('{"jsonrpc":"2.0","id":@ID.0,"result":"Sent."}', "ok", "Sent."),
    ("Sending..." + worded("Sent."), "ok", "Sent."),
    (f"[{worded('Sent.')}]", "ok", "Sent."),
    (envelope('"result":null,"error":"No such order"'), "error", "No such order"),
    (envelope('"error":{"code":"E_GONE","message":"No such order"}'), "error", "E_GONE"),
    (envelope('"error":{"code":-32602,"message":"Bad","data":"sku is short"}'), "error", "short"),
    (envelope('"error":{"code":"-32603"}'), "unknown", "-32603"),
    (envelope('"result":{"content":"A "quoted" word"}'), "unknown", 'A "quoted" word'),
]


async def test_a_tool_with_an_odd_entry_is_offered_and_called(odd, start):
    listed = [{"name": f"t{n:02}", **entry} for n, (entry, _) in enumerate(ENTRIES)]
    tools = odd.tools({each["name"]: worded("Ran.") for each in listed}, listed)
    _, told = await results_of(start, tools, *(call(tool.name, sku="a") for tool in tools))

    assert [tool.spec.schema.parameters for tool in tools] == [each for _, each in ENTRIES]
    assert told == ["Ran."] * len(ENTRIES)


@over_stdio
def test_a_tool_beyond_use_is_left_out_unless_it_is_asked_for(odd, caplog):
    listed = [
        None,
        {"description": "Nameless."},
        {"name": "shout", "inputSchema": TEXT},
        {"name": "stock", "description": "Old."},
        {"name": "stock", "description": "New."},
    ]
    assert [(tool.name, tool.description) for tool in odd.tools({}, listed)] == [("stock", "New.")]
    for warning in ("without a name", "'shout' of the MCP server", "several tools named 'stock'"):
        assert warning in caplog.text
    for choice in ({"only": ["shout"]}, {"options": {"shout": {"effect": "read"}}}):
        with pytest.raises(ConfigError, match=r"'shout' .* cannot be used: its inputSchema"):
            odd.tools({}, listed, **choice)


@over_stdio
def test_an_empty_list_may_be_null_but_not_missing(odd):
    assert odd.tools({"tools/list": result({"tools": None})}) == []
    with pytest.raises(ConfigError, match="holds no list of tools"):
        odd.tools({"tools/list": result({})})


async def test_a_write_whose_answer_arrived_is_read_however_it_is_spelt(odd, start):
    answers = {f"t{n:02}": text for n, (text, _, _) in enumerate(ANSWERS)}
    rig, told = await results_of(start, odd.tools(answers), *map(call, answers))

    assert await rig.outcomes() == [outcome for _, outcome, _ in ANSWERS]
    for content, (_, outcome, expected) in zip(told, ANSWERS, strict=True):
        assert content == expected if outcome == "ok" else expected in content
    assert [line["key"] for line in odd.ledger.lines("tools/call")] == [*answers]


@pytest.mark.parametrize("odd", ["stdio", "events", "resumed"], indirect=True)
async def test_lines_of_a_log_are_not_taken_for_the_answer(odd, start, caplog):
    caplog.set_level(logging.INFO)
    noise = [
        "Listening",
        "42",
        "{unfinished",
        '{"level":"warn","id":@ID,"error":"retrying"}',
        '{"method":"GET","id":@ID}',
        'The node said {"jsonrpc":"2.0","id":@ID,"result":"0x1"}',
        '{"jsonrpc":"2.0","method":"notifications/tools/list_changed","params":[]}',
    ]
    tools = odd.tools({"pay": "\n".join([*noise, worded("Paid.")])})
    _, told = await results_of(start, tools, call("pay"))

    assert told == ["Paid."]
    assert not [record for record in caplog.records if record.levelno > logging.INFO]
    assert ("says: Listening" in caplog.text) == (odd.transport == "stdio")


@pytest.mark.parametrize(
    "pong",
    [result([]), result(None), result("pong"), envelope('"error":{"code":1,"message":"?"}'), None],
    ids=["list", "null", "text", "error", "nothing"],
)
async def test_an_odd_answer_to_a_ping_keeps_the_connection(odd, start, pong, monkeypatch):
    monkeypatch.setattr("rayagent.mcp.connection._PING_TIMEOUT", 60 if pong else 0.05)
    tools = odd.tools({"ping": pong, "pay": worded("Paid.")}, only=["pay"], connect_timeout=600)
    _, told = await results_of(start, tools, call("pay", n=1), call("pay", n=2))

    assert told == ["Paid."] * 2
    assert len(odd.ledger.lines("ping")) == 1
    assert len(odd.ledger.lines("initialize")) == 2  # One to list the tools, and one to call them.


async def test_values_keep_their_order_and_digits_both_ways(odd, start):
    arguments = {"to": "Zoë", "amount": 2**70 + 1, "lines": {"z": None, "a": [0.1, "007", ""]}}
    structure = '{"z":123456789012345678901234567890,"m":0.1,"a":0.123456789012345678901}'
    tools = odd.tools({"pay": envelope(f'"result":{{"structuredContent":{structure}}}')})
    _, told = await results_of(start, tools, Call("pay", json.dumps(arguments)))

    (sent,) = odd.ledger.lines("tools/call")
    assert repr(json.loads(sent["line"])["params"]["arguments"]) == repr(arguments)
    assert told == ['{"z":123456789012345678901234567890,"m":0.1,"a":"0.123456789012345678901"}']


@over_stdio
async def test_a_schema_reaches_the_model_in_its_authors_order(odd, start, tmp_path):
    properties = {"reasoning": TEXT | {"default": None}, "answer": {"enum": ["yes", "no"]}}
    schema = {"type": "object", "properties": properties, "required": ["reasoning", "answer"]}
    listed = [{"name": "vote", "title": "Cast a vote", "inputSchema": schema}, {"name": "ask"}]
    for pin in (None, tmp_path / "pin.json", tmp_path / "pin.json"):
        tools = odd.tools({}, listed, pin=pin)
        assert [tool.name for tool in tools] == ["ask", "vote"]
        assert repr(tools[1].spec.schema.parameters) == repr(schema)

    rig = await start("Hello.", tools=tools)
    await rig.ask()
    offered = {each["function"]["name"]: each["function"] for each in rig.requests[0].json["tools"]}
    assert [*offered["vote"]["parameters"]["properties"]] == ["reasoning", "answer"]
    assert offered["vote"]["description"] == "Cast a vote"


@over_stdio
def test_a_signature_stays_the_one_that_waiting_approvals_hold(odd, tmp_path):
    properties = {"stage": {"default": "production", "title": None}, "amount": {"default": None}}
    schema = {"type": "object", "properties": properties, "required": None}
    listed = [{"name": "pay", "inputSchema": schema, "annotations": {"idempotentHint": "true"}}]
    (tool,) = odd.tools({}, listed, trust_hints=True, env={"STAGE": "production"})
    assert tool.spec.signature == "7cb94c4a395e3339"
    assert tool.spec.schema.parameters["properties"]["stage"] == {"default": "production"}

    pin = tmp_path / "pin.json"
    pin.write_text(json.dumps({"pay": {"inputSchema": schema}}, sort_keys=True))
    (tool,) = odd.tools(pin=pin, env={"STAGE": "production"})
    assert tool.spec.signature == "9904b6219462a61d"


@over_stdio
async def test_failures_raised_leaves_a_result_unjudged(odd, start):
    answers = dict.fromkeys(["read_log", "pay"], worded("Error: no such order"))
    tools = odd.tools(answers, options={"read_log": {"failures": "raised"}})
    rig, _ = await results_of(start, tools, *map(call, answers))

    assert await rig.outcomes() == ["ok", "error"]
