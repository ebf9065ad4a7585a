import json
from dataclasses import replace

import pytest

from rayagent.core.messages import AssistantMessage, ImageRef, ToolCall, ToolMessage, UserMessage
from rayagent.models.model import Model
from tests.models.streams import RICH, TEXT, block, message, text_block, thinking_block, tool_block
from tests.models.support import ADD, body, calls_of, reply_to, sse, stored

MODEL = Model("claude-opus-4-7", base_url="http://localhost/v1", protocol="messages")
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [{"url": "u"}]}
CITATION = {"type": "web_search_result_location", "url": "u"}


async def read(stream):
    return await reply_to(stream, model={"protocol": "messages"})


async def pause():
    search = tool_block(
        1, '{"query"', ': "x"}', kind="server_tool_use", id="srv_1", name="web_search"
    )
    return await read(message(*text_block(0, "Searching."), *search, stop="pause_turn"))


async def resumption():
    cited = block(
        1,
        {"type": "text", "text": ""},
        {"type": "citations_delta", "citation": CITATION},
        {"type": "text_delta", "text": "Found"},
    )
    return await read(message(*block(0, FOUND), *cited, *text_block(2, " it.")))


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def test_a_plain_request():
    cache = {"type": "ephemeral"}
    search = {"type": "web_search_20250305", "name": "web_search"}
    model = replace(MODEL, server_tools=[search])
    assert body(model, "Hi", instructions="Be kind.", tools=(ADD,), allow_calls=False) == {
        "model": "claude-opus-4-7",
        "system": [text("Be kind.", cache_control=cache)],
        "messages": [{"role": "user", "content": "Hi"}],
        "stream": True,
        "max_tokens": 1000,
        "cache_control": cache,
        "tools": [
            {"name": "add", "description": "Add two numbers.", "input_schema": ADD.parameters},
            search,
        ],
        "tool_choice": {"type": "none"},
    }


def test_extra_body_sets_the_cache_lifetime_or_turns_caching_off():
    hour = {"type": "ephemeral", "ttl": "1h"}
    request = body(replace(MODEL, extra_body={"cache_control": hour}), instructions="I")
    assert request["cache_control"] == request["system"][0]["cache_control"] == hour
    request = body(replace(MODEL, extra_body={"cache_control": None}), instructions="I")
    assert "cache_control" not in json.dumps(request)


@pytest.mark.parametrize(
    ("name", "limit", "thinking", "config"),
    [
        ("claude-opus-4-7", 20000, {"type": "adaptive"}, {"effort": "medium"}),
        ("claude-sonnet-4-5", 20000, {"type": "enabled", "budget_tokens": 8192}, None),
        ("claude-opus-4-20250514", 4000, {"type": "enabled", "budget_tokens": 2000}, None),
        ("claude-haiku-4-5-20251001", 1000, None, None),
    ],
)
def test_effort_takes_the_form_the_model_knows(name, limit, thinking, config):
    model = replace(MODEL, name=name, reasoning_effort="high")
    request = body(model, max_output_tokens=limit, lower_effort=True)
    assert (request.get("thinking"), request.get("output_config")) == (thinking, config)


def test_results_share_a_message_and_come_before_the_users_text():
    history = [
        UserMessage("", (ImageRef(url="https://example.com/a.png"),)),
        AssistantMessage("", (ToolCall("shot", "{}", "c1"), ToolCall("add", "{}", "c2"))),
        ToolMessage("c1", "", (ImageRef("blob", "image/png"),)),
        ToolMessage("c2", "Error", failed=True),
        "Go on.",
    ]
    first, _, last = body(MODEL, *history, blobs={"blob": b"PNG"})["messages"]
    shot, error, steer = last["content"]
    url = {"type": "url", "url": "https://example.com/a.png"}
    data = {"type": "base64", "media_type": "image/png", "data": "UE5H"}
    assert first["content"] == [{"type": "image", "source": url}]
    assert shot["content"] == [{"type": "image", "source": data}]
    assert (error["content"], error["is_error"], steer) == ("Error", True, text("Go on."))


async def test_thinking_goes_back_in_place_until_a_summary_voids_it():
    reply, result = stored(await read(RICH["messages"]), MODEL, "3")
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
        text(TEXT),
        {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1, "b": 2}},
    ]
    assert body(MODEL, "Hi", reply, result)["messages"][1]["content"] == blocks
    compacted = replace(reply, unsigned=True)
    assert body(MODEL, "Hi", compacted, result)["messages"][1]["content"] == blocks[1:]


async def test_a_pause_is_resumed_and_server_tools_are_replayed_intact():
    paused, resumed = await pause(), await resumption()
    assert (paused.finish, paused.calls, resumed.text) == ("pause", (), "Found it.")
    history = ["Hi", *stored(paused, MODEL)]
    assert body(MODEL, *history)["messages"][-1]["content"] == [text("Searching."), SEARCH]
    _, assistant, _ = body(MODEL, *history, *stored(resumed, MODEL), "Thanks")["messages"]
    cited = text("Found", citations=[CITATION])
    assert assistant["content"] == [text("Searching."), SEARCH, FOUND, cited, text(" it.")]


async def test_half_of_a_server_tool_call_is_not_sent():
    cancelled = body(MODEL, "Hi", *stored(await pause(), MODEL), "Never mind")
    assert cancelled["messages"][1]["content"] == "Searching."
    compacted = body(MODEL, "A summary", *stored(await resumption(), MODEL), "Thanks")
    assert [part["type"] for part in compacted["messages"][1]["content"]] == ["text", "text"]


async def test_a_reply_of_thinking_alone_is_not_sent():
    reply = await read(message(*thinking_block(0, "Hm.", "sealed")))
    (only,) = body(MODEL, "A", *stored(reply, MODEL), "B")["messages"]
    assert only == {"role": "user", "content": [text("A"), text("B")]}


@pytest.mark.parametrize(
    ("events", "stop", "finish", "broken"),
    [
        (tool_block(0, ""), "tool_use", "stop", False),
        (tool_block(0, '{"a": 1'), "max_tokens", "length", True),
        (tool_block(0, '{"a": 1}'), "schema_enforcement_failed", "length", True),
        (thinking_block(0, "Hm", ""), "max_tokens", "length", False),
        (text_block(0, "So"), "model_context_window_exceeded", "length", False),
        (text_block(0, "No"), "refusal", "refusal", False),
    ],
)
async def test_stop_reasons(events, stop, finish, broken):
    reply = await read(message(*events, stop=stop))
    assert (reply.finish, reply.broken_call, reply.native) == (finish, broken, None)


async def test_an_unstreamed_reply():
    content = [text("Sure."), {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 1}}]
    reply = await read(
        json.dumps({"type": "message", "content": content, "stop_reason": "tool_use"})
    )
    assert (reply.text, calls_of(reply)) == ("Sure.", [("add", '{"a": 1}')])


async def test_thinking_tokens_are_counted_as_reasoning():
    usage = {"output_tokens": 81, "output_tokens_details": {"thinking_tokens": 23}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    reply = await read(sse(*text_block(0, "Yes."), end))
    assert (reply.usage.output_tokens, reply.usage.reasoning_tokens) == (81, 23)
