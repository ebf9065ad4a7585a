import json
import re
from urllib.parse import quote

import httpx
import pytest
from fastapi import HTTPException

from rayagent import Unavailable
from rayagent.serve.access import Access
from rayagent.serve.api import create_api
from rayagent.serve.closing import Closing
from rayagent.serve.routes import many_sessions
from rayagent.testing import call
from tests.serve.support import SESSIONS, S, refusal, serving

ACME, GLOBEX = {"x-tenant": "acme"}, {"x-tenant": "globex"}


def by_tenant(request, agent, session):
    tenant = request.headers.get("x-tenant")
    if tenant and agent == "shop" and (session is None or session.startswith(f"{tenant}/")):
        return {"tenant": tenant, "by": f"{tenant} desk"}
    return None


def session(id):
    return f"{SESSIONS}/{quote(id, safe='')}"


async def every_route(http, **names):
    """From the OpenAPI document, so that a route added later is covered too."""
    names = {
        "agent": "shop",
        "session": "s",
        "turn": "t1-1",
        "call": "c",
        "timer": "t",
        "path": "f",
        "blob": "0-0",
        "batch": "b",
    } | names
    paths = (await http.get("/openapi.json")).json()["paths"]
    return [
        (method, re.sub(r"{(\w+)}", lambda name: quote(names[name[1]], safe=""), path))
        for path, methods in paths.items()
        for method in methods
        if path.startswith("/v1")
    ]


