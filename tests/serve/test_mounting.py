"""`asgi(runtime)`, inside another application and alone."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import quote

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

from rayagent import Client, ConfigError, Runtime
from rayagent.serve import Grant, asgi
from rayagent.serve.local import listen
from rayagent.testing import ScriptedModel, call
from tests.serve.support import S, refusal, shop
from tests.support.waiting import until


@pytest.fixture
def runtime(tmp_path):
    with ScriptedModel(call("refund", cents=5), respond=lambda _: "Done.") as script:
        yield Runtime(shop(script), store=tmp_path, local=True)


@asynccontextmanager
async def running(app, **settings):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", **settings))
    with listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


def parent_of(runtime, prefix, **options):
    @asynccontextmanager
    async def lifespan(_):
        async with runtime:
            yield

    parent = FastAPI(lifespan=lifespan)
    parent.mount(prefix, asgi(runtime, **options))
    return parent


@pytest.mark.parametrize("prefix", ["/agent", "/v1/agents", "/für uns/a:b", ""])
async def test_the_api_and_the_console_work_under_any_prefix(runtime, prefix):
    app = parent_of(runtime, prefix, authorize=lambda *_: Grant(tenant="acme"))
    async with running(app) as url, httpx.AsyncClient(base_url=url + quote(prefix)) as http:
        async with Client(url + quote(prefix)) as client:
            session = client.session("shop", "a/b c")
            turn = await session.send("Refund.", secrets={"crm": "token"})
            await session.approve((await turn.wait(60)).pending[0].call_id)
            assert [event.type async for event in turn.events()][-1] == "turn.finished"
            await session.put_file("notes/a.txt", b"\x00")
        assert await runtime.session("shop", "a/b c", tenant="acme").file("notes/a.txt") == b"\x00"

        sent = await http.post(f"{S}/turns", json={"input": "Hi"})
        assert (await http.get(url + sent.headers["location"])).json()["id"] == sent.json()["id"]
        refused = await http.post("/v1/responses", json={})
        assert refused.json()["error"]["type"] == "invalid_request_error"
        page = await http.get("/console/", follow_redirects=True)
        assert (await http.get(page.url.join("console/app.js"))).status_code == 200


async def test_alone_it_opens_and_closes_its_runtime(runtime):
    async with running(asgi(runtime), root_path="/behind/a/proxy") as url, Client(url) as client:
        assert (await runtime.session("shop", "s").status()).status == "idle"
        assert await client.agents() == ["shop"]
    with pytest.raises(ConfigError, match="not running"):
        runtime.session("shop", "s")


async def test_the_first_requests_start_a_runtime_that_nobody_opened(runtime):
    transport = httpx.ASGITransport(asgi(runtime))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        answers = await asyncio.gather(*(http.get("/v1/agents") for _ in range(3)))
        assert [each.status_code for each in answers] == [200] * 3
        await runtime.close()
        assert refusal(await http.get("/v1/agents")) == (503, "shutting_down")


def test_it_needs_agents(tmp_path):
    with pytest.raises(ConfigError, match="a runtime that has agents"):
        asgi(Runtime(store=tmp_path))
