"""Whole turns against stand-ins that enforce the hosted providers' rules and their SDKs' types."""

import json
import os
import re
import runpy
from pathlib import Path

import pytest

from rayagent import Agent, ConfigError, Image, Model, Runtime, tool
from rayagent.testing import ScriptedModel, call, http_error, truncated
from tests.models import sdk_types
from tests.models.hosted import BOUND, KEY, PROVIDERS, Anthropic, Bedrock, OpenAI, Vertex, hosted
from tests.models.support import ADD, ask, body
from tests.turns.support import PICTURE

__all__ = ["hosted"]

ROOT = Path(__file__).parents[2]


@tool(effect="read")
def locate(point: tuple[float, float], path: list[tuple[str, int]] | None = None, size: int = 1):
    """Say what is at a point."""
    return "x" * size


LOCATE = call("locate", point=[1, 2])


async def converse(store, agent, *inputs):
    async with Runtime(agent, store=store / "store", local=True) as runtime:
        session = runtime.session(agent, "one")
        states = [await (await session.send(each)).wait(timeout=60) for each in inputs]
    return [state.error.message if state.error else state.output for state in states]


def stored(folder):
    return b"".join(path.read_bytes() for path in (folder / "store").rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_tools_images_and_settings(hosted, kind, tmp_path):
    provider = hosted(kind, LOCATE, "A lamp.", "Yes.")
    model = Model(kind.prefix + kind.name, temperature=0.2, top_p=0.9, seed=7, stop=["END"])
    agent = Agent("desk", model=model, instructions="Help.", tools=[locate])
    assert await converse(tmp_path, agent, ["What is it?", PICTURE], "Sure?") == ["A lamp.", "Yes."]
    assert provider.refused == []
    assert KEY.encode() not in stored(tmp_path)


@pytest.mark.parametrize("kind", PROVIDERS)
@pytest.mark.parametrize(
    ("file", "step"),
    [
        ("assistant.py", call("list_files")),
        ("research.py", call("timer_list")),
        ("support.py", call("order", order_id=7)),
    ],
)
async def test_the_ready_agents(hosted, kind, file, step, tmp_path, monkeypatch):
    provider = hosted(kind, step, "Done.")
    monkeypatch.chdir(tmp_path)
    # On OpenAI they run as they come.
    monkeypatch.setenv("RAYAGENT_MODEL", "" if kind is OpenAI else kind.prefix + kind.name)
    agent = runpy.run_path(ROOT / "actors" / file)["agent"]
    assert await converse(tmp_path, agent, "Go.") == ["Done."]
    assert (provider.refused, len(provider.requests)) == ([], 2)


@pytest.mark.parametrize("effort", [None, "none", "high"])
async def test_every_current_openai_model_takes_tools(hosted, effort):
    provider = hosted(OpenAI)
    assert {"gpt-5.4", "gpt-5.5-pro", OpenAI.name} < sdk_types.OPENAI_CURRENT
    for name in sorted(sdk_types.OPENAI_CURRENT):
        provider.steps.append("Hello.")
        model = Model(f"openai:{name}", reasoning_effort=effort).resolved(os.environ)
        reply = await ask(model, tools=(ADD,))
        assert (name, reply.text, reply.failure) == (name, "Hello.", None)


@pytest.mark.parametrize(
    ("name", "settings", "has_tools", "protocol"),
    [
        ("openai:gpt-4.1", {}, True, "chat"),
        ("openai:gpt-5.2", {"reasoning_effort": "high"}, True, "chat"),
        ("openai:gpt-5.4", {}, True, "chat"),
        ("openai:gpt-5.4", {"reasoning_effort": "low"}, True, "responses"),
        ("openai:gpt-5.6-luna", {"reasoning_effort": "none"}, True, "chat"),
        ("openai:gpt-5.10", {}, True, "responses"),
        ("openai:ft:gpt-6-luna:acme::7", {}, True, "responses"),
        ("openai:gpt-7", {"protocol": "chat"}, True, "chat"),
        ("openai:gpt-7", {}, False, "chat"),
        ("openai:gpt-5.6", {}, False, "chat"),
        ("openai:gpt-5.5-pro", {}, False, "responses"),
        ("openai:gpt-7", {"extra_body": {"response_format": {}}}, False, "chat"),
        ("openai:gpt-oss-120b", {}, True, "chat"),
        ("openai:qwen3-pro", {}, True, "chat"),
        ("openrouter:openai/gpt-6-sol", {}, True, "chat"),
        ("gpt-6-sol", {"base_url": "https://acme.openai.azure.com/openai/v1"}, True, "responses"),
        ("gpt-35-turbo", {"base_url": "https://acme.openai.azure.com/openai/v1"}, True, "chat"),
        ("gpt-6-sol", {"base_url": "http://gateway/v1"}, True, "chat"),
    ],
)
def test_responses_is_chosen_only_where_chat_cannot_work(name, settings, has_tools, protocol):
    keys = {"OPENAI_API_KEY": "k", "OPENROUTER_API_KEY": "k"}
    assert Model(name, **settings).resolved(keys, has_tools=has_tools).protocol == protocol


async def test_a_bare_name_for_one_turn_gets_the_protocol_that_it_needs(hosted, tmp_path):
    provider = hosted(OpenAI, "One.", "Two.")
    agent = Agent("desk", model="openai:gpt-5.4", tools=[locate])
    async with Runtime(agent, store=tmp_path / "store", local=True) as runtime:
        for model in (None, "gpt-6-luna"):
            turn = await runtime.session(agent, "one").send("Hi.", model=model)
            assert (await turn.wait()).status == "completed"
    assert [request.protocol for request in provider.requests] == ["chat", "responses"]


@pytest.mark.parametrize("own_key", [False, True])
async def test_an_agent_without_tools_leaves_chat_only_while_it_has_a_file(
    hosted, tmp_path, own_key
):
    provider = hosted(OpenAI, "One.", call("workspace_read", path="a.txt"), "Two.", "Three.")
    agent = Agent("desk", model=OpenAI.prefix + OpenAI.name)
    model = Model(OpenAI.name, api_key=lambda: KEY) if own_key else None
    async with Runtime(agent, store=tmp_path / "store", local=True) as runtime:
        session = runtime.session(agent, "one")

        async def answer():
            return (await (await session.send("Hi.", model=model)).wait()).output

        assert await answer() == "One."
        await session.put_file("a.txt", "A lamp.")
        assert await answer() == "Two."
        await session.delete_file("a.txt")
        assert await answer() == "Three."
    assert [each.protocol for each in provider.requests] == ["chat", *["responses"] * 2, "chat"]
    assert b"encrypted_content" in json.dumps(provider.requests[2].json["input"]).encode()
    assert provider.refused == []


async def test_a_repair_lasts_for_an_agent_that_has_left_chat(tmp_path, monkeypatch):
    def respond(request):
        return http_error(400, "The image is invalid.") if b"lamp.png" in request.body else "Fine."

    with ScriptedModel(respond=respond) as script:
        monkeypatch.setenv("OPENAI_BASE_URL", script.url)
        model = Model(OpenAI.prefix + OpenAI.name, api_key=KEY)
        async with Runtime(Agent("desk", model=model), store=tmp_path, local=True) as runtime:
            session = runtime.session("desk", "one")
            await session.put_file("a.txt", "A lamp.")
            await (await session.send([Image(url="https://files.example/lamp.png")])).wait()
            before = len(script.requests)
            assert (await (await session.send("Hi.")).wait()).output == "Fine."
    assert [each.protocol for each in script.requests[before:]] == ["responses"]


def test_the_project_names_only_current_models():
    places = ["README.md", "docs", "actors", "deploy", "cluster.yaml", "rayagent"]
    pattern = r"\b(openai|anthropic|bedrock|vertex):(anthropic\.)?(gpt|o[0-9]|claude)[a-z0-9.-]*"
    files = [p for each in places for p in [ROOT / each, *(ROOT / each).rglob("*")] if p.is_file()]
    texts = [path.read_text() for path in files if path.suffix in (".md", ".py", ".yaml")]
    named = {found[0].rstrip(".") for text in texts for found in re.finditer(pattern, text)}
    names = {each.partition(":")[2].removeprefix("anthropic.") for each in named}
    assert names >= {OpenAI.name, Anthropic.name}
    assert names - sdk_types.OPENAI_CURRENT - sdk_types.CLAUDE_CURRENT == set()
    assert "gpt-5" in sdk_types.OPENAI_LISTED - sdk_types.OPENAI_CURRENT


@pytest.mark.parametrize(
    ("protocol", "change"),
    [
        ("chat", {"top_k": 5}),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "text"}]}]}),
        ("responses", {"input": [{"type": "message", "role": "robot", "content": "Hi"}]}),
    ],
)
def test_the_check_of_types_can_fail(protocol, change):
    sent = body(Model("m", base_url="http://host/v1", protocol=protocol))
    assert sdk_types.misfit(sent, sdk_types.BODIES[protocol]) is None
    assert sdk_types.misfit(sent | change, sdk_types.BODIES[protocol])


