"""What all the protocols owe: errors in their own shape, and a last word on every stream."""

import pytest

from rayagent.serve.access import Access
from rayagent.testing import call, say
from tests.protocols.support import by_tenant, chunks_of, session_of, until_text
from tests.serve.support import SESSIONS, serving

HI = {"role": "user", "content": "Hi"}
REQUESTS = {
    "responses": ("/v1/responses", {"model": "shop", "input": "Hi", "stream": True}),
    "chat": ("/v1/chat/completions", {"model": "shop", "messages": [HI], "stream": True}),
    "ag-ui": (
        "/v1/agents/shop/ag-ui",
        {"threadId": "s", "runId": "r", "messages": [{"id": "m", **HI}]},
    ),
    "ai-sdk": (
        "/v1/agents/shop/ai-sdk",
        {
            "id": "s",
            "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}],
        },
    ),
}
BROKEN = {
    "responses": ["error"],
    "chat": ["error", "[DONE]"],
    "ag-ui": ["RUN_ERROR"],
    "ai-sdk": ["error", "finish-step", "finish", "[DONE]"],
}
CANCELLED = BROKEN | {
    "responses": ["response.incomplete"],
    "ag-ui": ["RUN_FINISHED"],
    "ai-sdk": ["abort", "[DONE]"],
}


def kind(chunk):
    return chunk if chunk == "[DONE]" else chunk.get("type") or next(iter(chunk))


def message_of(protocol, response):
    if protocol == "ai-sdk":
        assert response.headers["content-type"].startswith("text/plain")
        return response.text
    body = response.json()
    if protocol == "ag-ui":
        assert body["type"] == "RUN_ERROR"
        return body["message"]
    assert body["error"].keys() == {"message", "type", "param", "code"}
    return body["error"]["message"]


@pytest.mark.parametrize("cause", ["cancel", "deletion", "shutdown"])
@pytest.mark.parametrize("protocol", REQUESTS)
async def test_a_stream_always_has_its_last_word(api, hold, protocol, cause):
    api.script.add(say("Working", hold=hold))
    path, body = REQUESTS[protocol]
    async with api.http.stream("POST", path, json=body) as response:
        [listed] = (await api.http.get(SESSIONS)).json()["sessions"]
        session = session_of(api, listed["id"])
        turn = session.turn((await until_text(session)).turn_id)
        if cause == "shutdown":
            api.server.should_exit = True
        else:
            await (turn.cancel() if cause == "cancel" else session.delete())
        kinds = [kind(chunk) async for chunk in chunks_of(response)]
    expected = (CANCELLED if cause == "cancel" else BROKEN)[protocol]
    assert kinds[-len(expected) :] == expected


@pytest.mark.parametrize("protocol", REQUESTS)
async def test_a_wait_for_an_operator_is_said(tmp_path, protocol):
    async with serving(tmp_path, on_unknown="ask") as api:
        api.script.add(call("ship"))
        path, body = REQUESTS[protocol]
        response = await api.http.post(path, json=body)
    assert "waits for the settlement of its call to ship" in response.text


@pytest.mark.parametrize(
    ("protocol", "ending"),
    [("chat", '"finish_reason":"content_filter"'), ("ai-sdk", '"finishReason":"content-filter"')],
)
async def test_a_blocked_or_filtered_answer_is_marked(tmp_path, protocol, ending):
    verdicts = iter([None, "Not that."])
    async with serving(tmp_path, before_turn=lambda *_: next(verdicts)) as api:
        api.script.add(say("First, take", finish="content_filter"))
        path, body = REQUESTS[protocol]
        for text in ("take", "Not that."):
            session = {"id": text} if "id" in body else {}
            response = await api.http.post(path, json=body | session)
            assert text in response.text and ending in response.text


@pytest.mark.parametrize("protocol", REQUESTS)
async def test_refusals_have_the_protocols_shape(tmp_path, monkeypatch, protocol):
    monkeypatch.setenv("RAYAGENT_API_KEY", "acme")
    path, body = REQUESTS[protocol]
    key = {"authorization": "Bearer acme"}
    as_json = key | {"content-type": "application/json"}
    async with serving(tmp_path, access=Access(by_tenant)) as api:
        for status, words, response in [
            (401, "Bearer KEY", await api.http.post(path, json=body)),
            (403, "do not give access", await api.http.post(path, json=body, headers=key)),
            (400, "Field required", await api.http.post(path, json={}, headers=key)),
            (400, "not valid JSON", await api.http.post(path, content=b"{", headers=as_json)),
            (405, "Not Allowed", await api.http.put(path, headers=key)),
        ]:
            assert response.status_code == status and words in message_of(protocol, response)
        assert await api.service.store.keys("sessions/") == []


@pytest.mark.parametrize("protocol", REQUESTS)
async def test_tools_that_the_agent_lacks_are_never_offered_and_are_named(api, caplog, protocol):
    names = ["ask", "refund", f"{protocol}\r\né", *(f"tool_{number}" for number in range(500))]
    tools = {
        "responses": [{"type": "function", "name": name} for name in names],
        "chat": [{"type": "function", "function": {"name": name}} for name in names],
        "ag-ui": [{"name": name} for name in names],
        "ai-sdk": {name: {"parameters": {}} for name in names},
    }
    path, body = REQUESTS[protocol]
    for _ in range(2):
        response = await api.http.post(path, json=body | {"tools": tools[protocol]})
        assert response.status_code == 200 and "there." in response.text
    assert b"tool_0" not in api.script.requests[0].body

    ignored = response.headers["rayagent-ignored"]
    assert ignored.startswith(f"tools.refund, tools.{protocol}%0D%0A%C3%A9, tools.tool_0, ")
    assert len(ignored) < 2048 and caplog.text.count(ignored) == 1


@pytest.mark.parametrize("protocol", REQUESTS)
async def test_an_unknown_agent(api, protocol):
    path, body = REQUESTS[protocol]
    named = {"model": "nobody"} if "model" in body else {}
    response = await api.http.post(path.replace("shop", "nobody"), json=body | named)
    assert response.status_code == 404 and "no agent" in message_of(protocol, response)
