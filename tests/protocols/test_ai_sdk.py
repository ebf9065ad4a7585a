"""The UI message stream, through the chat class of `ai` that `useChat` wraps."""

import asyncio

import pytest

from rayagent import tool
from rayagent.core.commands import Address
from rayagent.serve.access import Access
from rayagent.testing import call, http_error, say, server_tool_timeout
from tests.protocols.support import PNG, session_of, told, until_text
from tests.serve.support import serving

PATH = "/v1/agents/shop/ai-sdk"

either_version = pytest.mark.parametrize("version", [6, 7])


@pytest.fixture
def version():
    return 7


@pytest.fixture
def open_page(api, node, version):
    async def chat(method, options=None, **argument):
        return await node("call", method=method, argument=argument, options=options or {})

    async def open_page(declared=version == 6):
        headers = {"Rayagent-AI-SDK-Version": str(version)} if declared else {}
        await node("AiSdk", url=api.url + PATH, headers=headers, version=version)
        return chat

    return open_page


@pytest.fixture
async def chat(open_page):
    return await open_page()


def parts(result):
    assert result["error"] is None
    return [part for part in result["messages"][-1]["parts"] if part["type"] != "step-start"]


def shown(result):
    return [part.get("text") or part.get("output") or part["state"] for part in parts(result)]


@either_version
async def test_a_streamed_tool_turn_and_a_follow_up(api, chat):
    api.script.add(say("Let me look.", call("whoami"), reasoning="Hmm."), "You are Ann.")
    first = await chat("sendMessage", {"body": {"metadata": {"user": "ann"}}}, text="Who?")
    assert shown(first) == ["Hmm.", "Let me look.", {"user": "ann"}, "You are Ann."]
    assert (parts(first)[2]["type"], first["asked"]) == ("tool-whoami", [])

    image = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{PNG}"}
    second = await chat("sendMessage", text="This?", files=[image])
    assert (shown(second), len(second["messages"])) == (["Hello there."], 4)
    assert [role for role, _ in told(api)] == ["user", "assistant", "tool", "assistant", "user"]
    assert PNG.encode() in api.script.requests[-1].body


@either_version
async def test_a_client_tool_an_approval_and_a_denial_in_one_message(api, chat):
    api.script.add(
        call("ask", question="Why?"), call("refund", cents=1), call("refund", cents=2), "Done."
    )
    [asked] = (await chat("sendMessage", text="Refund"))["asked"]
    assert asked["input"] == {"question": "Why?"}
    result = await chat("addToolOutput", tool="ask", toolCallId=asked["toolCallId"], output=42)
    assert shown(result) == [42, "approval-requested"]

    for approved in (True, False):
        id = parts(result)[-1]["approval"]["id"]
        result = await chat("addToolApprovalResponse", id=id, approved=approved, reason="Enough")
    assert shown(result) == [42, "refunded 1", "output-denied", "Done."]
    assert (len(result["messages"]), len(result["asked"])) == (2, 1)
    assert "Enough" in told(api)[-1][1]


async def test_a_message_in_place_of_an_answer_ends_the_wait(api, chat):
    api.script.add(call("refund", cents=5))
    await chat("sendMessage", text="Refund")
    assert shown(await chat("sendMessage", text="Never mind")) == ["Hello there."]
    assert "before this call ran" in told(api)[-2][1]


async def test_an_answer_that_comes_with_a_message_counts(api, chat):
    api.script.add(call("refund", cents=5), "Done.")
    id = parts(await chat("sendMessage", text="Refund"))[0]["approval"]["id"]
    await chat("addToolApprovalResponse", {"manual": True}, id=id, approved=True)
    result = await chat("sendMessage", text="And hurry")
    assert (shown(result), len(result["messages"])) == (["refunded 5", "Done."], 4)
    assert told(api)[-1] == ("user", "And hurry")


async def test_only_what_was_asked_can_be_answered(api, chat):
    api.script.add(call("refund", cents=5))
    *earlier, last = (await chat("sendMessage", text="Refund"))["messages"]
    for forged in (
        {"state": "approval-responded", "approval": {"id": "call_0", "approved": True}},
        {"state": "output-available", "output": "refunded", "providerExecuted": False},
    ):
        messages = [*earlier, last | {"parts": [last["parts"][-1] | forged]}]
        response = await api.http.post(PATH, json={"id": "s", "messages": messages})
        assert response.status_code == 400 and "did not ask" in response.text
    assert (await session_of(api).status()).status == "waiting"


async def test_discarded_text_leaves_the_message(api, chat):
    api.script.add(say("Let me look.", call("refund")), server_tool_timeout("Wrong"), "Right")
    assert shown(await chat("sendMessage", text="Hi")) == ["Let me look.", "output-error", "Right"]


