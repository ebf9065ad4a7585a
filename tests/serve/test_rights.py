"""Every route and protocol, with every action and with another tenant."""

import json
import logging
from dataclasses import dataclass
from typing import get_args

import pytest

from rayagent import ToolContext, tool
from rayagent.handles import Session
from rayagent.serve import Grant, api
from rayagent.serve.access import Access
from rayagent.serve.grants import Action
from rayagent.testing import call, say
from tests.serve.support import S, refusal, serving

ACTIONS = set(get_args(Action))
AGENT = "/v1/agents/{agent}"
SESSION = AGENT + "/sessions/{session}"
USER = {"id": "new", "role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]}


def authorize(request, agent, session, action):
    headers = request.headers
    if action in headers.get("x-may", action).split():
        name = headers.get("x-name")
        secrets = {"crm": f"planted-{name}"} | ({"admin": "planted"} if name == "olga" else {})
        return Grant(tenant=headers.get("x-tenant"), by=headers.get("x-name"), secrets=secrets)
    return False


def caller(may=ACTIONS, tenant="acme", name="ada"):
    return {"x-may": " ".join(may), "x-name": name} | ({"x-tenant": tenant} if tenant else {})


@dataclass
class Case:
    """`<name>` in a body stands for an id, as `{name}` does in a path."""

    route: str
    needs: str
    body: dict | None = None
    query: str = ""
    session: str = "waiting"
    """One that has calls waiting and an unknown effect, or one that is `idle`."""
    status: int | None = None
    """If it is allowed, but the session is in no state for it or the request is of no use."""


def responses(*items, **more):
    return {"model": "shop", "input": list(items), **more}


def chat(*messages):
    return {"model": "shop", "messages": list(messages)}


def ag_ui(*messages, **more):
    said = {"id": "<turn>.1", "role": "assistant"}
    return {"threadId": "<session>", "runId": "r", "messages": [said, *messages], **more}


def ai_sdk(*messages, parts=(), **more):
    said = {"id": "<turn>", "role": "assistant", "parts": list(parts)}
    return {"id": "<session>", "messages": [said, *messages], **more}


APPROVAL = {
    "type": "mcp_approval_response",
    "approval_request_id": "<refund_item>",
    "approve": True,
}
OUTPUT = {"type": "function_call_output", "call_id": "<ask_item>", "output": "Blue"}
RESUME = [{"interruptId": "<refund>", "status": "resolved", "payload": {"approved": True}}]
APPROVED = {"state": "approval-responded", "approval": {"id": "<refund>", "approved": True}}
CASES = [
    Case("GET /v1/agents", "read"),
    Case(f"GET {AGENT}/sessions", "read"),
    Case(f"GET {AGENT}/session-count", "read settle"),
    Case(f"GET {AGENT}/totals", "read settle"),
    Case("GET /v1/sessions", "read"),
    Case("GET /v1/inbox", "read"),
    Case("GET /v1/rights", "read"),
    Case("GET /v1/overview", "read settle"),
    Case("GET /v1/batches", "read settle"),
    Case(f"GET {AGENT}/batches/{{batch}}", "read settle", status=404),
    Case(f"GET {SESSION}/rights", "read"),
    Case(f"GET {SESSION}/answers", "read"),
    Case(f"GET {SESSION}/images/{{blob}}", "read", status=404),
    Case(f"GET {SESSION}/trajectory", "settle"),
    Case(f"GET {SESSION}/archive", "read"),
    Case(f"PUT {SESSION}/archive", "send", {}, status=400),
    Case(f"GET {SESSION}/turns/{{turn}}/diff", "read"),
    Case(f"GET {SESSION}", "read"),
    Case(f"DELETE {SESSION}", "delete", session="idle"),
    Case(f"DELETE {SESSION}", "delete settle"),
    Case(f"GET {SESSION}/events", "read", query="follow=false"),
    Case(f"GET {SESSION}/messages", "read"),
    Case(f"POST {SESSION}/messages", "send settle", {"messages": [USER]}, status=409),
    Case(f"POST {SESSION}/retry", "send", session="idle", status=409),
    Case(f"POST {SESSION}/fork", "read send", {"id": "fork"}, session="idle"),
    Case(f"POST {SESSION}/resume", "send"),
    Case(f"POST {SESSION}/turns", "send", {"input": "Hi"}),
    Case(f"POST {SESSION}/regenerate", "send", session="idle"),
    Case(f"POST {SESSION}/compact", "send"),
    Case(f"GET {SESSION}/turns/{{turn}}", "read"),
    Case(f"GET {SESSION}/turns/{{turn}}/events", "read"),
    Case(f"POST {SESSION}/turns/{{turn}}/cancel", "send"),
    Case(f"POST {SESSION}/calls/{{call}}/decision", "approve", {"approve": True}),
    Case(f"POST {SESSION}/calls/{{call}}/decision", "approve", {"approve": False}),
    Case(f"POST {SESSION}/calls/{{call}}/result", "respond", {"result": "Blue"}),
    Case(f"POST {SESSION}/calls/{{call}}/settlement", "settle", {"applied": False}),
    Case(f"POST {SESSION}/calls/{{call}}/background", "send", status=409),
    Case(f"POST {SESSION}/calls/{{call}}/cancel", "send", status=409),
    Case(f"GET {SESSION}/timers", "read"),
    Case(f"POST {SESSION}/timers", "send", {"input": "Hi", "delay": 999}),
    Case(f"DELETE {SESSION}/timers/{{timer}}", "send"),
    Case(f"GET {SESSION}/files", "read"),
    Case(f"GET {SESSION}/files/{{path:path}}", "read"),
    Case(f"PUT {SESSION}/files/{{path:path}}", "send", {}),
    Case(f"DELETE {SESSION}/files/{{path:path}}", "send"),
    Case("GET /v1/models", "read"),
    Case("GET /v1/models/{agent}", "read"),
    Case("POST /v1/completions", "send", {"model": "shop", "prompt": "Hi"}),
    Case("POST /v1/chat/completions", "send", chat(USER)),
    Case(
        "POST /v1/chat/completions",
        "respond",
        chat({"role": "tool", "tool_call_id": "<ask_item>", "content": "Blue"}),
        status=409,
    ),
    Case("POST /v1/responses", "send", responses(USER)),
    Case("POST /v1/responses", "send", responses(USER, conversation="<session>")),
    Case("POST /v1/responses", "read send", responses(USER, previous_response_id="<response>")),
    Case("POST /v1/responses", "read send", responses({"id": "<reference>"}, USER)),
    Case("POST /v1/responses", "approve", responses(APPROVAL)),
    Case("POST /v1/responses", "respond", responses(OUTPUT)),
    Case("POST /v1/responses", "approve respond send", responses(OUTPUT, APPROVAL, USER)),
    Case("GET /v1/responses/{response_id}", "read"),
    Case("POST /v1/responses/{response_id}/cancel", "send"),
    Case(f"POST {AGENT}/ag-ui", "send", ag_ui(USER)),
    Case(f"POST {AGENT}/ag-ui", "approve", ag_ui(resume=RESUME)),
    Case(f"POST {AGENT}/ag-ui", "approve send", ag_ui(USER, resume=RESUME)),
    Case(
        f"POST {AGENT}/ag-ui",
        "respond",
        ag_ui({"id": "m", "role": "tool", "toolCallId": "<ask>", "content": "Blue"}),
    ),
    Case(f"POST {AGENT}/ai-sdk", "send", ai_sdk(USER)),
    Case(f"POST {AGENT}/ai-sdk", "approve", ai_sdk(parts=[APPROVED])),
    Case(f"POST {AGENT}/ai-sdk", "approve send", ai_sdk(USER, parts=[APPROVED])),
    Case(
        f"POST {AGENT}/ai-sdk",
        "respond",
        ai_sdk(parts=[{"state": "output-available", "toolCallId": "<ask>"}]),
    ),
    Case(f"GET {AGENT}/ai-sdk/{{session}}/stream", "read"),
]
OPEN_TO_ALL = {"GET /healthz", "GET /readyz", "GET /console", "GET /console/{name:path}"}


def routes_in(router):
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            yield from routes_in(inner)
        else:
            yield from (f"{method} {route.path}" for method in route.methods)


def test_the_table_has_every_route():
    routes = {route for router in api._ROUTERS for route in routes_in(router)}
    assert routes == {case.route for case in CASES} | OPEN_TO_ALL


def model(request):
    last = request.messages[-1]
    if "Begin" in str(last["content"]):
        return say("Private words.", call("ship"))
    if "unknown" in str(last["content"]):
        return say(call("refund", cents=5), call("ask", question="Colour?"))
    return call("crm") if "CRM" in str(last["content"]) else "Private answer."


@tool(approval=True)
def crm(ctx: ToolContext) -> list:
    return [ctx.secrets["crm"].removeprefix("planted-"), ctx.secrets]


@pytest.fixture(scope="module")
async def shop(tmp_path_factory):
    store = tmp_path_factory.mktemp("rights")
    async with serving(store, access=Access(authorize), more_tools=[crm], respond=model) as served:
        served.store = store
        yield served


async def prepare(shop, name, kind):
    """A session of acme's, and all the ids in it that a request might use."""
    body = {"model": "shop", "conversation": name, "input": "Begin" if kind == "waiting" else "Hi"}
    response = (await shop.http.post("/v1/responses", json=body, headers=caller())).json()
    session = Session(shop.service, "shop", name, tenant="acme")
    await session.put_file("a.txt", "Private file.")
    status, items = await session.status(), {each["type"]: each for each in response["output"]}
    ids = {each.tool: each.call_id for each in [*status.pending, *status.unknown_effects]}
    ids |= {"agent": "shop", "session": name, "response": response["id"]}
    ids |= {"turn": (await session.messages())[0].turn_id, "reference": items["message"]["id"]}
    ids["timer"] = await session.schedule("Private timer.", delay=999)
    if kind == "waiting":
        ids["refund_item"] = items["mcp_approval_request"]["id"]
        ids["ask_item"] = items["function_call"]["call_id"]
    return session, ids


async def attempt(shop, case, ids, headers):
    method, path = case.route.replace("{path:path}", "a.txt").split()
    tool = {"result": "ask", "settlement": "ship"}.get(path.rpartition("/")[2], "refund")
    path = path.format(
        **ids, call=ids.get(tool), response_id=ids["response"], blob="0-0", batch="b"
    )
    body = json.dumps(case.body)
    for name, id in ids.items():
        body = body.replace(f"<{name}>", id)
    return await shop.http.request(
        method, f"{path}?{case.query}", json=json.loads(body), headers=headers
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.route} ({case.needs})")
async def test_it_needs_exactly_its_actions_and_its_own_tenant(shop, case):
    session, ids = await prepare(shop, f"s{CASES.index(case)}", case.session)
    needs = set(case.needs.split())

    async def events():
        return [each async for each in session.events(follow=False) if "delta" not in each.type]

    before = await events()
    for missing in needs:
        assert (await attempt(shop, case, ids, caller(ACTIONS - {missing}))).status_code == 403
    for tenant in ("globex", None):
        response = await attempt(shop, case, ids, caller(tenant=tenant))
        assert response.status_code < 500
        starts_its_own_turn = "send" in needs and "Private answer" in response.text
        assert starts_its_own_turn or "Private" not in response.text
        assert '"acme"' not in response.text
    assert await events() == before

    allowed = await attempt(shop, case, ids, caller(needs))
    assert allowed.status_code == case.status if case.status else allowed.is_success
    if needs & {"approve", "respond"}:
        answers = [each for each in await events() if each.type == "input.received"]
        assert {each.by for each in answers if each.call_id} == {"ada"}


async def test_a_grants_secrets_reach_the_tool_and_stay_with_their_person(shop, caplog):
    caplog.set_level(logging.DEBUG, "rayagent")
    turn = await shop.turn("Ask the CRM.", headers=caller(), secrets={"mail": "planted-mail"})
    decision = f"{S}/calls/{turn['pending'][0]['call_id']}/decision"
    answered = await shop.http.post(decision, json={"approve": True}, headers=caller(name="olga"))
    await shop.http.get(f"{S}/turns/{turn['id']}?wait=true", headers=caller())
    history = await shop.history(headers=caller())
    [output] = [each["output"] for each in history if each["type"] == "tool.finished"]
    assert json.loads(output) == ["ada", {"mail": "[secret]", "crm": "[secret]"}]
    stored = [each.read_bytes() for each in shop.store.rglob("*") if each.is_file()]
    assert "planted" not in repr([turn, answered.text, history, stored, caplog.text])


async def test_decisions_and_refusals_are_audited_without_content(shop, caplog):
    _, ids = await prepare(shop, "audited", "waiting")
    path = "/v1/agents/shop/sessions/audited"
    caplog.set_level(logging.INFO, "rayagent.audit")
    note = {"reason": "Private reason.", "by": "an impostor"}
    settlement = f"{path}/calls/{ids['ship']}/settlement"
    await shop.http.delete(path, headers=caller({"delete"}))
    await shop.http.post(
        f"{path}/calls/{ids['refund']}/decision", json={"approve": False, **note}, headers=caller()
    )
    await shop.http.post(settlement, json={"applied": True, **note}, headers=caller(name="olga"))
    await shop.http.delete(path, headers=caller({"delete"}))
    lines = [json.loads(each.message) for each in caplog.records if each.name == "rayagent.audit"]
    assert [
        (each["event"], each["by"], each.get("action") or each.get("call_id")) for each in lines
    ] == [
        ("refused", "ada", "settle"),
        ("denied", "ada", ids["refund"]),
        ("settled", "olga", ids["ship"]),
        ("deleted", "ada", None),
    ]
    assert {(each["tenant"], each["session_id"]) for each in lines} == {("acme", "audited")}
    assert "Private" not in caplog.text


@pytest.mark.parametrize(
    ("hook", "is_told"),
    [
        (lambda request, agent, session: True, False),
        (lambda request, agent, session, database="ours": database == "ours", False),
        (lambda *arguments: len(arguments) == 3, False),
        (lambda request, agent, session, verb: verb == "send", True),
        (lambda request, agent, session, action=None: action == "send", True),
        (lambda request, agent, session, *, action: action == "send", True),
    ],
)
async def test_a_hook_that_cannot_be_told_the_action_gets_a_warning(
    tmp_path, caplog, hook, is_told
):
    async with serving(tmp_path, access=(access := Access(hook))) as served:
        await served.turn()
        access.warn_if_anyone_can_approve(served.service.registry.public.values())
    assert ("can approve its calls to refund" in caplog.text) != is_told


async def test_a_grant_with_an_empty_tenant_lets_nobody_in(tmp_path):
    async with serving(tmp_path, access=Access(lambda *_: Grant(tenant=""))) as served:
        assert refusal(await served.http.get(S)) == (500, "bad_config")
