"""Time, size and connections."""

import asyncio
import itertools
import socket
import threading
import time
from contextlib import suppress

import httpx
import pytest

from rayagent.core.messages import ImageRef, UserMessage
from rayagent.core.replies import Delta
from rayagent.models import connections
from rayagent.models.authentication import Authenticator
from rayagent.models.model import Model
from rayagent.testing import ScriptedModel, call, cut, raw, say, silence, stall
from tests.models.support import PROTOCOLS, ask, chunk, outcome, reply_to, sse, until

KEEP_ALIVES = (": alive\n\n" + sse(chunk(content=""), {"type": "ping"})).encode()


def endless(start, piece, **response):
    return raw(itertools.chain([start.encode()], itertools.repeat(piece)), **response)


def slow_keep_alives(start):
    def chunks():
        yield start.encode()
        while True:
            time.sleep(0.01)
            yield KEEP_ALIVES

    return raw(chunks())


@pytest.mark.parametrize("step", [silence(), slow_keep_alives("")])
async def test_no_first_token(step):
    with ScriptedModel(step) as scripted:
        reply = await ask(scripted.model(), first_token_timeout=0.5)
        assert outcome(reply) == ("first_token_timeout", "first_token_timeout")
        assert "within 0.5 s" in reply.failure.message
        await until(lambda: scripted.requests[0].abandoned)


@pytest.mark.parametrize("step", [stall("So"), slow_keep_alives(sse(chunk(content="So")))])
async def test_a_stall_keeps_its_text(step):
    reply = await reply_to(step, stall_timeout=0.1)
    assert (outcome(reply), reply.text, reply.failure.void) == (("stalled", "stalled"), "So", False)


@pytest.mark.parametrize(
    "step", [say("word " * 30, delay=0.05), say(reasoning="word " * 30, delay=0.05)]
)
async def test_a_reply_may_outlast_both_timeouts_while_it_makes_progress(step):
    assert (await reply_to(step, first_token_timeout=1, stall_timeout=1)).failure is None


async def test_tool_call_deltas_are_progress():
    step = say(*[call("add", a=1)] * 15, delay=0.05)
    assert len((await reply_to(step, first_token_timeout=1, stall_timeout=1)).calls) == 15


async def test_a_dropped_connection_keeps_its_text():
    reply = await reply_to(cut("So far"))
    assert outcome(reply) == ("transient", "connection_lost")
    assert (reply.text, reply.failure.void) == ("So far", False)


async def test_what_came_before_a_cut_is_read_however_late():
    body = sse(chunk(content="So far")).encode()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(head + b"%x\r\n%s\r\n" % (len(body), body))
        writer.close()

    received = b""
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connections.request(
            Authenticator(Model("m", base_url=url)), "GET", url, {}
        ) as response:
            await until(response.stream._response.content.exception)
            with pytest.raises(httpx.ReadError):
                async for piece in response.aiter_bytes():
                    received += piece
    assert received == body