async def test_the_key_guards_every_route(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYAGENT_API_KEY", "sesame\n")
    async with serving(tmp_path) as api:
        routes = await every_route(api.http)
        assert len(routes) == 43
        for method, path in [*routes, ("GET", "/v1/later")]:
            for given in (b"", b"Bearer sesam", b"Basic sesame", b"sesame", b"Bearer s\xe9same"):
                refused = await api.http.request(method, path, headers={"authorization": given})
                assert refusal(refused) == (401, "unauthenticated")
        assert refused.headers["www-authenticate"] == "Bearer"
        assert (await api.http.get("/readyz")).status_code == 200
        await api.turn(headers={"authorization": "bearer sesame", "host": "agents.example"})


async def test_the_hook_guards_every_route(tmp_path):
    async with serving(tmp_path, access=Access(by_tenant)) as api:
        for method, path in await every_route(api.http, agent="nobody"):
            assert refusal(await api.http.request(method, path)) == (403, "forbidden"), path


async def test_a_tenant_cannot_touch_anothers_session(tmp_path):
    async with serving(tmp_path, access=Access(by_tenant)) as api:
        api.script.add(call("refund", cents=1))
        turn = await api.turn(session=session("acme/1"), headers=ACME)
        before = (await api.http.get(session("acme/1"), headers=ACME)).json()
        names = {"session": "acme/1", "turn": turn["id"], "call": turn["pending"][0]["call_id"]}
        bodies = {"decision": {"approve": True}, "turns": {"input": "Hi"}}
        for method, path in await every_route(api.http, **names):
            if "acme" in path:
                body = bodies.get(path.rpartition("/")[2])
                refused = await api.http.request(method, path, headers=GLOBEX, json=body)
                assert refusal(refused) == (403, "forbidden"), path
        assert (await api.http.get(session("acme/1"), headers=ACME)).json() == before
        agents = (await api.http.get("/v1/agents", headers=GLOBEX)).json()["agents"]
        assert [agent["name"] for agent in agents] == ["shop"]


async def test_trusted_metadata_overrides_the_callers(tmp_path):
    async with serving(tmp_path, access=Access(by_tenant)) as api:
        api.script.add(call("whoami"), call("refund", cents=1))
        path = session("acme/1")
        turn = await api.turn(session=path, headers=ACME, metadata={"tenant": "globex", "page": 3})
        seen = json.loads(api.script.requests[1].messages[-1]["content"])
        assert seen == {"tenant": "acme", "by": "acme desk", "page": 3}

        decision = f"{path}/calls/{turn['pending'][0]['call_id']}/decision"
        await api.http.post(decision, json={"approve": True, "by": "the board"}, headers=ACME)
        events = await api.history(path, headers=ACME)
        assert [each["by"] for each in events if "by" in each] == ["acme desk"]


async def test_listings_and_their_cursors_show_only_ones_own(tmp_path, monkeypatch):
    monkeypatch.setattr(many_sessions, "_CHECKED_AT_ONCE", 2)
    mine = {"a1", "a2", "a3", "m1", "z1"}
    theirs = {f"{letter}-secret{number}" for letter in "bn" for number in range(7)}

    async def authorize(request, agent, session):
        return session is None or session in mine or "x-admin" in request.headers

    async with serving(tmp_path, access=Access(authorize)) as api:
        for id in mine | theirs:
            await api.turn(session=session(id), headers={"x-admin": "1"})
        listed, cursors = [], []
        while cursors[-1:] != [None]:
            params = {"limit": 2, "after": cursors[-1] if cursors else ""}
            page = (await api.http.get(SESSIONS, params=params)).json()
            listed += [each["id"] for each in page["sessions"]]
            cursors.append(page["next"])
    assert listed == sorted(mine)
    assert cursors == ["a2", "m1", None]


async def test_what_a_hook_may_answer(tmp_path):
    answers = {
        "true": (True, 404),
        "empty": ({}, 404),
        "false": (False, 403),
        "none": (None, 403),
        "text": ("denied", 403),
        "permission": (PermissionError("no"), 403),
        "bug": (KeyError("secret"), 403),
        "http": (HTTPException(401, "Sign in."), 401),
        "down": (Unavailable("The directory is down."), 503),
    }

    async def authorize(request, agent, session):
        if isinstance(answer := answers[session][0], Exception):
            raise answer
        return answer

    async with serving(tmp_path, access=Access(authorize)) as api:
        for name, (_, status) in answers.items():
            response = await api.http.get(session(name))
            assert refusal(response)[0] == status, name
            assert "secret" not in response.text


@pytest.mark.parametrize("access", [Access(), Access(lambda *_: True)], ids=["open", "hook"])
async def test_a_page_of_another_origin_cannot_drive_it(tmp_path, access):
    async with serving(tmp_path, access=access) as api:
        for headers in (
            {"origin": "https://other.example"},
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
            {"sec-fetch-site": "cross-site"},
            {"sec-fetch-site": "same-site"},
        ):
            sent = await api.http.post(f"{S}/turns", json={"input": "Hi"}, headers=headers)
            assert refusal(sent) == (403, "cross_origin")
        for headers in ({"content-type": "text/plain"}, {}):
            sent = await api.http.post(f"{S}/turns", content='{"input": "Hi"}', headers=headers)
            assert refusal(sent) == (415, "unsupported_media_type")
        assert api.script.requests == []
        await api.turn(headers={"origin": str(api.http.base_url).rstrip("/")})
        await api.turn(headers={"sec-fetch-site": "same-origin"})


@pytest.mark.parametrize(
    ("access", "arrives_at", "host", "status"),
    [
        (Access(), "127.0.0.1", "localhost:8000", 200),
        (Access(), "[::1]", "[::1]:8000", 200),
        (Access(), "127.0.0.1", "rebound.example:8000", 403),
        (Access(), "127.0.0.1", "localhost.example", 403),
        (Access(), "192.0.2.1", "localhost", 403),
        (Access(allow_unauthenticated=True), "192.0.2.1", "192.0.2.1:8000", 200),
        (Access(allow_unauthenticated=True), "192.0.2.1", "rebound.example", 403),
        (Access(None, True, ["Agents.example"]), "192.0.2.1", "agents.example", 200),
        (Access(lambda *_: True), "192.0.2.1", "agents.example", 200),
    ],
)
async def test_without_authentication_only_loopback_answers(api, access, arrives_at, host, status):
    # No socket is opened: the transport tells the application where the request arrived.
    transport = httpx.ASGITransport(create_api(api.service, access, Closing()))
    async with httpx.AsyncClient(transport=transport) as http:
        response = await http.get(f"http://{arrives_at}/v1/agents", headers={"host": host})
    assert response.status_code == status