# Signed thinking


def claude(**definition):
    return Agent("desk", model=Anthropic.prefix + Anthropic.name, tools=[locate], **definition)


async def test_a_long_output_changes_no_tool_and_voids_no_thinking(hosted, tmp_path):
    provider = hosted(Anthropic, call("locate", point=[1, 2], size=50_000), "Long.", "Yes.")
    assert await converse(tmp_path, claude(), "Look.", "Sure?") == ["Long.", "Yes."]
    assert provider.refused == []
    assert len({json.dumps(request.json["tools"]) for request in provider.requests}) == 1
    assert b"Let me see." in provider.requests[-1].body


async def test_new_instructions_cost_one_retry_without_the_thinking(hosted, tmp_path):
    provider = hosted(Anthropic, LOCATE, "One.", LOCATE, "Two.", "Three.")
    assert await converse(tmp_path, claude(instructions="Old."), "Look.") == ["One."]
    redeployed = claude(instructions="New.")
    assert await converse(tmp_path, redeployed, "Again.", "Sure?") == ["Two.", "Three."]
    assert provider.refused == [f"messages.1: {BOUND}"]
    # What was signed under the new instructions still goes back.
    assert provider.requests[-1].body.count(b"Let me see.") == 1


async def test_the_notice_after_a_truncation_costs_one_retry(hosted, tmp_path):
    provider = hosted(Anthropic, truncated(call=LOCATE), LOCATE, "One.", "Two.")
    assert await converse(tmp_path, claude(), "Look.", "Sure?") == ["One.", "Two."]
    assert provider.refused == [f"messages.1: {BOUND}"]