async def test_an_error_page_in_the_middle_of_a_stream_is_a_dropped_connection():
    body, deltas = sse(chunk(content="So far")).encode(), []

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(head + b"%x\r\n%s\r\n" % (len(body), body))
        await until(lambda: deltas)
        writer.write(b"HTTP/1.1 500 Internal Server Error\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        model = Model("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        reply = await ask(model, deltas=deltas)
    assert (reply.text, reply.failure.code) == ("So far", "connection_lost")


@pytest.mark.parametrize("ending", [[], ["[DONE]"]])
async def test_a_whole_reply_does_not_wait_for_a_body_that_never_ends(ending):
    reply = await reply_to(slow_keep_alives(sse(chunk("stop", content="Hi"), *ending)))
    assert (reply.text, reply.failure) == ("Hi", None)


async def test_deltas_are_live_and_cancelling_hangs_up():
    deltas = []
    with ScriptedModel(say("Hello", hold=threading.Event()), "Next") as scripted:
        attempt = asyncio.create_task(ask(scripted.model(), deltas=deltas))
        await until(lambda: deltas == [Delta("text", "Hello")])
        attempt.cancel()
        with pytest.raises(asyncio.CancelledError):
            await attempt
        await until(lambda: scripted.requests[0].abandoned)
        assert (await ask(scripted.model())).text == "Next"


LONG = "x" * 60_000
ENDLESS = {
    "line": ("data: ", LONG),
    "event": ("data: {\n", f"data: {LONG}\n"),
    "document": ("{\n", f"{LONG}\n"),
    "comments": ("", f": {LONG}\n"),
    "text": ("", sse(chunk(content=LONG))),
    "reasoning": ("", sse(chunk(reasoning=LONG))),
    "empty calls": (
        "",
        sse(*(chunk(tool_calls=[{"index": 0, "id": n, "function": {"name": "f"}}]) for n in "ab")),
    ),
    "arguments": ("", sse(chunk(tool_calls=[{"function": {"name": "f", "arguments": LONG}}]))),
}


@pytest.mark.parametrize("name", ENDLESS)
async def test_an_endless_reply_is_given_up(name):
    start, piece = ENDLESS[name]
    with ScriptedModel(endless(start, piece.encode()), "Next") as scripted:
        reply = await ask(scripted.model())
        assert (outcome(reply), reply.failure.void) == (("fatal", "reply_too_large"), True)
        assert (await ask(scripted.model())).text == "Next"


async def test_an_endless_error_page_is_classified_by_its_status():
    reply = await reply_to(endless("", LONG.encode(), status=503))
    assert outcome(reply) == ("transient", "transient")
    assert len(reply.failure.message) < 700


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<!doctype html>\n<html><body>Sign in</body></html>", ("fatal", "bad_endpoint")),
        ('{"status": "ok"}', ("fatal", "bad_endpoint")),
        (b"\x00\xff\xfe binary", ("fatal", "bad_endpoint")),
        ('data: {"choices": [oops\n\n', ("transient", "malformed_reply")),
        ("data: " + "[" * 100_000 + "\n\n", ("transient", "malformed_reply")),
        (
            sse({"choices": 5, "type": "message_start"}, {"type": "response.failed"}),
            ("transient", "malformed_reply"),
        ),
    ],
    ids=["html", "other json", "binary", "bad json", "deep json", "bad shape"],
)
async def test_something_that_is_no_reply_is_named(protocol, text, expected):
    assert outcome(await reply_to(text, model={"protocol": protocol})) == expected


async def test_a_server_that_is_not_there():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        reply = await ask(Model("m", base_url=url))
    assert outcome(reply) == ("transient", "unreachable")
    assert url in reply.failure.message


async def test_a_prompt_that_cannot_be_sent_is_a_failure_too():
    with ScriptedModel() as scripted:
        reply = await ask(scripted.model(), UserMessage("", (ImageRef("lost", "image/png"),)))
    assert outcome(reply) == ("fatal", "model_call_failed")


async def test_500_streams_are_open_at_once_and_their_connections_reused():
    hold, deltas = threading.Event(), []
    with ScriptedModel(respond=lambda r: say(r.messages[0]["content"], hold=hold)) as scripted:
        model = scripted.model()
        attempts = asyncio.gather(*(ask(model, str(n), deltas=deltas) for n in range(500)))
        await until(lambda: len(deltas) == 500)
        hold.set()
        assert [reply.text for reply in await attempts] == [str(n) for n in range(500)]
        await ask(model)
    assert scripted.requests[-1].connection <= 500


def test_each_event_loop_has_its_own_connections():
    with ScriptedModel("One", "Two") as scripted:
        texts = []
        for _ in range(2):
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                texts.append(runner.run(ask(scripted.model())).text)
    assert texts == ["One", "Two"]
    assert [request.connection for request in scripted.requests] == [1, 2]


async def test_cookies_are_not_sent_back():
    first = raw(sse(chunk("stop", content="Hi")), headers={"set-cookie": "route=stuck"})
    with ScriptedModel(first, "Hi") as scripted:
        await ask(scripted.model())
        await ask(scripted.model())
    assert "cookie" not in scripted.requests[1].headers


async def test_the_proxy_variables_are_obeyed(monkeypatch):
    with ScriptedModel("Proxied") as proxy, ScriptedModel("Direct") as origin:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert (await ask(origin.model())).text == "Proxied"
    assert proxy.requests[0].path == f"{origin.url}/chat/completions"


async def test_a_connection_that_the_server_drops_after_a_reply_costs_no_attempt():
    reply, answered = sse(chunk("stop", content="Hi"), "[DONE]").encode(), []

    async def answer_once(reader, writer):
        answered.append(await reader.readuntil(b"}]"))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(reply), reply))
        with suppress(asyncio.IncompleteReadError):
            await reader.readuntil(b"POST")  # So the client cannot have known beforehand.
        writer.close()

    async with await asyncio.start_server(answer_once, "127.0.0.1") as server:
        model = Model("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        assert [(await ask(model, "Hi")).text for _ in range(2)] == ["Hi", "Hi"]
    assert len(answered) == 2
