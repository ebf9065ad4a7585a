"""Each response reports the tokens that were spent on it, in its protocol's terms."""

import json

from rayagent.core.messages import Usage
from rayagent.testing import call, http_error, raw, say

HI = [{"role": "user", "content": "Hi"}]


def writing_to_the_cache():
    choice = {"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}
    details = {"cached_tokens": 30, "cache_write_tokens": 60}
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details}
    return raw(f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n")


async def test_openais_clients_are_told_of_writes_to_the_cache(api, client):
    api.script.add(writing_to_the_cache(), writing_to_the_cache())
    response = await client.responses.create(model="shop", input="Hi")
    completion = await client.chat.completions.create(model="shop", messages=HI)
    for details in (response.usage.input_tokens_details, completion.usage.prompt_tokens_details):
        assert (details.cached_tokens, details.cache_write_tokens) == (30, 60)


async def test_ag_ui_is_told_the_counts_that_are_known_even_of_a_failure(api, node):
    api.script.add(writing_to_the_cache(), say(call("whoami"), usage=Usage(7, 2)), http_error(401))
    await node("AgUi", url=f"{api.url}/v1/agents/shop/ag-ui")
    finished, failed = [(await node("run", add=HI))["events"][-1] for _ in range(2)]
    totals = {"inputTokens": 100, "outputTokens": 5, "totalTokens": 105}
    assert finished["usage"] == [totals | {"cachedInputTokens": 30, "cacheWriteInputTokens": 60}]
    assert (failed["type"], failed["usage"][0]["totalTokens"]) == ("RUN_ERROR", 9)


async def test_a_failed_attempt_counts_in_the_response_that_made_it(api, client):
    api.script.add(
        say("", finish="length", usage=Usage(100, 0)),
        say(call("ask", question="Why?"), usage=Usage(20, 0)),
        say("Done.", usage=Usage(3, 0)),
    )
    first = await client.responses.create(model="shop", input="Hi")
    answer = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "So"}
    second = await client.responses.create(model="shop", input=[answer])
    assert (first.usage.input_tokens, second.usage.input_tokens) == (120, 3)


async def test_every_chunk_has_the_field_if_usage_is_asked_for(client):
    request = {"model": "shop", "messages": HI, "stream": True}
    stream = await client.chat.completions.create(**request, stream_options={"include_usage": True})
    *others, last = [chunk.to_dict() async for chunk in stream]
    assert all(each["usage"] is None for each in others)
    assert last["usage"]["total_tokens"] > 0 and last["choices"] == []
