"""Handshakes, sessions and pages of tools, as the server sees them."""

import json
from importlib.metadata import version

import pytest

from rayagent import ConfigError
from rayagent.testing import call
from tests.mcp.odd import EXIT, envelope, result, with_status, worded

over_http = pytest.mark.parametrize("odd", ["json"], indirect=True)
over_stdio = pytest.mark.parametrize("odd", ["stdio"], indirect=True)

DISCOVERED = {
    "resultType": "complete",
    "supportedVersions": ["2026-07-28"],
    "capabilities": {"tools": {}},
    "ttlMs": 0,
    "cacheScope": "private",
}


def error(code):
    return envelope(f'"error":{{"code":{code},"message":"Refused"}}')


def page(name, cursor):
    return result({"tools": [{"name": name}], "nextCursor": cursor})


@over_http
def test_a_session_keeps_its_id_and_version_until_it_is_deleted(odd):
    odd.tools(headers=lambda: {"MCP-Protocol-Version": "2024-11-05"})

    _, opening, *later = odd.ledger.lines("POST")
    assert [each["key"] for each in later] == ["notifications/initialized", "tools/list"]
    (ending,) = odd.ledger.lines("DELETE")
    assert ending["session"] and not opening["session"]
    for each in (*later, ending):
        assert (each["session"], each["version"]) == (ending["session"], "2025-06-18")


@over_http
def test_the_client_names_itself_and_claims_no_capability(odd):
    odd.tools()

    sent = json.loads(odd.ledger.lines("initialize")[0]["line"])["params"]
    assert sent["clientInfo"] == {"name": "rayagent", "version": version("rayagent")}
    assert sent["capabilities"] == {}


@over_http
def test_an_unknown_version_is_refused(odd):
    with pytest.raises(ConfigError, match=r"protocol version.*2019-01-01"):
        odd.tools({"initialize": result({"protocolVersion": "2019-01-01"})})


@over_stdio
def test_a_server_that_exits_unless_initialize_comes_first_is_started_again(odd):
    assert [tool.name for tool in odd.tools({"server/discover": EXIT}, [{"name": "a"}])] == ["a"]
    assert len(odd.ledger.lines("server/discover")) == 1


@over_http
@pytest.mark.parametrize(
    ("after_empty", "names"),
    [(page("c", None), "abc"), (page("a", "2"), "ab"), (error(-32602), "ab")],
    ids=["goes on", "starts over", "refuses"],
)
def test_an_empty_cursor_is_followed(odd, after_empty, names):
    pages = {"": page("a", "2"), ":2": page("b", ""), ":": after_empty}
    tools = odd.tools({f"tools/list{cursor}": text for cursor, text in pages.items()})
    assert [tool.name for tool in tools] == [*names]


@over_http
def test_pages_that_never_end_are_an_error(odd):
    with pytest.raises(ConfigError, match="in a circle"):
        odd.tools({"tools/list": page("a", "2"), "tools/list:2": page("b", "2")})


@over_http
@pytest.mark.parametrize(
    ("handshake", "refusal"),
    [
        ({}, with_status(404, "")),
        ({"server/discover": result(DISCOVERED)}, with_status(400, error(-32020))),
        ({"server/discover": result(DISCOVERED)}, with_status(400, error(-32022))),
    ],
    ids=["session", "headers", "version"],
)
async def test_a_connection_that_the_server_has_outgrown_is_replaced(
    odd, start, handshake, refusal
):
    tools = odd.tools(handshake | {"old": refusal, "pay": worded("Paid.")}, only=["old", "pay"])
    rig = await start(call("old"), call("pay", n=1), call("pay", n=2), "Done.", tools=tools)
    await rig.ask()

    assert await rig.outcomes() == ["error", "ok", "ok"]
    asked = [each["key"] for each in odd.ledger.lines("POST") if "tools/" in each["key"]]
    assert asked == [f"tools/{each}" for each in ("list", "list", "call", "list", "call", "call")]
