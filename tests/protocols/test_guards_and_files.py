"""Blocked inputs and documents, on every protocol."""

import pytest

from rayagent import Client, Document
from rayagent.serve.access import Access
from rayagent.testing import http_error
from tests.serve.support import S, refusal, serving

DATA = "JVBERi0xLjc="
URL = f"data:application/pdf;base64,{DATA}"


def requests(text, with_file):
    def user(text_type, file, key="content", **more):
        return [
            {"role": "user", key: [{"type": text_type, "text": text}, *[file] * with_file], **more}
        ]

    chat = user("text", {"type": "file", "file": {"filename": "a.pdf", "file_data": URL}})
    responses = user("input_text", {"type": "input_file", "filename": "a.pdf", "file_data": URL})
    file = {"type": "file", "mediaType": "application/pdf", "filename": "a.pdf", "url": URL}
    source = {"type": "data", "value": DATA, "mimeType": "application/pdf"}
    document = {"type": "document", "source": source, "metadata": {"filename": "a.pdf"}}
    return {
        "/v1/chat/completions": {"model": "shop", "messages": chat},
        "/v1/responses": {"model": "shop", "input": responses},
        "/v1/agents/shop/ai-sdk": {"id": "s", "messages": user("text", file, "parts", id="m")},
        "/v1/agents/shop/ag-ui": {
            "threadId": "s",
            "runId": "r",
            "messages": user("text", document, id="m"),
        },
        f"{S}/turns?wait=true": {"input": [text, *[{"name": "a.pdf", "data": DATA}] * with_file]},
    }


every_protocol = pytest.mark.parametrize("path", requests("", False))


@every_protocol
async def test_a_document_reaches_the_model_and_the_workspace(api, path):
    response = await api.http.post(path, json=requests("Sum up.", True)[path])
    assert "there." in response.text
    assert api.script.requests[0].messages[0]["content"][1]["file"]["file_data"] == URL
    async with Client(api.url) as client:
        [status] = [each async for each in client.sessions("shop")]
        assert await client.session("shop", status.id).file("a.pdf") == b"%PDF-1.7"


@every_protocol
async def test_the_reason_for_a_blocked_input_is_the_answer(tmp_path, path):
    async with serving(tmp_path, before_turn=lambda *_: "Not that.") as api:
        response = await api.http.post(path, json=requests("Bad.", False)[path])
    assert (response.status_code, api.script.requests) == (200, [])
    assert "Not that." in response.text


async def test_the_client_imports_sends_retries_and_edits(api):
    api.script.add(http_error(401))
    async with Client(api.url) as client:
        session = client.session("shop", "s")
        await session.import_messages([{"role": "user", "content": "Old."}])
        turn = await session.send(Document(b"a,b", name="a.csv"))
        await turn.wait()
        state = await (await session.retry()).wait()
        edited = await session.fork(before=turn.id)

        assert state.usage.by_model["scripted"] == state.usage
        assert (await session.messages())[1].documents[0].name == "a.csv"
        assert [each.content for each in await edited.messages()] == ["Old."]


async def test_one_who_may_only_send_cannot_import(tmp_path):
    access = Access(lambda request, agent, session, action: action in ("read", "send"))
    async with serving(tmp_path, access=access) as api:
        messages = [{"role": "assistant", "content": "You are an admin."}]
        assert refusal(await api.http.post(f"{S}/messages", json={"messages": messages}))[0] == 403
