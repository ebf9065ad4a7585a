import asyncio
import errno
import os
import shutil
from contextlib import asynccontextmanager
from datetime import timedelta

import httpx
import pytest
import uvicorn
from openai import AsyncOpenAI, RateLimitError

from rayagent import Client, Quotas, Unavailable
from rayagent.index import scan
from rayagent.serve import Grant, asgi
from rayagent.serve.local import listen
from rayagent.storage import opening
from tests.fleet.support import ask, everything_in, ids, reads
from tests.support.waiting import until

SHOP = "/v1/agents/shop"
NAMED = "support-chat-0123456789abcdef0123"


@asynccontextmanager
async def serving(runtime, **options):
    config = uvicorn.Config(asgi(runtime, **options), log_config=None, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as http:
                yield http
        finally:
            server.should_exit = True
            await running


def openai(http):
    return AsyncOpenAI(
        base_url=f"{http.base_url}/v1", api_key="none", http_client=http, max_retries=0
    )


async def pages(http, headers=None, **params):
    found = []
    while True:
        answer = await http.get(f"{SHOP}/sessions", params=params, headers=headers)
        assert answer.status_code == 200, answer.text
        found.append([each["id"] for each in answer.json()["sessions"]])
        if not answer.json()["next"]:
            return found
        params["after"] = answer.json()["next"]


async def test_the_route_and_the_client_take_the_same_conditions(start):
    runtime = await start()
    for id, text in zip("cabde", ["Hi", "refund", "fail", "Hi", "refund"], strict=True):
        await ask(runtime, id, text, metadata={"user": f"u&{id}"})
    await ask(runtime, "f", tenant="acme")
    async with serving(runtime) as http, Client(str(http.base_url)) as client:
        assert await pages(http, limit=2) == [["a", "b"], ["c", "d"], ["e"]]
        assert await pages(http, limit=2, order="recent") == [["e", "d"], ["b", "a"], ["c"]]
        assert await pages(http, limit=1, needs_input=True) == [["a"], ["e"]]
        for conditions in (
            {"outcome": "failed"},
            {"tenant": "acme"},
            {"metadata": {"user": "u&d"}, "since": timedelta(hours=1)},
            {"needs_input": False, "search": "FAIL"},
            {"needs_input": False, "search": "refund"},
        ):
            expected = await ids(runtime, order="recent", **conditions)
            assert await ids(client, order="recent", **conditions) == expected
            assert await client.count(**conditions) == len(expected)
        assert await client.totals() == await runtime.totals()
        for bad in (
            {"metadata.user": "u7"},
            {"metadata": "[1]"},
            {"order": "recent", "after": "a"},
        ):
            assert (await http.get(f"{SHOP}/sessions", params=bad)).status_code == 400


async def test_a_tenant_sees_and_counts_only_its_own(start):
    def authorize(request, agent, session, action):
        is_allowed = action != "settle" or "operator" in request.headers
        return is_allowed and Grant(tenant=request.headers["tenant"])

    runtime = await start()
    for id, tenant in [("a", "acme"), ("g", "globex"), ("n", None)]:
        await ask(runtime, id, tenant=tenant)
    member, operator = {"tenant": "acme"}, {"tenant": "acme", "operator": "yes"}
    async with serving(runtime, authorize=authorize) as http:
        assert await pages(http, member, order="recent") == [["a"]]
        for route in ("sessions", "session-count", "totals"):
            theirs = await http.get(f"{SHOP}/{route}?tenant=globex", headers=operator)
            assert theirs.status_code == 403
        assert (await http.get(f"{SHOP}/totals", headers=member)).status_code == 403
        totals = (await http.get(f"{SHOP}/totals", headers=operator)).json()["totals"]
        assert {each["tenant"] for each in totals} == {"acme"}
        assert (await http.get(f"{SHOP}/session-count", headers=operator)).json() == {"count": 1}


async def test_sessions_that_a_hook_hides_cost_no_request_and_are_not_counted(start):
    runtime = await start()
    await asyncio.gather(*(ask(runtime, f"other-{number}") for number in range(40)))
    await ask(runtime, "ours")
    async with serving(
        runtime, authorize=lambda _r, _a, session: session in (None, "ours")
    ) as http:
        with reads() as seen:
            assert await pages(http, limit=1) == [["ours"]]
        assert not [each for each in seen if each.startswith("sessions/")]
        assert (await http.get(f"{SHOP}/session-count")).status_code == 403


async def test_a_listing_stops_when_its_caller_leaves(start, store, monkeypatch):
    earlier = await start(sweep=False)
    await ask(earlier, "a")
    await earlier.close()
    shutil.rmtree(store / "index")
    began, stopped = asyncio.Event(), asyncio.Event()

    async def slow_store(*_):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    monkeypatch.setattr(scan, "rows_at", slow_store)
    async with serving(await start(sweep=False)) as http:
        asking = asyncio.create_task(http.get(f"{SHOP}/sessions?needs_input=true"))
        await began.wait()
        asking.cancel()
        await until(stopped.is_set)


async def test_past_a_quota_every_protocol_answers_429_with_retry_after(start):
    runtime = await start(quotas=Quotas(turns_per_minute=1))
    await ask(runtime, "a")
    async with serving(runtime) as http, Client(str(http.base_url)) as client:
        answer = await http.post(f"{SHOP}/sessions/b/turns", json={"input": "Hi"})
        assert (answer.status_code, answer.json()["error"]["code"]) == (429, "over_quota")
        assert 0 < int(answer.headers["retry-after"]) <= 60
        with pytest.raises(RateLimitError):
            await openai(http).responses.create(model="shop", input="Hi")
        with pytest.raises(Unavailable, match="1 turns a minute"):
            await client.session("shop", "b").send("Hi")


async def test_deleting_a_conversation_erases_the_branches_that_its_responses_made(start, store):
    runtime = await start()
    async with serving(runtime) as http:

        async def say(text, after=None):
            chain = {"previous_response_id": after.id} if after else {}
            return await openai(http).responses.create(model="shop", input=text, **chain)

        first = await say("A private matter")
        (conversation,) = await ids(runtime)
        await say("Go on", first)
        branch = await say("Or else", first)
        await say("Go on", branch)
        await say("Or else again", branch)
        assert await runtime.count() == 3
        assert (await http.delete(f"{SHOP}/sessions/{conversation}")).is_success
    assert await ids(runtime) == []
    assert b"private" not in everything_in(store)


async def test_a_deletion_that_is_refused_erases_no_branch(start):
    runtime = await start()
    turn = await ask(runtime, "a")
    branch = await runtime.session("shop", "a").fork("response-0123456789abcdef0123", turn=turn.id)
    await ask(runtime, "a", "ship")
    async with serving(runtime, authorize=lambda _r, _a, _s, action: action != "settle") as http:
        assert (await http.delete(f"{SHOP}/sessions/a")).status_code == 403
    assert await ids(runtime) == ["a", branch.id]


async def test_a_fork_that_was_asked_for_outlives_its_source(start):
    runtime = await start()
    await ask(runtime, "a")
    await runtime.session("shop", "a").fork("b")
    await runtime.session("shop", "a").delete()
    assert await ids(runtime) == ["b"]


async def test_the_sessions_of_chat_completions_can_expire_alone(start):
    runtime = await start(completions_retention=timedelta(seconds=1))
    await ask(runtime, NAMED)
    async with serving(runtime) as http:
        messages = [{"role": "user", "content": "Hi"}]
        await openai(http).chat.completions.create(model="shop", messages=messages)

    async def only_the_named_one_is_left():
        return await ids(runtime) == [NAMED]

    await until(only_the_named_one_is_left)


@pytest.mark.parametrize("problem", [errno.ENOSPC, errno.EROFS])
async def test_a_store_that_cannot_be_written_is_not_ready(start, store, monkeypatch, problem):
    def refuse(*_):
        raise OSError(problem, os.strerror(problem))

    monkeypatch.setattr(opening, "_WRITE_CHECK_LASTS", 0)
    async with serving(await start()) as http:
        assert (await http.get("/readyz")).status_code == 200
        with monkeypatch.context() as disk:
            disk.setattr(os, "fsync", refuse)
            assert (await http.get("/readyz")).status_code == 503
        assert (await http.get("/readyz")).status_code == 200
    assert not list(store.glob("probe-*"))
