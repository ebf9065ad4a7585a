"""Which of OpenAI's parameters are honoured, which ask for nothing, and which are refused."""

from contextlib import asynccontextmanager

import openai
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import BaseModel

from rayagent import Agent, Limits
from rayagent.testing import ScriptedModel, call, say, server_tool_timeout
from tests.protocols.support import openai_client, told
from tests.serve.support import S, serving, serving_agents

HI = [{"role": "user", "content": "Hi"}]
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}
ALL = {"chat": CompletionCreateParamsBase, "responses": ResponseCreateParamsBase}

SHARED_DEFAULTS = {
    "frequency_penalty": 0,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "prompt_cache_key": "k",
    "prompt_cache_options": {"mode": "implicit", "ttl": "30m"},
    "service_tier": "flex",
    "store": False,
    "tool_choice": "auto",
    "tool_servers": [],
    "tools": [],
    "top_k": -1,
    "top_logprobs": 0,
    "user": "",
}
DEFAULTS = {
    "chat": {
        "function_call": "auto",
        "functions": [],
        "logit_bias": {},
        "logprobs": False,
        "modalities": ["text"],
        "n": 1,
        "prediction": {"type": "content", "content": "Hello"},
        "reasoning_effort": "medium",
        "response_format": {"type": "text"},
        "stop": "",
        "verbosity": "medium",
    },
    "responses": {
        "background": False,
        "context_management": [{"type": "compaction"}],
        "include": ["reasoning.encrypted_content", "web_search_call.action.sources"],
        "reasoning": {"effort": None, "summary": "auto", "mode": "standard"},
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "truncation": "disabled",
    },
}
SHARED_REFUSALS = [
    ("misspelt", False),
    ("moderation", {"model": "omni"}),
    ("temperature", 3),
    ("tool_choice", "required"),
    ("tool_choice", {"type": "function", "name": "ask"}),
    ("top_logprobs", 2),
]
REFUSALS = {
    "chat": [
        ("logprobs", True),
        ("modalities", ["text", "audio"]),
        ("n", 2),
        ("reasoning_effort", "high"),
        ("response_format", {"type": "json_object"}),
        ("verbosity", "low"),
        ("web_search_options", {}),
    ],
    "responses": [
        ("include", ["message.output_text.logprobs"]),
        ("prompt", {"id": "pmpt_1"}),
        ("prompt_cache_options", {"prewarm": True}),
        ("reasoning", {"effort": "high"}),
        ("text", {"format": {"type": "json_schema", "name": "x", "schema": {}}}),
        ("text", {"verbosity": "high"}),
    ],
}

either_api = pytest.mark.parametrize("kind", PATHS)


async def post(api, kind="chat", **parameters):
    given = {"model": "shop", "messages" if kind == "chat" else "input": HI}
    return await api.http.post(PATHS[kind], json=parameters | given)


@asynccontextmanager
async def with_model(store, **settings):
    with ScriptedModel(respond=lambda _: "Hello there.") as script:
        agent = Agent("shop", model=script.model(**settings))
        async with serving_agents(store, script, [agent]) as api:
            yield api


@either_api
async def test_nulls_and_defaults_change_nothing(api, kind):
    nulls = dict.fromkeys(ALL[kind].__annotations__)
    for parameters in ({}, nulls, SHARED_DEFAULTS | DEFAULTS[kind]):
        response = await post(api, kind, **parameters)
        assert response.status_code == 200, response.text
        assert "rayagent-ignored" not in response.headers
        assert api.script.requests[-1].body == api.script.requests[0].body


@either_api
async def test_what_cannot_be_honoured_is_named(api, kind):
    for name, value in SHARED_REFUSALS + REFUSALS[kind]:
        response = await post(api, kind, **{name: value})
        assert (response.status_code, response.json()["error"]["param"]) == (400, name)
    assert await api.service.store.keys("sessions/") == []


async def test_sampling_replaces_the_agents_own(tmp_path):
    sampling = {"temperature": 0, "top_p": 0.5, "seed": 0, "stop": ["Q:"], "logit_bias": {"5": 1}}
    own = {"temperature": 1, "top_p": None, "min_p": 0.1}
    secret = {"x-team": "hunter2"}
    async with with_model(tmp_path, extra_body=own, seed=3, top_k=9, headers=secret) as api:
        await post(api, max_tokens=300, **sampling)
    [request] = api.script.requests
    assert (sampling | {"min_p": 0.1, "top_k": 9}).items() <= request.json.items()
    assert 300 in request.json.values() and request.headers["x-team"] == "hunter2"
    assert not any(
        b"hunter2" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()
    )


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"protocol": "messages"}, "lacks it"), ({"extra_body": {"api_key": "k"}}, "credential")],
)
async def test_sampling_that_cannot_be_passed_on(tmp_path, settings, reason):
    async with with_model(tmp_path, **settings) as api:
        assert reason in (await post(api, seed=7)).json()["error"]["message"]
        response = await post(api, "responses", presence_penalty=0.5, background=True)
    assert (response.status_code, response.headers["rayagent-ignored"]) == (200, "presence_penalty")


