import json
from dataclasses import replace

import pytest

from rayagent.core.messages import (
    AssistantMessage,
    ImageRef,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from rayagent.core.replies import Delta
from rayagent.models.model import Model
from tests.models.support import ADD, body, calls_of, chunk, outcome, reply_to, sse, stored

MODEL = Model("m", base_url="http://localhost/v1")
STEP = [AssistantMessage("", (ToolCall("add", "{}", "c1"),)), ToolMessage("c1", "3")]


def fragment(arguments=None, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def test_a_plain_request():
    assert body(MODEL, "Hi", instructions="Be kind.", tools=(ADD,), allow_calls=False) == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 1000,
        "tools": [
            {
                "type": "function",
                "function": {
                    "name": "add",
                    "description": "Add two numbers.",
                    "parameters": ADD.parameters,
                },
            }
        ],
        "tool_choice": "none",
    }


def test_openai_gets_its_own_limit_field_and_a_cache_key():
    request = body(Model("openai:gpt-4o", api_key="k"))
    assert (request["max_completion_tokens"], request["prompt_cache_key"]) == (1000, "route-1")
    assert "max_tokens" not in request


def test_extra_body_adds_replaces_and_removes():
    request = body(replace(MODEL, extra_body={"seed": 1, "max_tokens": 5, "stream_options": None}))
    assert (request["seed"], request["max_tokens"], "stream_options" in request) == (1, 5, False)


@pytest.mark.parametrize(
    ("given", "lowered"), [("max", "high"), ("high", "medium"), ("low", "low"), (None, None)]
)
def test_effort_drops_one_level_that_every_model_has(given, lowered):
    model = replace(MODEL, reasoning_effort=given)
    assert body(model).get("reasoning_effort") == given
    assert body(model, lower_effort=True).get("reasoning_effort") == lowered


def test_claude_on_openrouter_gets_cache_marks_effort_and_server_tools():
    search = {"type": "openrouter:web_search"}
    settings = {"api_key": "k", "reasoning_effort": "low", "server_tools": [search]}
    request = body(Model("openrouter:anthropic/claude", **settings), "Hi", *STEP, instructions="I")
    marked = [m["role"] for m in request["messages"] if "cache_control" in json.dumps(m)]
    assert marked == ["system", "tool"]
    assert (request["reasoning"], request["tools"]) == ({"effort": "low"}, [search])


def test_result_images_follow_all_the_results_of_their_step():
    picture = ImageRef("blob", "image/png")
    history = [
        UserMessage("Look", (ImageRef(url="https://example.com/a.png"),)),
        AssistantMessage("", (ToolCall("shot", "{}", "c1"), ToolCall("add", "{}", "c2"))),
        ToolMessage("c1", "A screenshot", (picture,)),
        ToolMessage("c2", "3"),
    ]
    messages = body(MODEL, *history, blobs={"blob": b"PNG"})["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert messages[0]["content"][1]["image_url"] == {"url": "https://example.com/a.png"}
    assert messages[2]["content"] == "A screenshot"
    assert messages[4]["content"][1]["image_url"] == {"url": "data:image/png;base64,UE5H"}


def test_only_mistral_gets_a_reply_between_a_result_and_a_user_message():
    def roles(name):
        return [m["role"] for m in body(replace(MODEL, name=name), "A", *STEP, "B")["messages"]]

    assert roles("m") == ["user", "assistant", "tool", "user"]
    assert roles("devstral-small") == ["user", "assistant", "tool", "assistant", "user"]


def test_gemini_gets_a_placeholder_for_calls_it_did_not_sign():
    gemini = Model("gemini-3", base_url="https://generativelanguage.googleapis.com/v1beta/openai")
    (call,) = body(gemini, "Hi", *STEP)["messages"][1]["tool_calls"]
    signature = call["extra_content"]["google"]["thought_signature"]
    assert signature == "skip_thought_signature_validator"


A, B = '{"a": 1}', '{"a": 2}'
CALL_STREAMS = {
    "numbered from one": [fragment(A, "add", index=1, id="x"), fragment(B, "add", index=2, id="y")],
    "one index for all": [fragment(A, "add", index=0, id="x"), fragment(B, "add", index=0, id="y")],
    "one id for all": [fragment(A, "add", index=0, id="x"), fragment(B, "add", index=1, id="x")],
    "neither index nor id": [fragment(A, "add"), fragment(B[:3], "add", id=""), fragment(B[3:])],
    "interleaved by id": [
        fragment(A[:3], "add", id="x"),
        fragment(B[:3], "add", id="y"),
        fragment(A[3:], id="x"),
        fragment(B[3:], id="y"),
    ],
    "a new id on every fragment": [
        fragment(A[:3], "add", index=0, id="x"),
        fragment(A[3:], index=0, id="z"),
        fragment(B, "add", index=1, id="y"),
    ],
    "late and blank names": [
        fragment(A, index=0, id="x"),
        fragment(None, "add", index=0),
        fragment(B[:3], "add", index=1, id="y"),
        fragment(B[3:], "", index=1, id=""),
    ],
    "objects and placeholders": [
        fragment({"a": 1}, "add", index=0, id="x"),
        fragment("{}", "add", index=1, id="y"),
        fragment(B, index=1),
    ],
}


@pytest.mark.parametrize("name", CALL_STREAMS)
async def test_fragments_find_their_calls(name):
    reply = await reply_to(sse(*CALL_STREAMS[name], chunk("tool_calls")))
    assert (calls_of(reply), reply.broken_call) == ([("add", A), ("add", B)], False)


@pytest.mark.parametrize(
    ("arguments", "ending", "broken"),
    [
        ('{"a": 1', [chunk("length")], True),
        ("", [chunk("length")], True),
        (A, [chunk("length")], False),
        ('{"a": 1', ["[DONE]"], True),
        (A, ["[DONE]"], False),
        ("{}", [chunk("tool_calls"), {"usage": {"completion_tokens": 1000}}], True),
        ("{}", [chunk("tool_calls"), {"usage": {"completion_tokens": 999}}], False),
        ("{a: 1}", [chunk("tool_calls")], False),
    ],
)
async def test_cut_arguments_are_flagged_and_never_repaired(arguments, ending, broken):
    reply = await reply_to(sse(fragment(arguments, "add", index=0, id="x"), *ending))
    assert (reply.failure, reply.broken_call) == (None, broken)
    assert calls_of(reply) == [("add", arguments or "{}")]


async def test_an_unstreamed_reply_keeps_its_calls_apart():
    calls = [{"function": {"name": "now", "arguments": ""}}] * 2
    message = {"content": "Twice.", "tool_calls": calls}
    reply = await reply_to("\n \n" + json.dumps({"choices": [{"message": message}]}, indent=2))
    assert (reply.text, calls_of(reply)) == ("Twice.", [("now", "{}")] * 2)


@pytest.mark.parametrize(
    "event",
    [
        lambda usage: {"choices": [], "usage": usage},
        lambda usage: {"choices": [{"usage": usage}]},
        lambda usage: {"x_groq": {"usage": usage}},
    ],
)
async def test_usage_is_found_wherever_it_is_put(event):
    usage = {
        "prompt_tokens": 30,
        "completion_tokens": 9,
        "prompt_tokens_details": None,
        "prompt_cache_hit_tokens": 20,
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    reply = await reply_to(sse(chunk("stop", content="Hi"), event(usage), "[DONE]"))
    assert reply.usage == Usage(30, 9, 20, 4)


async def test_openrouter_reasoning_goes_back_whole_until_a_summary_voids_it():
    def detail(**fields):
        return [{"type": "reasoning.text", "index": 0, **fields}]

    encrypted = {"type": "reasoning.encrypted", "index": 1, "data": "opaque"}
    stream = sse(
        chunk(reasoning="Let me ", reasoning_details=detail(text="Let me ", signature="")),
        chunk(reasoning="see.", reasoning_details=detail(text="see.")),
        chunk(reasoning_details=[*detail(signature="signed"), encrypted]),
        chunk("stop", content="Yes."),
    )
    deltas = []
    (message,) = stored(await reply_to(stream, deltas=deltas), MODEL)
    assert deltas == [
        Delta("reasoning", "Let me "),
        Delta("reasoning", "see."),
        Delta("text", "Yes."),
    ]
    sent = body(MODEL, "A", message, "B")["messages"][1]
    assert sent["reasoning_details"] == [*detail(text="Let me see.", signature="signed"), encrypted]
    sent = body(MODEL, "A", replace(message, unsigned=True), "B")["messages"][1]
    assert sent == {"role": "assistant", "content": "Yes."}


async def test_reasoning_that_no_server_wants_back_is_not_kept():
    assert (await reply_to(sse(chunk("stop", reasoning_content="Hm", content="Hi")))).native is None
    assert (await reply_to(sse(chunk("stop", reasoning="Hm", content="Hi")))).native is None


@pytest.mark.parametrize(
    "events", [[chunk(refusal="No."), chunk("stop")], [chunk("content_filter", content="No.")]]
)
async def test_a_refusal_runs_no_call(events):
    reply = await reply_to(sse(fragment(A, "add"), *events))
    assert (reply.text, reply.finish, reply.calls) == ("No.", "refusal", ())


@pytest.mark.parametrize(
    "stream",
    [
        'data:{"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}',
        'data: {"choices":\r\ndata: [{"delta":{"content":"Hi"}}]}\r\n\r\ndata: [DONE]\r\n\r\n',
        "\ufeff" + sse(chunk(content="Hi"), chunk("stop")).replace("\n\n", "\r"),
        "id: 1\nretry: 9\nevent: ping\ndata: ping\n\ndata:\n\n" + sse(chunk("stop", content="Hi")),
        sse(
            {"choices": None}, {"choices": [{}]}, chunk("", content="Hi", tool_calls=None), "[DONE]"
        ),
        json.dumps({"choices": [chunk("stop")["choices"][0] | {"message": {"content": "Hi"}}]}),
        sse(chunk("stop", content="Hi"), "[DONE]", chunk(content=" again")),
    ],
)
async def test_odd_framing_is_read(stream):
    reply = await reply_to(stream)
    assert (reply.text, reply.failure) == ("Hi", None)


async def test_surrogates_are_joined_across_deltas_or_replaced():
    deltas = []
    stream = sse(
        *(chunk(content=piece) for piece in ["a\ud83d", "\ude00b", "\udc00"]),
        chunk(reasoning_content="\ud83d?"),
        fragment('{"a": "\ud83d', "add"),
        fragment('\ude00"}'),
        chunk("stop"),
    )
    reply = await reply_to(stream, deltas=deltas)
    assert [delta.text for delta in deltas] == ["a", "😀b", "\ufffd", "\ufffd?"]
    assert (reply.text, calls_of(reply)) == ("a😀b\ufffd", [("add", '{"a": "😀"}')])


@pytest.mark.parametrize("stream", ["", sse("[DONE]"), ": PROCESSING\n\n"])
async def test_an_empty_stream_is_no_answer(stream):
    assert outcome(await reply_to(stream)) == ("transient", "stream_cut")
