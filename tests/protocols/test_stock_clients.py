"""Frameworks that take the agent for a model, with the settings that they ship with."""

import pytest

from rayagent.testing import call, say
from tests.protocols.support import told

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
either_api = pytest.mark.parametrize("kind", ["chat", "responses"])


async def converse(clients, name, api, kind, stream, *questions):
    url = f"{api.url}/v1"
    return await clients(name, url=url, api=kind, stream=stream, questions=questions)


async def check_tools_and_a_follow_up(clients, name, api, kind, stream):
    asking = say("", call("ask", question="Who?"), call("ask", question="Why?"))
    api.script.add(call("whoami"), asking, "It left on Monday.", "You are welcome.")
    result = await converse(clients, name, api, kind, stream, "Where is it?", "Thanks")
    assert result["answers"] == ["It left on Monday.", "You are welcome."]

    results = [each["content"] for each in api.script.requests[2].messages[-2:]]
    assert results == ["Answer to Who?", "Answer to Why?"]
    [(_, prompt)] = told(api)
    assert all(each in prompt for each in ("Where is it?", "Answer to Why?", "Monday", "Thanks"))
    assert len(api.script.requests) == 4


@either_way
@either_api
@pytest.mark.parametrize("name", ["agents_sdk", "lang_chain", "llama_index_agent"])
async def test_an_agent_in_python(api, python, name, kind, stream):
    await check_tools_and_a_follow_up(python, name, api, kind, stream)


@either_api
async def test_llama_index_calling_tools_itself(api, python, kind):
    await check_tools_and_a_follow_up(python, "llama_index_tools", api, kind, stream=False)


@either_way
async def test_llama_index_takes_an_unknown_model_for_no_chat_model(api, python, stream):
    api.script.add(call("whoami"), "Monday.", "Yes.")
    result = await converse(python, "llama_index_llm", api, "text", stream, "When?", "Sure?")
    assert result["answers"] == ["Monday.", "Yes."] and "Monday." in told(api)[0][1]
    assert api.script.requests[0].json["temperature"] == 0.1


@either_way
@either_api
async def test_the_ai_sdks_provider(api, node, kind, stream):
    await check_tools_and_a_follow_up(node, "provider", api, kind, stream)


async def test_the_ai_sdks_provider_approves_a_call(api, node):
    api.script.add(call("refund", cents=5), "Done.", "Five cents.")
    result = await converse(node, "provider", api, "responses", True, "Refund", "How much?")
    assert result["answers"] == ["Done.", "Five cents."] and "refunded 5" in told(api)[0][1]
