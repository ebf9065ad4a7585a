"""Regenerating, forks, timers, files and sub-agents: what HTTP adds to each."""

import asyncio
import json

import pytest

from rayagent.serve.access import Access
from rayagent.serve.middleware import MAX_BODY_BYTES
from rayagent.testing import call
from tests.serve.support import (
    SESSIONS,
    STREAM,
    S,
    read_events,
    read_until,
    refusal,
    serving,
    serving_with_a_clerk,
)

FORGED = {"owner": "forged", "page": "cart"}


@pytest.fixture
async def guarded(tmp_path):
    def authorize(request, agent, session):
        return session != "theirs" and {"owner": session}

    async with serving(tmp_path, access=Access(authorize)) as api:
        yield api


async def test_regenerating_answers_as_sending_does(guarded):
    api, path = guarded, f"{S}/regenerate"
    assert refusal(await api.http.post(path)) == (409, "conflict")
    api.script.add("One", call("whoami"), "Two")
    await api.turn()
    options = {"json": {"metadata": FORGED}, "headers": STREAM | {"idempotency-key": "k"}}
    async with api.http.stream("POST", path, **options) as response:
        events = {event["type"]: event async for event in read_events(response)}
    assert json.loads(events["tool.finished"]["output"]) == FORGED | {"owner": "s"}

    again = await api.http.post(f"{path}?wait=true", headers={"idempotency-key": "k"})
    assert (again.status_code, again.json()["output"]) == (200, "Two")
    assert again.headers["location"] == f"{S}/turns/{events['turn.finished']['id']}"
    too_high = await api.http.post(path, json={"limits": {"max_steps": 101}})
    assert refusal(too_high) == (400, "limit_too_high")
    assert (await api.http.post(path)).status_code == 202


async def test_a_fork_must_be_authorized_for_both_sessions(guarded):
    api, path = guarded, f"{S}/fork"
    assert refusal(await api.http.post(path, json={"id": "a/b"})) == (404, "not_found")
    turn = await api.turn()
    for source, body, expected in [
        (path, {"id": "theirs"}, (403, "forbidden")),
        (f"{SESSIONS}/theirs/fork", {"id": "mine"}, (403, "forbidden")),
        (path, {"id": "s"}, (409, "session_exists")),
        (path, {"id": ""}, (400, "invalid_input")),
        (path, {"id": "a/b", "turn": "t99-0"}, (404, "not_found")),
    ]:
        assert refusal(await api.http.post(source, json=body)) == expected, body
    for _ in range(2):
        made = await api.http.post(path, json={"id": "a/b", "metadata": FORGED})
        assert (made.status_code, made.headers["location"]) == (201, f"{SESSIONS}/a%2Fb")
    assert made.json()["forked_from"] == {"agent": "shop", "id": "s", "turn_id": turn["id"]}
    assert made.json()["metadata"] == FORGED | {"owner": "a/b"}


async def test_a_timers_turn_has_the_trusted_metadata(guarded):
    api, path = guarded, f"{S}/timers"
    for when in ({}, {"delay": True}, {"delay": -1}, {"cron": "x"}, {"at": "2030-01-01T09:00"}):
        sent = await api.http.post(path, json={"input": "Hi", **when})
        assert refusal(sent) == (400, "invalid_input"), when
    assert refusal(await api.http.get(path)) == (404, "not_found")

    api.script.add(call("whoami"))
    sent = await api.http.post(path, json={"input": "Hi", "delay": 0, "metadata": FORGED})
    assert sent.status_code == 201
    async with api.http.stream("GET", f"{S}/events") as response:
        finished = (await read_until(read_events(response), "tool.finished"))[-1]
    assert json.loads(finished["output"]) == FORGED | {"owner": "s"}

    later = {"input": "Hi", "at": "2100-01-01T09:00", "timezone": "Asia/Tokyo"}
    id = (await api.http.post(path, json=later)).json()["id"]
    [timer] = (await api.http.get(path)).json()["timers"]
    assert (timer["id"], timer["due_at"]) == (id, "2100-01-01T00:00:00Z")
    for _ in range(2):
        assert (await api.http.delete(f"{path}/{id}")).status_code == 204
    assert (await api.http.get(path)).json() == {"timers": []}


