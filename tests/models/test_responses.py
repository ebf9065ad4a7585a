import json
from dataclasses import replace

import pytest

from rayagent.core.messages import AssistantMessage, ImageRef, ToolCall, ToolMessage
from rayagent.models.model import Model
from tests.models.streams import (
    ARGUMENTS,
    REASONING,
    RICH,
    TEXT,
    function_call,
    item,
    output_text,
    response,
)
from tests.models.support import ADD, body, calls_of, reply_to, stored

MODEL = Model("m", base_url="http://localhost/v1", protocol="responses")


async def read(stream):
    return await reply_to(stream, model={"protocol": "responses"})


def without_id(fields):
    return {name: value for name, value in fields.items() if name != "id"}


def test_a_plain_request():
    model = replace(MODEL, reasoning_effort="low", server_tools=[{"type": "web_search"}])
    function = {"name": "add", "description": "Add two numbers.", "parameters": ADD.parameters}
    assert body(model, "Hi", instructions="Be kind.", tools=(ADD,), allow_calls=False) == {
        "model": "m",
        "instructions": "Be kind.",
        "input": [{"type": "message", "role": "user", "content": "Hi"}],
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 1000,
        "reasoning": {"effort": "low"},
        "tools": [{"type": "function", **function, "strict": False}, {"type": "web_search"}],
        "tool_choice": "none",
    }


def test_a_result_holds_its_images():
    step = AssistantMessage("", (ToolCall("shot", "{}", "c"),))
    result = ToolMessage("c", "Here", (ImageRef("blob", "image/png"),))
    assert body(MODEL, "Hi", step, result, blobs={"blob": b"PNG"})["input"][-1]["output"] == [
        {"type": "input_text", "text": "Here"},
        {"type": "input_image", "image_url": "data:image/png;base64,UE5H", "detail": "auto"},
    ]


async def test_items_go_back_as_they_came_until_a_summary_voids_the_reasoning():
    reply, result = stored(await read(RICH["responses"]), MODEL, "3")
    items = [REASONING, output_text(TEXT, phase="commentary"), function_call(ARGUMENTS)]
    output = {"type": "function_call_output", "call_id": "call_1", "output": "3"}
    assert body(MODEL, "Hi", reply, result)["input"][1:] == [*items, output]
    compacted = body(MODEL, "Hi", replace(reply, unsigned=True), result)
    text = {"type": "message", "role": "assistant", "phase": "commentary", "content": TEXT}
    assert compacted["input"][1:] == [text, without_id(items[2]), output]


async def test_reasoning_that_is_only_an_id_is_dropped_with_the_ids_that_need_it():
    reasoning = REASONING | {"encrypted_content": None}
    reply = await read(response(*item(0, reasoning), *item(1, output_text("Yes."))))
    sent = body(MODEL, "A", *stored(reply, MODEL), "B")["input"]
    assert sent[1:-1] == [{"type": "message", "role": "assistant", "content": "Yes."}]


async def test_server_tools_are_replayed_and_reasoning_that_led_nowhere_is_not():
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    reply = await read(response(*item(0, search), *item(1, output_text("So")), *item(2, REASONING)))
    assert body(MODEL, "A", *stored(reply, MODEL), "B")["input"][1:-1] == [
        search,
        output_text("So"),
    ]


ITEMS = [output_text("Sure."), function_call(ARGUMENTS)]
EVENTS = [
    *item(0, ITEMS[0], "output_text", "Su", "re."),
    *item(1, ITEMS[1], "function_call_arguments", ARGUMENTS),
]
SAME_REPLY = {
    "in full": response(*EVENTS, output=ITEMS),
    "no final output": response(*EVENTS),
    "no deltas": response(*item(0, ITEMS[0]), *item(1, ITEMS[1])),
    "no done events": response(*(e for e in EVENTS if "done" not in e["type"]), output=ITEMS),
    "only the final output": response(output=ITEMS),
    "no indexes": response(*(event | {"output_index": None} for event in EVENTS)),
    "changing ids": response(*(event | {"item_id": str(n)} for n, event in enumerate(EVENTS))),
    "unstreamed": json.dumps({"object": "response", "status": "completed", "output": ITEMS}),
}


@pytest.mark.parametrize("name", SAME_REPLY)
async def test_the_reply_is_built_from_whatever_the_server_sends(name):
    reply = await read(SAME_REPLY[name])
    assert (reply.text, calls_of(reply), reply.native) == ("Sure.", [("add", ARGUMENTS)], None)
    assert reply.calls[0].provider_id == "call_1"


@pytest.mark.parametrize(
    ("events", "reason", "finish", "broken"),
    [
        (item(0, output_text("So")), "max_output_tokens", "length", False),
        (item(0, output_text("So")), "content_filter", "refusal", False),
        (
            item(0, function_call(ARGUMENTS, status="incomplete")),
            "max_output_tokens",
            "length",
            True,
        ),
        (item(0, function_call(""))[:1], "max_output_tokens", "length", True),
    ],
)
async def test_an_incomplete_response(events, reason, finish, broken):
    reply = await read(
        response(*events, status="incomplete", incomplete_details={"reason": reason})
    )
    assert (reply.finish, reply.broken_call) == (finish, broken)
