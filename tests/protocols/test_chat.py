"""Chat Completions, through the `openai` package."""

import openai
import pytest

from rayagent.testing import call, cut, http_error, say, server_tool_timeout
from tests.protocols.support import openai_client, told

HI = [{"role": "user", "content": "Hi"}]


async def streamed_text(client, messages=HI):
    stream = await client.chat.completions.create(model="shop", messages=messages, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])


async def test_a_streamed_tool_turn_and_a_follow_up(api, client):
    api.script.add(say("Let me look.", call("whoami")), "You are Ann.")
    options = {"stream_options": {"include_usage": True}}
    async with client.chat.completions.stream(model="shop", messages=HI, **options) as stream:
        first = await stream.get_final_completion()
    reply = first.choices[0]
    assert (reply.message.content, reply.finish_reason) == ("Let me look.\n\nYou are Ann.", "stop")
    assert not reply.message.tool_calls and first.usage.total_tokens > 0

    system, again = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Oh"}
    await client.chat.completions.create(model="shop", messages=[system, *HI, reply.message, again])
    assert told(api) == [
        (
            "user",
            "[Instructions from the application]\nBe brief.\n\n"
            "[The conversation so far, one message a line]\n"
            '{"role": "user", "content": "Hi"}\n'
            '{"role": "assistant", "content": "Let me look.\\n\\nYou are Ann."}\n\n'
            "[The user's new message]\nOh",
        )
    ]


async def test_a_whole_completion_is_the_answer_alone(api, client):
    api.script.add(say("Let me look.", call("whoami")), "42")
    completion = await client.chat.completions.create(model="shop", messages=HI)
    assert completion.choices[0].message.content == "42"


async def test_a_client_tool_goes_on_in_the_same_turn(api, client):
    api.script.add(call("whoami"), call("ask", question="Why?"), "I see.")
    tools = [{"type": "function", "function": {"name": "ask"}}]
    async with client.chat.completions.stream(model="shop", messages=HI, tools=tools) as stream:
        [choice] = (await stream.get_final_completion()).choices
    [asked] = choice.message.tool_calls
    assert (choice.finish_reason, asked.function.arguments) == ("tool_calls", '{"question":"Why?"}')

    result = {"role": "tool", "tool_call_id": asked.id, "content": "Because"}
    assert await streamed_text(client, [*HI, choice.message, result]) == "I see."
    assert [content for role, content in told(api) if role == "tool"] == ["{}", "Because"]


async def test_a_history_keeps_names_and_refusals_and_drops_what_is_only_shown(api, client):
    thought = {"type": "thinking", "thinking": "Hmm."}
    messages = [
        {"role": "user", "content": "Hi", "name": "ann", "tool_call_id": None},
        {"role": "assistant", "content": [thought], "refusal": "No.", "tool_calls": []},
        {"role": "user", "content": "Why?", "name": "bob"},
    ]
    await client.chat.completions.create(model="shop", messages=messages)
    assert told(api)[0][1].splitlines()[1:] == [
        '{"role": "user", "name": "ann", "content": "Hi"}',
        '{"role": "assistant", "content": "No."}',
        "",
        '[The user\'s new message, from "bob"]',
        "Why?",
    ]


async def test_a_history_that_cannot_be_answered(client):
    for messages, words in [
        ([], "End with a user message"),
        ([*HI, {"role": "assistant", "content": "Sure,"}], "End with a user message"),
        ([{"role": "robot"}], "messages.0.role"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            await client.chat.completions.create(model="shop", messages=messages)


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_a_text_completion_cannot_carry_a_call(api, client):
    api.script.add("Hello.", call("ask", question="Why?"))
    completion = await client.completions.create(model="shop", prompt=["Hi"], best_of=1)
    assert (completion.choices[0].text, told(api)) == ("Hello.", [("user", "Hi")])
    with pytest.raises(openai.ConflictError, match="result of its call to ask"):
        await client.completions.create(model="shop", prompt="Hi")


async def test_retries_keep_text_or_say_that_it_is_void(api, client):
    api.script.add(cut("One, tw"), "o.", server_tool_timeout("Wrong"), "Right")
    assert await streamed_text(client) == "One, two."
    wrong, notice, right = (await streamed_text(client)).split("\n\n")
    assert (wrong, right) == ("Wrong", "Right") and "void" in notice


async def test_a_failure_is_an_error_and_is_not_repeated(api):
    api.script.add(http_error(401, "Bad key"), http_error(401, "Bad key"))
    async with openai_client(api, max_retries=2) as client:
        with pytest.raises(openai.InternalServerError, match="Bad key"):
            await client.chat.completions.create(model="shop", messages=HI)
        with pytest.raises(openai.APIError, match="Bad key"):
            await streamed_text(client)
    assert len(api.script.requests) == 2


async def test_an_approval_is_left_to_an_operator(api, client):
    api.script.add(call("refund", cents=5), "Done.")
    request = {"model": "shop", "messages": HI, "extra_headers": {"Idempotency-Key": "k"}}
    with pytest.raises(openai.ConflictError, match="approval of its call to refund"):
        await client.chat.completions.create(**request)

    [session] = (await api.http.get("/v1/agents/shop/sessions")).json()["sessions"]
    path = f"/v1/agents/shop/sessions/{session['id']}/calls/{session['pending'][0]['call_id']}"
    await api.http.post(f"{path}/decision", json={"approve": True})
    assert (await client.chat.completions.create(**request)).choices[0].message.content == "Done."