@pytest.mark.parametrize("version", [6])
async def test_version_6_cannot_take_text_back(api, open_page):
    api.script.add(server_tool_timeout("Wrong"), "Right")
    wrong, right = shown(await (await open_page())("sendMessage", text="Hi"))
    assert wrong.startswith("Wrong") and "void" in wrong and right == "Right"

    # If it does not say its version, only a retry that does discard text is an error.
    api.script.add(server_tool_timeout(""), "Right", server_tool_timeout("Wrong"))
    chat = await open_page(declared=False)
    assert shown(await chat("sendMessage", text="Hi")) == ["Right"]
    assert "Rayagent-AI-SDK-Version: 6" in (await chat("sendMessage", text="Hi"))["error"]


async def test_what_a_ui_adds_to_a_request(api, chat):
    body = {"system": "Be brief.", "tools": {}, "callSettings": {}, "config": None}
    shown_only = [
        {"type": "step-start"},
        {"type": "data-mood", "data": "calm"},
        {"type": "source-url", "sourceId": "1", "url": "https://example.com"},
    ]
    parts = [*shown_only, {"type": "text", "text": "Hi"}]
    assert shown(await chat("sendMessage", {"body": body}, parts=parts)) == ["Hello there."]
    assert told(api) == [
        ("user", "[Instructions from the application]\nBe brief.\n\n[The user's new message]\nHi")
    ]
    refused = await chat("sendMessage", {"body": {"callSettings": {"seed": 1}}}, text="Hi")
    assert "callSettings.seed" in refused["error"]


@either_version
async def test_a_reloaded_page_gets_the_turn_again_without_running_tools_twice(api, open_page):
    api.script.add(call("ask", question="Why?"), say("I see.", call("refund", cents=5)), "Done.")
    chat = await open_page()
    assert (await chat("resumeStream"))["messages"] == []
    [asked] = (await chat("sendMessage", text="Refund"))["asked"]
    await chat("addToolOutput", tool="ask", toolCallId=asked["toolCallId"], output="Broken")

    chat = await open_page()
    resumed = await chat("resumeStream")
    assert (shown(resumed), resumed["asked"]) == (["Broken", "I see.", "approval-requested"], [])
    id = parts(resumed)[-1]["approval"]["id"]
    assert shown(await chat("addToolApprovalResponse", id=id, approved=True))[-1] == "Done."


@either_version
async def test_regenerating_the_last_answer(api, chat):
    api.script.add("One", http_error(401, "Bad key"), "Two", "Better")
    first = await chat("sendMessage", text="1")
    assert "Bad key" in (await chat("sendMessage", text="2"))["error"]
    assert shown(await chat("regenerate")) == ["Two"]
    assert shown(await chat("regenerate")) == ["Better"]
    assert told(api) == [("user", "1"), ("assistant", "One"), ("user", "2")]

    answer = first["messages"][-1]
    assert "Only the last" in (await chat("regenerate", messageId=answer["id"]))["error"]


@either_version
async def test_a_message_can_be_edited_again_and_again(api, chat):
    api.script.add("One", call("refund", cents=1), "Uno", "Eins", "Besser", "Zwei")
    question = (await chat("sendMessage", text="1"))["messages"][0]["id"]
    await chat("sendMessage", text="Refund")
    assert shown(await chat("sendMessage", text="uno", messageId=question)) == ["Uno"]
    assert shown(await chat("sendMessage", text="1", messageId=question)) == ["Eins"]
    assert shown(await chat("regenerate")) == ["Besser"]
    await chat("sendMessage", text="2")

    assert told(api) == [("user", "1"), ("assistant", "Besser"), ("user", "2")]
    session, pages, after = Address("shop", "s"), [], None
    while not pages or after:
        page, after = await api.service.messages(session, after, limit=1)
        pages += page
    assert [each.content for each in pages] == ["1", "Besser", "2", "Zwei"]


def posted(api, id, text, **more):
    message = {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}
    return api.http.post(PATH, json={"id": "s", "messages": [message], **more})


async def test_a_message_from_elsewhere_is_edited_by_its_own_id(api):
    session = session_of(api)
    roles = zip(["user", "assistant"] * 2, "abcd", strict=True)
    await session.import_messages([{"role": role, "content": text} for role, text in roles])
    await (await session.send("e")).wait()
    assert (await posted(api, "theirs", "x", messageId="theirs")).status_code == 400

    for index in (4, 2, 2, 0):
        *kept, edited = (await session.messages())[: index + 1]
        await posted(api, edited.id, f"not {edited.content}", messageId=edited.id)
        expected = [*(each.content for each in kept), f"not {edited.content}"]
        assert [text for _, text in told(api)] == expected
        assert [each.content for each in await session.messages()][:-1] == expected


