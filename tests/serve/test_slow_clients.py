"""Clients that stall while they send or read."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from rayagent.serve import middleware, slow_clients, sse
from rayagent.serve.access import Access
from rayagent.serve.slow_clients import TokenBucket
from tests.serve.support import S, serving
from tests.support.waiting import until

MIB = 1 << 20
ADA = {"x-user": "ada"}


@pytest.fixture
async def guarded(tmp_path, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_BODY_BYTES", 8 * MIB)
    access = Access(lambda request, *_: "x-user" in request.headers)
    async with serving(tmp_path, access=access) as api, AsyncExitStack() as stack:

        async def begin(line, *headers, body=b""):
            reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
            stack.callback(lambda: writer.transport.abort())  # This also keeps the writer open.
            writer.write("\r\n".join([f"{line} HTTP/1.1", "host: a", *headers, "\r\n"]).encode())
            writer.write(body)
            await writer.drain()
            return reader

        api.begin = begin
        yield api


def upload(api, path, sent):
    headers = "content-type: application/json", f"content-length: {8 * MIB}"
    return api.begin(f"POST {path}", *headers, body=b" " * sent)


async def status_of(reader):
    return int((await reader.readline()).split()[1])


async def test_a_stranger_is_refused_before_its_body_where_the_path_names_the_session(guarded):
    assert await status_of(await upload(guarded, f"{S}/turns", sent=0)) == 403


async def test_elsewhere_a_body_that_stalls_is_given_up(guarded, monkeypatch):
    monkeypatch.setattr(slow_clients, "_UPLOAD_STALLS_AFTER", 0.1)
    assert await status_of(await upload(guarded, "/v1/responses", sent=10)) == 408


async def test_stalled_uploads_make_room_for_one_that_moves(guarded, monkeypatch):
    monkeypatch.setattr(slow_clients, "_UPLOAD_STALLS_AFTER", 3600)
    stalled = [await upload(guarded, "/v1/responses", sent=7 * MIB) for _ in range(5)]
    answers = asyncio.as_completed([asyncio.create_task(each.readline()) for each in stalled])
    assert [(await next(answers)).split()[1] for _ in range(3)] == [b"408"] * 3
    body = {"model": "shop", "input": "Hi" + " " * 3 * MIB}
    assert (await guarded.http.post("/v1/responses", json=body, headers=ADA)).status_code == 200


async def test_past_the_limit_stalled_downloads_are_cut_off(guarded, monkeypatch, caplog):
    monkeypatch.setattr(slow_clients, "_WHEN_SHORT_OF_ROOM", 0.1)
    await guarded.http.put(f"{S}/files/f", content=bytes(8 * MIB), headers=ADA)
    stalled = []
    for _ in range(4):
        stalled.append(await guarded.begin(f"GET {S}/files/f", "x-user: ada", "connection: close"))
        assert await status_of(stalled[-1]) == 200
    await until(lambda: caplog.text.count("without completing response") >= 2)
    are_whole = [len(await each.read()) > 8 * MIB for each in stalled]
    assert (are_whole[0], are_whole[-1]) == (True, False)


async def test_long_streams_share_an_allowance_and_each_still_gets_on(api, monkeypatch):
    for _ in range(3):
        await api.turn("x" * 2000)
    monkeypatch.setattr(sse, "_ASSURED_BYTES", 1000)
    state = api.server.config.app.state.app_state
    vars(state.long_streams).update(vars(TokenBucket(12_000, a_second=0)))
    first, _, third = [await api.history() for _ in range(3)]
    assert first[-1]["type"] == "turn.finished"
    assert (third[0], third[-1]["error"]["code"]) == (first[0], "stream_full")
