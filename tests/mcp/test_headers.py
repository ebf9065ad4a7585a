"""Headers from a function, against a real server whose token expires."""

import asyncio
import logging
import pickle
import threading

import pytest
from ray import cloudpickle

from rayagent import ConfigError
from rayagent.mcp import disconnect
from rayagent.testing import call, say
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("shop", ["http"], indirect=True)

FIRST, SECOND, THIRD = (f"{word}-5f2a9c71" for word in ("first", "second", "third"))


class Issuer:
    """Hands out the token that the shop accepts just now."""

    def __init__(self, shop):
        self.issued, self._file = [], shop.folder / "token"
        shop.tools()  # Writes the pin, so that no test's function is called to list the tools.
        self.accept(FIRST)

    def accept(self, token):
        self._file.write_text(token)

    def value(self):
        self.issued.append(self._file.read_text())
        return f"Bearer {self.issued[-1]}"

    def headers(self):
        return {"Authorization": self.value()}

    async def async_headers(self):
        return self.headers()


@pytest.fixture
def issuer(shop):
    return Issuer(shop)


@pytest.mark.parametrize("form", ["sync", "async", "value"])
async def test_a_write_that_meets_an_expired_token_runs_once(shop, issuer, start, form):
    headers = {
        "sync": issuer.headers,
        "async": issuer.async_headers,
        "value": {"Authorization": issuer.value, "X-Team": "ml"},
    }[form]
    steps = call("refund", key="a"), call("refund", key="b"), "Done."
    rig = await start(*steps, call("refund", key="c"), "Done.", tools=shop.tools(headers=headers))
    assert issuer.issued == []
    await rig.ask()
    assert issuer.issued == [FIRST]

    (shop.folder / "next-token").write_text(SECOND)
    await rig.ask()
    assert await rig.outcomes() == ["ok"] * 3
    assert issuer.issued == [FIRST, SECOND]
    assert [line["key"] for line in shop.ledger.lines("refused")] == ["tools/call"]
    assert [line["key"] for line in shop.ledger.lines("refund")] == ["a", "b", "c"]


async def test_a_session_of_the_older_protocol_outlasts_its_token(shop, issuer, start):
    (shop.folder / "legacy").touch()
    steps = call("refund", key="a"), "Done.", call("refund", key="b"), "Done."
    rig = await start(*steps, tools=shop.tools(headers=issuer.headers, pin=None))
    await rig.ask()
    issuer.accept(SECOND)
    await rig.ask()
    await asyncio.to_thread(disconnect)

    assert await rig.outcomes() == ["ok", "ok"]
    assert issuer.issued == [FIRST, SECOND]
    assert all(line["version"] < "2026" for line in shop.ledger.lines("refund"))


async def test_requests_go_on_during_a_slow_renewal_and_share_it(shop, issuer, start):
    may_return = threading.Event()

    def headers():
        assert not issuer.issued or may_return.wait(60)
        return issuer.headers()

    def respond(request):
        last = request.messages[-1]
        return call("refund", key=last["content"]) if last["role"] == "user" else last["content"]

    rig = await start(respond=respond, tools=shop.tools(headers=headers))
    await rig.ask()
    issuer.accept(SECOND)
    turns = [await rig.runtime.session("desk", key).send(key) for key in "abc"]
    await until(lambda: shop.ledger.lines("refused"))
    # All connections live on one loop, so this would hang if the function blocked it.
    fixed = {"Authorization": f"Bearer {SECOND}"}
    assert await asyncio.to_thread(shop.tools, headers=fixed, pin=None)
    may_return.set()

    assert [(await turn.wait()).output for turn in turns] == [f"receipt for {k}" for k in "abc"]
    assert issuer.issued == [FIRST, SECOND]


async def test_a_token_that_is_refused_again_is_a_known_error(shop, issuer, start):
    (shop.folder / "status").write_text("401")
    rig = await start(call("refund", key="a"), "Sorry.", tools=shop.tools(headers=issuer.headers))
    await rig.ask()

    assert await rig.outcomes() == ["error"]
    assert "HTTP 401" in rig.last_words()
    assert len(shop.ledger.lines("gateway")) == len(issuer.issued) == 2


async def test_a_refused_handshake_renews_once(shop, issuer):
    tokens = iter([SECOND, THIRD, FIRST])
    with pytest.raises(ConfigError, match="HTTP 401"):
        shop.tools(headers=lambda: {"Authorization": f"Bearer {next(tokens)}"}, pin=None)
    assert [*tokens] == [FIRST]


@pytest.mark.parametrize("when", ["connecting", "checking", "calling"])
async def test_a_function_that_raises_costs_one_call_and_no_secret(
    shop, issuer, start, caplog, when
):
    caplog.set_level(logging.DEBUG)
    failures = []

    def headers():
        if failures:
            raise failures.pop()
        return issuer.headers()

    rig = await start(tools=shop.tools(headers=headers))

    async def refund(key):
        rig.scripted.add(call("refund", key=key), "Done.")
        await rig.ask()
        return rig.last_words()

    if when != "connecting":
        await refund("before")
        (shop.folder / ("token" if when == "checking" else "next-token")).write_text(SECOND)
    failures.append(PermissionError(f"The client secret {THIRD} is wrong."))
    told = await refund("a")

    assert told.startswith("The tool did not run.") and "function raised PermissionError" in told
    assert await refund("b") == "receipt for b"
    assert (await rig.outcomes())[-2:] == ["error", "ok"] and not shop.ledger.lines("refund", "a")
    assert THIRD not in caplog.text + rig.stored().decode()


@pytest.mark.parametrize(
    ("headers", "advice"),
    [
        (lambda: FIRST, "must return a dict"),
        (lambda: {"Authorization": f"{FIRST}\n"}, "one line of ASCII"),
        ({"Authorization": lambda: None}, "names and strings"),
        (lambda: asyncio.Event().wait(), "did not return within connect_timeout"),
    ],
)
async def test_a_function_that_gives_no_headers_is_named(shop, headers, advice):
    with pytest.raises(ConfigError, match=advice) as refusal:
        shop.tools(headers=headers, pin=None, connect_timeout=0.05 if "timeout" in advice else 30)
    assert FIRST not in str(refusal.value)


async def test_every_token_so_far_is_a_secret(shop, issuer, start, caplog):
    caplog.set_level(logging.DEBUG)
    (shop.folder / "next-token").write_text(SECOND)
    calls = call("leak"), call("order", order_id=7)
    tools = shop.tools(headers=issuer.headers)
    rig = await start(say(*calls), "Sorry.", tools=tools)
    events = [event async for event in (await rig.session.send("Go.")).events()]

    assert "[redacted] has expired" in (await rig.results())[0].content
    assert tools[0].server.redact(f"{FIRST}, then {SECOND}") == "[redacted], then [redacted]"
    shown = repr(events) + caplog.text + rig.stored().decode()
    assert issuer.issued == [FIRST, SECOND] and FIRST not in shown and SECOND not in shown


async def test_copies_share_a_connection_and_carry_no_token(shop, issuer):
    token = shop.folder / "token"

    def fetcher():
        return lambda: {"Authorization": f"Bearer {token.read_text()}"}

    fetch = fetcher()
    tool, again, other = (shop.tools(headers=f, pin=None)[0] for f in (fetch, fetch, fetcher()))
    pickled = cloudpickle.dumps(tool)

    assert len({tool.server, again.server, pickle.loads(pickled).server}) == 1
    assert other.server != tool.server
    assert FIRST.encode() not in pickled
