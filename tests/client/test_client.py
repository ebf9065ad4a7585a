"""What only a client has: an address, credentials, and a server of another version."""

import asyncio
import re
import sys
from subprocess import PIPE

import httpx
import pytest

from rayagent import Client, ConfigError, InvalidInput, Limits, Model, RayAgentError
from rayagent.serve.access import Access
from rayagent.testing import call
from tests.client.relay import on_the_wire, relaying
from tests.serve.support import serving

SCRIPT = """
import asyncio, sys, rayagent

session = rayagent.Client(sys.argv[1]).session("shop", "s")
turn = asyncio.run(session.send("Hi"))
print(asyncio.run(turn.wait()).output, *{"ray", "boto3", "fastapi"} & sys.modules.keys())
"""


async def test_a_script_imports_no_ray_and_may_use_several_loops(api):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SCRIPT, api.url, stdout=PIPE
    )
    assert (await process.communicate())[0] == b"Hello there.\n"


async def test_a_key_and_headers(tmp_path, monkeypatch):
    def by_tenant(request, agent, session):
        return session is None or session.startswith(request.headers["x-tenant"])

    monkeypatch.setenv("RAYAGENT_API_KEY", "secret")
    async with serving(tmp_path, access=Access(by_tenant)) as api:
        async with Client(f"{api.url}/v1/", headers={"X-Tenant": "acme"}) as client:
            assert await client.agents() == ["back office", "shop"]
            await client.session("back office", "acme/1").send("Hi")
            with pytest.raises(RayAgentError) as refusal:
                await client.session("shop", "rival/1").status()
            assert refusal.value.code == "forbidden"
        async with Client(api.url, api_key="wrong") as client:
            with pytest.raises(RayAgentError, match="RAYAGENT_API_KEY") as refusal:
                await client.agents()
            assert refusal.value.code == "unauthenticated"


async def test_a_server_allows_less_than_a_runtime(client):
    for code, options in [
        ("model_not_allowed", {"model": Model("mine", api_key="secret")}),
        ("limit_too_high", {"limits": Limits(max_steps=10_000)}),
    ]:
        with pytest.raises(InvalidInput) as refusal:
            await client.session("shop", "s").send("Hi", **options)
        assert refusal.value.code == code


async def test_pages_are_joined(api):
    async def small_pages(request):
        request.url = request.url.copy_set_param("limit", 1)

    async with relaying(api, lambda _, answer: on_the_wire(answer)) as relay:
        for id in "aab":
            await api.turn(session=f"/v1/agents/shop/sessions/{id}")
        api.http.event_hooks = {"request": [small_pages]}
        async with Client(relay.url) as client:
            assert [status.id async for status in client.sessions()] == ["a", "b"]
            assert len(await client.session("shop", "a").messages()) == 4
    assert sum("after" in request.url.params for request in relay.requests) >= 3


async def test_what_a_newer_server_adds_is_ignored(api):
    def newer(line, answer):
        body = answer.text.replace('"model.started"', '"model.dreaming"')
        body = re.sub(r'"kind":"approval"', '"kind":"vote","quorum":3', body)
        return on_the_wire(answer, body.replace('"waiting"', '"paused"').encode())

    api.script.add(call("refund", cents=5))
    async with relaying(api, newer) as relay, Client(relay.url) as client:
        session = client.session("shop", "s")
        turn = await session.send("Refund")
        events = {event.type: event async for event in turn.events()}
        assert "model.replied" in events and not {"model.dreaming", "model.started"} & events.keys()
        assert events["input.required"].kind == "vote"
        status = await session.status()
        assert (status.turn.status, status.turn.pending[0].kind) == ("paused", "vote")
        assert status.turn.pending[0].arguments == {"cents": 5}


@pytest.mark.parametrize("status", [200, 302, 404])
async def test_something_else_at_the_address(api, status):
    page = on_the_wire(httpx.Response(status, html="<h1>Welcome</h1>"))
    async with relaying(api, lambda *_: page) as relay, Client(relay.url) as client:
        session = client.session("shop", "s")
        for attempt in (session.status(), anext(session.events(follow=False))):
            with pytest.raises(ConfigError, match="Check that rayagent is served there"):
                await attempt


def test_bad_settings_are_refused_and_not_quoted():
    url = "http://127.0.0.1:8000"
    for settings in (
        *({"url": each} for each in (None, "", "127.0.0.1:8000", f"{url}0", f"{url}?key=secret")),
        {"url": "http://ann:secret@127.0.0.1"},
        {"url": url, "api_key": "secret\nkey"},
        {"url": url, "headers": {"x-user": "secrét"}},
        {"url": url, "max_wait": -1},
    ):
        with pytest.raises(ConfigError) as refusal:
            Client(**settings)
        assert "secr" not in refusal.value.message, settings