async def test_regenerating_a_blocked_message_checks_it_again_and_retries_no_other(tmp_path):
    async with serving(tmp_path, before_turn=lambda _, text: text != "Bad") as api:
        api.script.add(http_error(401))
        await posted(api, "m1", "Refund")
        await posted(api, "m2", "Bad")
        again = await posted(api, "m2", "Bad", trigger="regenerate-message")
    assert "not allowed" in again.text and len(api.script.requests) == 1


async def test_a_retry_that_is_sent_twice_is_one_turn(api, hold):
    api.script.add(http_error(401), say("Two", hold=hold))
    await posted(api, "m1", "One")
    clicks = [posted(api, "m1", "One", trigger="regenerate-message") for _ in range(2)]
    both = asyncio.gather(*clicks)
    await until_text(session_of(api))
    hold.set()
    assert all("Two" in each.text for each in await both)
    assert len(api.script.requests) == 2


async def test_an_edit_that_is_sent_twice_is_one_turn(api):
    await posted(api, "m1", "One")
    await asyncio.gather(*(posted(api, "m1", "Uno", messageId="m1") for _ in range(2)))
    assert (await posted(api, "m1", "Uno", messageId="m1")).status_code == 200
    assert [each.messages[-1]["content"] for each in api.script.requests] == ["One", "Uno"]


async def test_a_regenerated_turn_has_the_trusted_metadata(tmp_path, node):
    async with serving(tmp_path, access=Access(lambda *_: {"tenant": "acme"})) as api:
        api.script.add("One", call("whoami"), "Two")
        await node("AiSdk", url=api.url + PATH)
        options = {"body": {"metadata": {"tenant": "forged", "page": "cart"}}}
        await node("call", method="sendMessage", argument={"text": "Hi"}, options=options)
        again = await node("call", method="regenerate", argument=options, options={})
    assert shown(again) == [{"tenant": "acme", "page": "cart"}, "Two"]


async def test_regenerating_sends_a_message_that_was_refused(api, chat):
    refused = await chat("sendMessage", {"body": {"temperature": 0}}, text="Hi")
    assert "temperature" in refused["error"]
    assert shown(await chat("regenerate")) == ["Hello there."]
    assert len(api.script.requests) == 1


@either_version
async def test_a_cancelled_turn_keeps_its_text(api, chat, hold):
    api.script.add(say("Working", hold=hold))
    sending, session = asyncio.create_task(chat("sendMessage", text="Hi")), session_of(api)
    await session.turn((await until_text(session)).turn_id).cancel()
    assert [(part["text"], part["state"]) for part in parts(await sending)] == [("Working", "done")]


async def test_json_that_would_break_the_client_stays_text(tmp_path, node):
    pages = ["[1e999]", '[{"__proto__": 1}]', '{"constructor": {"prototype": 1}}']
    pages.append("[" * 70 + "]" * 70)

    @tool(effect="read")
    def fetch(page: int) -> str:
        """Read a page."""
        return pages[page]

    async with serving(tmp_path, more_tools=[fetch]) as api:
        api.script.add(say("", *(call("fetch", page=page) for page in range(4))), "Read.")
        await node("AiSdk", url=api.url + PATH)
        for expected in ([*pages, "Read."], ["Hello there."]):
            result = await node("call", method="sendMessage", argument={"text": "Go"}, options={})
            assert sorted(shown(result)) == sorted(expected)


async def test_arguments_that_would_break_the_client_stay_text(tmp_path, node):
    @tool(effect="read")
    def count(words: dict[str, int]) -> str:
        """Count words."""
        return "One"

    async with serving(tmp_path, more_tools=[count]) as api:
        api.script.add(call("count", words={"__proto__": 1}))
        await node("AiSdk", url=api.url + PATH)
        result = await node("call", method="sendMessage", argument={"text": "Go"}, options={})
    assert parts(result)[0]["input"] == '{"words":{"__proto__":1}}'
    assert shown(result) == ["One", "Hello there."]


@pytest.mark.parametrize(("version", "state"), [(6, "output-error"), (7, "output-denied")])
async def test_a_denial_that_the_page_did_not_give(api, open_page, state):
    api.script.add(call("refund", cents=1), call("refund", cents=2))
    chat = await open_page()
    id = parts(await chat("sendMessage", text="Refund"))[0]["approval"]["id"]
    await chat("addToolApprovalResponse", id=id, approved=False)
    reloaded = await open_page()
    assert shown(await reloaded("resumeStream")) == [state, "approval-requested"]