async def test_reasoning_effort_can_only_be_lowered(tmp_path):
    async with with_model(tmp_path, reasoning_effort="high") as api:
        for effort in ("low", "high"):
            await post(api, "responses", reasoning={"effort": effort})
            assert api.script.requests[-1].json["reasoning_effort"] == effort
        assert (await post(api, reasoning_effort="max")).status_code == 400


async def test_a_callers_setting_does_not_hold_a_session_with_a_file_on_chat(tmp_path):
    agent = Agent("shop", model="openai:gpt-6.2-sol")
    with ScriptedModel(respond=lambda _: "Hello there.") as script:
        environ = {"OPENAI_BASE_URL": script.url, "OPENAI_API_KEY": "k"}
        async with serving_agents(tmp_path, script, [agent], environ=environ) as api:
            await post(api, "responses", conversation="s", max_output_tokens=100)
            await api.http.put(f"{S}/files/a.txt", content=b"A lamp.")
            await post(api, "responses", conversation="s", max_output_tokens=100)
    assert [request.protocol for request in script.requests] == ["chat", "responses"]


async def test_no_tool_runs_if_the_caller_chooses_none(api, client):
    api.script.add(call("whoami"), "Hello.", call("ask", question="Why?"))
    first = await client.responses.create(model="shop", input="Hi", tool_choice="none")
    assert api.script.requests[0].json["tool_choice"] == first.tool_choice == "none"
    assert [each.status for each in first.output] == ["failed", "completed"]

    [asked] = (await client.responses.create(model="shop", input="Hi")).output
    result = {"type": "function_call_output", "call_id": asked.call_id, "output": "So"}
    with pytest.raises(openai.BadRequestError, match="keeps its tools"):
        await client.responses.create(model="shop", input=[result], tool_choice="none")


async def test_a_limit_on_calls_above_the_agents_leaves_it(tmp_path):
    async with serving(tmp_path, limits=Limits(max_tool_calls=1)) as api:
        api.script.add(say("", call("whoami"), call("whoami")))
        output = (await post(api, "responses", max_tool_calls=5)).json()["output"]
    assert sorted(each["status"] for each in output[:2]) == ["completed", "failed"]


class Book(BaseModel):
    """A book."""

    title: str
    year: int | None = None


class Year(BaseModel):
    year: int | None = None


async def test_the_agents_own_output_type_may_be_asked_for(tmp_path):
    answer, book = '{"title": "Emma"}', Book(title="Emma")
    async with serving(tmp_path, output_type=Book) as api, openai_client(api) as client:
        api.script.add(say("Let me look.", call("whoami")), "Emma", f"```json{answer}```", answer)
        chat = client.chat.completions
        async with chat.stream(model="shop", messages=HI, response_format=Book) as stream:
            assert (await stream.get_final_completion()).choices[0].message.parsed == book
        response = await client.responses.parse(model="shop", input="Hi", text_format=Book)
        assert response.output_parsed == book
        with pytest.raises(openai.BadRequestError, match="output_type"):
            await chat.parse(model="shop", messages=HI, response_format=Year)


async def test_a_response_that_is_asked_for_json_has_no_other_text(tmp_path):
    book, request = Book(title="Emma"), {"model": "shop", "input": "Hi", "text_format": Book}
    async with serving(tmp_path, output_type=Book) as api, openai_client(api) as client:
        before = say("Let me look.", call("whoami")), server_tool_timeout("Wrong"), "Emma"
        api.script.add(*[*before, '```json{"title": "Emma"}```'] * 2)
        assert (await client.responses.parse(**request)).output_parsed == book
        async with client.responses.stream(**request) as stream:
            response = await stream.get_final_response()
        assert response.output_parsed == book
        assert [each.type for each in response.output] == ["mcp_call", "message"]
        assert (await client.responses.retrieve(response.id)).output_text == response.output_text

        api.script.add(response.output_text)
        await client.responses.create(model="shop", input=[{"id": response.output[1].id}, *HI])
        assert "Emma" in told(api)[-1][1]


async def test_a_refusal_is_not_passed_off_as_json(tmp_path):
    agent = {"output_type": Book, "before_turn": lambda *_: "Not that."}
    async with (
        serving(tmp_path, **agent) as api,
        openai_client(api) as client,
        client.responses.stream(model="shop", input="Hi", text_format=Book) as stream,
    ):
        response = await stream.get_final_response()
    assert (response.output_parsed, response.output[0].content[0].refusal) == (None, "Not that.")