# Clouds


async def test_bedrock_takes_an_api_key(hosted, monkeypatch):
    provider = hosted(Bedrock, "Hello.")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    assert (await ask(Model(Bedrock.prefix + Bedrock.name).resolved(os.environ))).text == "Hello."
    assert (provider.refused, provider.requests[0].headers["authorization"]) == (
        [],
        f"Bearer {KEY}",
    )


async def test_bedrock_takes_a_profile_and_signs_the_query(hosted, monkeypatch):
    provider = hosted(Bedrock, "Hello.")
    keys = [f"{name.lower()}={value}" for name, value in provider.environment().items()][2:]
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text("\n".join(["[ml]", *keys]))
    Path(os.environ["AWS_CONFIG_FILE"]).write_text("[profile ml]\nregion=eu-west-1")
    for variable in list(provider.environment())[1:]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("AWS_PROFILE", "ml")
    model = Model(Bedrock.prefix + Bedrock.name, query={"trace": "a b/c"}).resolved(os.environ)
    assert ((await ask(model)).text, provider.refused) == ("Hello.", [])


async def test_a_refused_signature_shows_no_aws_secret(hosted, monkeypatch):
    hosted(Bedrock)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    failure = (await ask(Model(Bedrock.prefix + Bedrock.name).resolved(os.environ))).failure
    assert failure.code == "forbidden"
    assert not re.search(f"AKIA|Signature=|{KEY}", failure.message)


async def test_bedrock_without_credentials_says_where_to_put_them(hosted, monkeypatch):
    provider = hosted(Bedrock)
    for variable in list(provider.environment())[2:]:
        monkeypatch.delenv(variable)
    failure = (await ask(Model(Bedrock.prefix + Bedrock.name).resolved(os.environ))).failure
    assert (failure.reason, failure.code, provider.requests) == ("fatal", "missing_key", [])
    assert "AWS_BEARER_TOKEN_BEDROCK" in failure.message


async def test_a_gateway_to_bedrock_is_sent_one_header_after_refusing_two(hosted):
    provider = hosted(Bedrock, "One.", "Two.")
    url = f"{provider.root}/anthropic/v1"
    model = Model(Bedrock.name, base_url=url, protocol="messages", api_key=KEY)
    assert [(await ask(model)).text for _ in range(2)] == ["One.", "Two."]
    assert len(provider.refused) == 1


async def test_vertex_keeps_its_token_until_it_is_refused(hosted):
    provider = hosted(Vertex, "One.", "Two.", "Three.")
    model = Model(Vertex.prefix + Vertex.name).resolved(os.environ)
    assert [(await ask(model)).text for _ in range(2)] == ["One.", "Two."]
    assert len(provider.tokens) == 2
    provider.tokens[1] = "expired"
    assert ((await ask(model)).text, len(provider.tokens)) == ("Three.", 3)


@pytest.mark.parametrize(
    ("name", "region", "sent", "protocol", "url"),
    [
        (
            "bedrock:anthropic.claude-x",
            "us-east-1",
            "anthropic.claude-x",
            "messages",
            "https://bedrock-mantle.us-east-1.api.aws/anthropic/v1",
        ),
        (
            "bedrock:openai.gpt-6-sol",
            "us-east-2",
            "openai.gpt-6-sol",
            "responses",
            "https://bedrock-mantle.us-east-2.api.aws/openai/v1",
        ),
        (
            "vertex:claude-x",
            "eu",
            "claude-x",
            "messages",
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu"
            "/publishers/anthropic/models",
        ),
        (
            "vertex:gemini-x",
            "us-east5",
            "google/gemini-x",
            "chat",
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
            "/endpoints/openapi",
        ),
    ],
)
def test_the_addresses_of_the_clouds(name, region, sent, protocol, url):
    environ = {"AWS_REGION": region, "CLOUD_ML_REGION": region, "GOOGLE_CLOUD_PROJECT": "p"}
    model = Model(name).resolved(environ)
    assert (model.name, model.protocol, model.base_url) == (sent, protocol, url)


@pytest.mark.parametrize("region", ["", "evil.example/"])
@pytest.mark.parametrize("name", ["bedrock:anthropic.claude-x", "vertex:claude-x"])
def test_a_cloud_needs_a_region(hosted, name, region):
    with pytest.raises(ConfigError, match=r"Set \w+_REGION"):
        Model(name).resolved({"AWS_REGION": region, "CLOUD_ML_REGION": region})
