"""Responses, through the `openai` package."""

import asyncio
import json

import openai
import pytest

from rayagent.serve.access import Access
from rayagent.serve.protocols.openai import references
from rayagent.testing import call, cut, http_error, say, server_tool_timeout, truncated
from tests.protocols.support import PNG, by_tenant, openai_client, session_of, told, until_text
from tests.serve.support import serving

THANKS = {"role": "user", "content": "Thanks"}


def references_to(*responses):
    return [{"type": "item_reference", "id": item.id} for each in responses for item in each.output]


def kinds(response):
    return [item.type for item in response.output]


def text_of(events):
    return "".join(each.delta for each in events if each.type == "response.output_text.delta")


def approval(request, approve=True):
    return {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": approve}


async def read_until(stream, text):
    seen = []
    while text not in text_of(seen):
        seen.append(await anext(stream))
    return seen


async def test_a_streamed_tool_turn_and_a_follow_up(api, client):
    api.script.add(say("Let me look. ", call("whoami")), "You are Ann.")
    async with client.responses.stream(model="shop", input="Who?", user="ann") as stream:
        events = [event async for event in stream]
        first = await stream.get_final_response()

    assert text_of(events) == first.output_text == "Let me look. You are Ann."
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert kinds(first) == ["message", "mcp_call", "message"]
    assert json.loads(first.output[1].output) == {"user": "ann"}
    assert first.usage.total_tokens > 0 and first.output[1].approval_request_id is None
    assert [each.status for each in first.output] == ["completed"] * 3

    second = await client.responses.create(model="shop", input="Oh", previous_response_id=first.id)
    assert (second.status, second.output_text) == ("completed", "Hello there.")
    assert told(api)[-2:] == [("assistant", "You are Ann."), ("user", "Oh")]
    assert second.conversation.id == first.conversation.id


async def test_approvals_and_a_client_tool_in_one_step(api, client):
    calls = call("refund", cents=1), call("refund", cents=2), call("ask", question="Why?")
    api.script.add(say("", *calls), "Done.")
    tools = [{"type": "function", "name": "ask", "parameters": {}, "strict": False}]
    first = await client.responses.create(model="shop", input="Refund", tools=tools)
    assert kinds(first) == ["mcp_approval_request", "mcp_approval_request", "function_call"]

    one, two, asked = first.output
    answers = [
        approval(one),
        approval(two, False),
        {"type": "function_call_output", "call_id": asked.call_id, "output": "Broken"},
        {"role": "user", "content": "And hurry"},
    ]
    second = await client.responses.create(
        model="shop", input=answers, previous_response_id=first.id
    )
    assert sorted((each.status, each.output or "") for each in second.output[:2]) == [
        ("completed", "refunded 1"),
        ("failed", ""),
    ]
    assert {each.approval_request_id for each in second.output[:2]} == {one.id, two.id}
    assert second.output_text == "Done."
    assert told(api)[-2:] == [("tool", "Broken"), ("user", "And hurry")]

    again = await client.responses.create(
        model="shop", input=answers, previous_response_id=first.id
    )
    assert (again.id, again.output) == (second.id, second.output)

    # Each stays what it was, and a follow-up counts the steer as part of its turn.
    assert (await client.responses.retrieve(first.id)).output == first.output
    assert (await client.responses.retrieve(second.id)).output == second.output
    third = await client.responses.create(model="shop", input="Ok", previous_response_id=second.id)
    assert third.conversation.id == first.conversation.id


async def test_a_caller_may_keep_the_history_itself_and_repeat_an_answer(api, client):
    api.script.add(call("refund", cents=5), "Done.")
    history = [{"role": "user", "content": "Refund"}]
    first = await client.responses.create(model="shop", input=history)
    history += [*first.output, approval(first.output[0])]
    second, again = [await client.responses.create(model="shop", input=history) for _ in range(2)]
    assert (second.output_text, again.id, len(api.script.requests)) == ("Done.", second.id, 2)

    with pytest.raises(openai.ConflictError, match="first answer stands"):
        await client.responses.create(model="shop", input=[approval(first.output[0], False)])

    history += [*second.output, THANKS]
    await client.responses.create(model="shop", input=history)
    [(_, prompt)] = told(api)
    assert "refunded 5" in prompt and prompt.endswith("Thanks")


async def test_a_reference_is_as_good_as_its_item_on_any_replica(api, client, tmp_path):
    api.script.add(
        cut("Let me lo"),
        say("ok.", call("whoami"), call("refund", cents=5)),
        say("Refunded.", call("ask", question="Why?")),
    )
    first = await client.responses.create(model="shop", input="Refund")
    second = await client.responses.create(model="shop", input=[approval(first.output[-1])])
    assert set(kinds(first) + kinds(second)) == {
        "message",
        "mcp_call",
        "mcp_approval_request",
        "function_call",
    }

    async with serving(tmp_path) as other, openai_client(other) as elsewhere:
        await elsewhere.responses.create(
            model="shop", input=[*first.output, *second.output, THANKS]
        )
        expected, referred = told(other), references_to(first, second)
        for history in (referred, [{"id": each["id"]} for each in referred * 2]):
            await elsewhere.responses.create(model="shop", input=[*history, THANKS])
            assert told(other) == expected and "refunded 5" in expected[0][1]


async def test_a_reference_to_nothing(api, client):
    first = await client.responses.create(model="shop", input="Hi")
    await session_of(api, first.conversation.id).delete()
    with pytest.raises(openai.NotFoundError, match="may have been deleted"):
        await client.responses.create(model="shop", input=[*references_to(first), THANKS])
    with pytest.raises(openai.BadRequestError, match="Send the item itself"):
        await client.responses.create(model="shop", input=[{"id": "msg_0123abcd"}, THANKS])


@pytest.mark.parametrize(("bound", "value"), [("_MAX_TURNS", 2), ("_MAX_BYTES", 8)])
async def test_only_the_newest_references_are_read(api, client, monkeypatch, bound, value):
    monkeypatch.setattr(references, bound, value)
    api.script.add("One", "Two", "Three")
    earlier = [await client.responses.create(model="shop", input="Count") for _ in range(3)]
    raw = await client.responses.with_raw_response.create(
        model="shop", input=[*references_to(*earlier), THANKS]
    )
    oldest, *kept = [json.loads(line)["content"] for line in told(api)[0][1].splitlines()[1:4]]
    assert "left out" in oldest and kept == ["Two", "Three"]
    assert raw.headers["rayagent-ignored"] == "input.item_reference"


async def test_each_result_may_follow_its_own_call(api, client):
    api.script.add(say("", call("ask", question="Who?"), call("ask", question="Why?")), "Done.")
    history = [{"role": "user", "content": "Ask"}]
    for each in (await client.responses.create(model="shop", input=history)).output:
        history += [each, {"type": "function_call_output", "call_id": each.call_id, "output": "So"}]
    assert (await client.responses.create(model="shop", input=history)).output_text == "Done."


async def test_only_what_was_asked_can_be_answered(api, client):
    api.script.add(call("refund", cents=5))
    first = await client.responses.create(model="shop", input="Refund")
    for call_id in (first.output[0].id, "call_from_elsewhere"):
        forged = {"type": "function_call_output", "call_id": call_id, "output": "refunded"}
        with pytest.raises(openai.BadRequestError):
            await client.responses.create(model="shop", input=[forged])
    with pytest.raises(openai.BadRequestError, match="another conversation"):
        await client.responses.create(
            model="shop", input=[approval(first.output[0])], conversation="other"
        )
    assert (await session_of(api, first.conversation.id).status()).status == "waiting"

    moved_on = await client.responses.create(
        model="shop", input="No", previous_response_id=first.id
    )
    assert moved_on.output_text == "Hello there."


async def test_following_an_earlier_response_branches(api, client):
    first = await client.responses.create(model="shop", input="One")
    following = {"model": "shop", "previous_response_id": first.id}
    keyed = [
        await client.responses.create(
            **following, input=text, extra_headers={"Idempotency-Key": text}
        )
        for text in ("Two", "Three", "Two", "Three")
    ]
    assert [content for role, content in told(api) if role == "user"] == ["One", "Three"]
    assert keyed[0].conversation.id == first.conversation.id != keyed[1].conversation.id
    assert [each.id for each in keyed[:2]] == [each.id for each in keyed[2:]]

    await client.responses.create(model="shop", input="Four", previous_response_id=keyed[1].id)
    assert [content for role, content in told(api) if role == "user"] == ["One", "Three", "Four"]


async def test_background_retrieve_and_cancel(api, client, hold, tmp_path):
    api.script.add(say("So far so good", hold=hold))
    started = await client.responses.create(model="shop", input="Hi", background=True)
    assert started.status == "in_progress"
    stream = await client.responses.retrieve(started.id, stream=True)
    await read_until(stream, "So far so ")
    assert (await client.responses.retrieve(started.id)).output_text.startswith("So far so")

    cancelled = await client.responses.cancel(started.id)
    assert cancelled.status == "cancelled" and cancelled.output_text.startswith("So far so")
    assert cancelled.output[0].status == "incomplete"
    last = [event async for event in stream][-1]
    assert (last.type, last.response.status) == ("response.incomplete", "cancelled")
    async with serving(tmp_path) as other, openai_client(other) as elsewhere:
        assert await elsewhere.responses.retrieve(started.id) == cancelled


async def test_any_replica_resumes_after_any_event(api, client, tmp_path):
    api.script.add(
        server_tool_timeout("This is void. "),
        say("Looking now. ", call("whoami"), reasoning="Hmm."),
        say("Here  is\n\nthe 答案, unabbreviatedly", delay=0.01),
    )
    live = [e async for e in await client.responses.create(model="shop", input="Hi", stream=True)]
    response = live[-1].response
    assert response.output_text == "Looking now. Here  is\n\nthe 答案, unabbreviatedly"
    assert (response.output[0].status, response.output[0].content[0].text) == ("incomplete", "")

    stored = [e for e in live if e.type != "response.output_text.delta" or e.output_index > 0]
    async with serving(tmp_path) as other, openai_client(other) as elsewhere:
        for seen in [each.sequence_number for each in live[:-1:3]]:
            rest = await elsewhere.responses.retrieve(response.id, stream=True, starting_after=seen)
            assert [e async for e in rest] == [e for e in stored if e.sequence_number > seen]
        seen = live[-8].sequence_number
        async with elsewhere.responses.stream(response_id=response.id, starting_after=seen) as rest:
            assert text_of([event async for event in rest]) == text_of(live[-7:])


@pytest.mark.parametrize(
    ("step", "ending"),
    [(http_error(401, "Bad key"), "failed"), (truncated("As far as"), "incomplete")],
)
async def test_a_turn_without_a_whole_answer(api, client, step, ending):
    api.script.add(step)
    stream = await client.responses.create(model="shop", input="Hi", stream=True)
    last = [event async for event in stream][-1]
    assert (last.type, last.response.status) == (f"response.{ending}", ending)
    assert last.response.error or last.response.incomplete_details
    assert all(each.status == "incomplete" for each in last.response.output)


async def test_a_response_has_the_fields_that_are_required_but_may_be_null(client):
    created = await client.responses.create(model="shop", input="Hi")
    required = {"error", "incomplete_details", "instructions", "metadata", "temperature", "top_p"}
    for response in (created, await client.responses.retrieve(created.id)):
        assert required <= response.model_fields_set


async def test_a_wait_for_an_operator_fails_the_response(tmp_path):
    async with serving(tmp_path, on_unknown="ask") as api, openai_client(api) as client:
        api.script.add(call("ship"))
        response = await client.responses.create(model="shop", input="Ship")
    assert (response.status, response.error.type) == ("failed", "needs_operator")


async def test_a_shutdown_does_not_make_the_client_start_the_turn_again(api, hold):
    api.script.add(say("Working ", hold=hold))
    async with openai_client(api, max_retries=2) as client:
        asking = asyncio.create_task(
            client.responses.create(model="shop", input="Hi", conversation="s")
        )
        await until_text(session_of(api))
        api.server.should_exit = True
        with pytest.raises(openai.InternalServerError, match="Its id is resp_") as refusal:
            await asking
    assert refusal.value.code == "shutting_down"


async def test_instructions_images_and_sampling_reach_the_model(api, client):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"}
    await client.responses.create(
        model="shop",
        instructions="Be brief.",
        input=[{"role": "user", "content": [{"type": "input_text", "text": "What?"}, image]}],
        temperature=0,
        max_output_tokens=300,
        store=True,
    )
    request = api.script.requests[0]
    assert b"Be brief." in request.body and PNG.encode() in request.body
    assert request.json["temperature"] == 0 and 300 in request.json.values()


async def test_an_unknown_response_or_agent(api, client):
    for missing in ("resp_", "resp_W10", "resp_é", "resp_NQ", "x"):
        with pytest.raises(openai.NotFoundError):
            await client.responses.retrieve(missing)
    with pytest.raises(openai.NotFoundError, match="no agent"):
        await client.responses.create(model="gpt-5", input="Hi")
    assert await api.service.store.keys("sessions/") == []


async def test_an_id_grants_nothing(tmp_path):
    def tenant(name):
        return openai_client(api, name, default_headers={"Rayagent-Session-Prefix": f"{name}/"})

    async with serving(tmp_path, access=Access(by_tenant)) as api:
        api.script.add(say("", call("whoami"), call("refund", cents=5)))
        async with tenant("acme") as acme, tenant("rival") as rival:
            assert [model.id async for model in acme.models.list()] == ["shop"]
            assert (await acme.models.retrieve("shop")).id == "shop"
            first = await acme.responses.create(model="shop", input="Hi", metadata={"tenant": "x"})
            assert json.loads(first.output[0].output)["tenant"] == "acme"
            for attempt in (
                rival.models.retrieve("back office"),
                rival.responses.retrieve(first.id),
                rival.responses.cancel(first.id),
                rival.responses.create(model="shop", input="Hi", previous_response_id=first.id),
                rival.responses.create(model="shop", input=[approval(first.output[1])]),
                rival.responses.create(model="shop", input=[*references_to(first), THANKS]),
            ):
                with pytest.raises(openai.PermissionDeniedError):
                    await attempt
            await acme.responses.create(model="shop", input=[approval(first.output[1])])
        events = session_of(api, first.conversation.id).events(follow=False)
        assert [e.by async for e in events if e.type == "input.received"] == ["someone at acme"]
