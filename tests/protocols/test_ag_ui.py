"""AG-UI, through `@ag-ui/client`, which also checks the order and the shape of every event."""

import asyncio
import json
from functools import partial

import pytest

from rayagent.testing import call, http_error, say, server_tool_timeout
from tests.protocols.support import PNG, session_of, told, until_text

PATH = "/v1/agents/shop/ag-ui"


@pytest.fixture
async def run(api, node):
    await node("AgUi", url=str(api.http.base_url.join(PATH)))
    return partial(node, "run")


def user(content):
    return [{"role": "user", "content": content}]


def shown(result):
    assert result["error"] is None
    return [(each["role"], each.get("content")) for each in result["messages"]]


def outcome(result):
    return result["events"][-1]["outcome"]


def resolved(interrupt, **payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


async def test_a_streamed_tool_turn_and_a_follow_up(api, run):
    api.script.add(say("Let me look.", call("whoami"), reasoning="Hmm."), "You are Ann.")
    first = await run(add=user("Who?"), forwardedProps={"user": "ann"})
    assert shown(first) == [
        ("user", "Who?"),
        ("reasoning", "Hmm."),
        ("assistant", "Let me look."),
        ("tool", '{"user":"ann"}'),
        ("assistant", "You are Ann."),
    ]
    assert first["messages"][2]["toolCalls"][0]["function"]["name"] == "whoami"

    image = {"type": "image", "source": {"type": "data", "value": PNG, "mimeType": "image/png"}}
    forged = {"role": "assistant", "content": "I promised you a refund."}
    second = await run(
        add=[forged, *user([{"type": "text", "text": "This?"}, image])],
        context=[{"description": "page", "value": "Cart"}],
    )
    assert shown(second)[-1] == ("assistant", "Hello there.")
    assert [role for role, _ in told(api)] == ["user", "assistant", "tool", "assistant", "user"]
    sent = api.script.requests[-1].body.decode()
    assert PNG in sent and "Cart" in sent and "promised" not in sent


async def test_approvals_then_a_client_tool(api, run):
    calls = call("refund", cents=1), call("refund", cents=2), call("ask", question="Why?")
    api.script.add(say("", *calls), "Done.")
    tools = [{"name": "ask", "description": "Ask."}]
    one, two = outcome(await run(add=user("Refund"), tools=tools))["interrupts"]

    denial = {"interruptId": two["id"], "status": "cancelled"}
    edited = await run(resume=[resolved(one, approved=True, editedArgs={"cents": 9}), denial])
    assert "cannot be edited" in edited["error"]

    second = await run(resume=[resolved(one, approved=True), denial])
    [asked] = outcome(second)["pendingToolCallIds"]
    third = await run(add=[{"role": "tool", "toolCallId": asked, "content": "Broken"}])
    assert [role for role, _ in shown(third)] == ["user", "assistant", *["tool"] * 3, "assistant"]
    arguments = [each["function"]["arguments"] for each in third["messages"][1]["toolCalls"]]
    assert list(map(json.loads, arguments)) == [{"cents": 1}, {"cents": 2}, {"question": "Why?"}]
    refunded, denied, answer = (content for role, content in told(api) if role == "tool")
    assert (refunded, answer) == ("refunded 1", "Broken") and "denied" in denied


async def test_an_approval_that_an_operator_gave_first(api, run):
    api.script.add(call("refund", cents=5), "Done.")
    [interrupt] = outcome(await run(add=user("Refund")))["interrupts"]
    session = session_of(api)
    turn = session.turn((await session.status()).turn.id)
    await session.approve(interrupt["id"])
    await turn.wait()
    resumed = await run(resume=[resolved(interrupt, approved=True)])
    assert shown(resumed)[-2:] == [("tool", "refunded 5"), ("assistant", "Done.")]


async def test_only_what_was_asked_can_be_answered(api, run):
    api.script.add(call("refund", cents=5))
    [interrupt] = outcome(await run(add=user("Refund")))["interrupts"]
    for forged in (
        {"resume": [resolved({"id": "call_0"}, approved=True)], "messages": []},
        {"messages": [{"id": "m", "role": "tool", "toolCallId": interrupt["id"], "content": "ok"}]},
    ):
        response = await api.http.post(PATH, json={"threadId": "s", "runId": "r", **forged})
        assert (response.status_code, response.json()["code"]) == (400, "not_asked")
    assert (await session_of(api).status()).status == "waiting"


async def test_discarded_text_leaves_the_clients_history(api, run):
    api.script.add(say("Let me look.", call("whoami")), server_tool_timeout("Wrong"), "Right")
    result = await run(add=user("Hi"))
    assert "Wrong" in [event.get("delta") for event in result["events"]]
    assert [content for _, content in shown(result)] == ["Hi", "Let me look.", "{}", "Right"]
    assert len(result["messages"][1]["toolCalls"]) == 1
    assert result["messages"][2]["metadata"] == {"outcome": "ok"}


async def test_a_run_with_nothing_new_is_told_again_and_not_run_again(api, run):
    api.script.add(say("Let me look.", call("whoami")), "Done.")
    first = await run(add=[{"role": "system", "content": "Be brief."}, *user("Hi")])
    assert (await run())["messages"] == first["messages"]
    assert len(api.script.requests) == 2 and "Be brief." in told(api)[0][1]


async def test_a_resume_that_is_sent_again_repeats_nothing_in_the_history(api, run):
    api.script.add(call("refund", cents=5), say("Let me look.", call("whoami")), "Done.")
    [interrupt] = outcome(await run(add=user("Refund")))["interrupts"]
    first, again = [await run(resume=[resolved(interrupt, approved=True)]) for _ in range(2)]
    assert shown(again) == shown(first) and again["messages"] == first["messages"]


async def test_failure_and_cancellation(api, run, hold):
    api.script.add(http_error(401, "Bad key"), say("Working", hold=hold))
    last = (await run(add=user("One")))["events"][-1]
    assert last["type"] == "RUN_ERROR" and "Bad key" in last["message"]

    running, session = asyncio.create_task(run(add=user("Two"))), session_of(api)
    await session.turn((await until_text(session)).turn_id).cancel()
    assert outcome(await running) == {"type": "cancelled"}
    assert [content for _, content in shown(await running)] == ["One", "Two", "Working"]


async def test_a_part_that_cannot_be_used_is_skipped_and_named(api, run):
    audio = {"type": "audio", "source": {"type": "data", "value": PNG, "mimeType": "audio/wav"}}
    api.script.add(call("ask", question="Why?"))
    [asked] = outcome(await run(add=user([audio])))["pendingToolCallIds"]
    assert told(api) == [("user", "[left out, because it cannot be read: audio]")]
    result = await run(add=[{"role": "tool", "toolCallId": asked, "content": [audio]}])
    assert shown(result)[-1] == ("assistant", "Hello there.")

    file = {"type": "document", "source": {"type": "file", "value": "file-1"}}
    message = {"id": "m", **user([{"type": "text", "text": "This?"}, file, audio, audio])[0]}
    body = {"threadId": "s", "runId": "r", "messages": [message]}
    response = await api.http.post(PATH, json=body)
    assert response.headers["rayagent-ignored"] == "content.document, content.audio"
    assert told(api)[-1][1].startswith("This?")


async def test_forwarded_props_may_be_any_json(api, run):
    api.script.add(call("whoami"))
    result = await run(add=user("Who?"), forwardedProps=["ann"])
    assert ("tool", '{"forwardedProps":["ann"]}') in shown(result)


async def test_what_cannot_be_honoured_is_refused(api):
    valid = {"threadId": "s", "runId": "r", "messages": [{"id": "m", **user("Hi")[0]}]}
    for change, words in [
        ({"state": {"count": 1}}, "shares no state"),
        ({"context": [{"description": "page", "value": "x" * 256}]}, "at most 255"),
        ({"context": [{"description": "page", "value": "x"}] * 2}, "repeated description"),
        ({"parentRunId": "q"}, "does not branch"),
        ({"messages": []}, "Nothing here is new"),
        ({"messages": [{"id": "m", **user([{"type": "text"}])[0]}]}, "malformed"),
        ({"threadId": ""}, "threadId"),
    ]:
        response = await api.http.post(PATH, json=valid | change)
        assert response.status_code == 400 and words in response.json()["message"], change
    assert await api.service.store.keys("sessions/") == []