async def test_a_file_goes_in_as_any_type_and_comes_out_as_a_download(guarded):
    api, path, page = guarded, f"{S}/files/site/index.html", b"<script>alert(1)</script>"
    for headers, expected in [
        ({"origin": "http://elsewhere.test"}, (403, "cross_origin")),
        ({"sec-fetch-site": "cross-site"}, (403, "cross_origin")),
        ({"rayagent-metadata": "{"}, (400, "invalid_input")),
        ({"rayagent-metadata": "[1]"}, (400, "invalid_input")),
    ]:
        assert refusal(await api.http.put(path, content=page, headers=headers)) == expected
    assert refusal(await api.http.post(path, content=page)) == (415, "unsupported_media_type")
    assert refusal(await api.http.put(f"{S}/files/..%2Fx")) == (400, "invalid_input")
    assert refusal(await api.http.get(f"{S}/files")) == (404, "not_found")

    headers = {"content-type": "text/html", "rayagent-metadata": json.dumps(FORGED)}
    stored = (await api.http.put(path, content=page, headers=headers)).json()
    assert stored == {"path": "site/index.html", "size": len(page)}
    assert (await api.http.get(f"{S}/files")).json() == {"files": [stored]}
    assert (await api.http.get(S)).json()["metadata"] == FORGED | {"owner": "s"}

    download = await api.http.get(path)
    assert download.content == page
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"] == "attachment"
    assert "sandbox" in download.headers["content-security-policy"]
    for _ in range(2):
        assert (await api.http.delete(path)).status_code == 204
    assert refusal(await api.http.get(path)) == (404, "not_found")


async def test_the_largest_file_is_taken_and_a_larger_refused_unread(api):
    largest = await api.http.put(f"{S}/files/a", content=bytes(MAX_BODY_BYTES))
    assert largest.json()["size"] == MAX_BODY_BYTES

    reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
    head = f"PUT {S}/files/b HTTP/1.1\r\nhost: localhost\r\ncontent-length: {MAX_BODY_BYTES + 1}"
    writer.write(f"{head}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_sub_agent_can_be_read_and_answered_but_takes_no_input(tmp_path):
    async with serving_with_a_clerk(tmp_path) as api:
        assert [each["id"] for each in (await api.http.get("/v1/models")).json()["data"]] == [
            "shop"
        ]
        assert (await api.http.get("/v1/models/clerk")).status_code == 404
        for query, expected in {
            "": {"shop": True},
            "?include_sub_agents=true": {"clerk": False, "shop": True},
        }.items():
            agents = (await api.http.get(f"/v1/agents{query}")).json()["agents"]
            assert {each["name"]: each["takes_input"] for each in agents} == expected

        api.script.add(call("clerk", task="Refund"), call("refund", cents=5), "Paid.", "Done.")
        turn = await api.turn()
        [child] = (await api.http.get("/v1/agents/clerk/sessions")).json()["sessions"]
        path = f"/v1/agents/clerk/sessions/{child['id']}"
        for response in (
            await api.http.post(f"{path}/turns", json={"input": "Hi"}),
            await api.http.post(f"{path}/regenerate"),
            await api.http.post(f"{path}/fork", json={"id": "copy"}),
            await api.http.post(f"{path}/timers", json={"input": "Hi", "delay": 0}),
            await api.http.put(f"{path}/files/a", content=b"a"),
        ):
            assert refusal(response) == (409, "sub_agent"), response.url

        call_id = turn["pending"][0]["call_id"]
        await api.http.post(f"{path}/calls/{call_id}/decision", json={"approve": True})
        async with api.http.stream("GET", f"{S}/events") as response:
            assert (await read_until(read_events(response), "turn.finished"))[-1][
                "output"
            ] == "Done."
