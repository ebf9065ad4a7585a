"""Sampling in each protocol's words, and the quirks of single servers."""

import logging

import pytest

from rayagent import Agent, ConfigError, Model, Runtime
from rayagent.core.messages import ToolCall
from rayagent.testing import say
from tests.models.support import PROTOCOLS, body, chunk, outcome, reply_to, sse, stored

ALL = {"temperature": 0, "top_p": 0.9, "top_k": 40, "seed": 0, "stop": ["END"]}
ALL |= {"frequency_penalty": 0.5, "presence_penalty": -1, "logit_bias": {"7": -100}}


def sampling(name="m", base_url="http://host/v1", **settings):
    plain = body(Model(name, base_url=base_url, **settings))
    sent = body(Model(name, base_url=base_url, **settings, **ALL))
    return {field: value for field, value in sent.items() if field not in plain}


def test_each_protocol_gets_the_settings_that_it_has():
    common = {"temperature": 0, "top_p": 0.9}
    assert sampling() == ALL
    assert sampling(protocol="responses") == common
    assert sampling(protocol="messages") == common | {"top_k": 40, "stop_sequences": ["END"]}
    assert sampling(base_url="https://api.mistral.ai/v1")["random_seed"] == 0
    assert sampling("claude-haiku-4-5", protocol="messages").keys() & common == {"temperature"}
    assert "top_k" not in sampling("gpt-4.1", "https://api.openai.com/v1")


@pytest.mark.parametrize(
    ("name", "protocol", "effort", "takes"),
    [
        ("gpt-4.1", "chat", None, True),
        ("gpt-5.4", "chat", None, True),
        ("gpt-5.4", "responses", "low", False),
        ("gpt-6-sol", "responses", None, False),
        ("gpt-6-sol", "responses", "none", True),
        ("o4-mini", "chat", None, False),
        ("gpt-oss-20b", "chat", "low", True),
        ("claude-opus-4-20250514", "messages", None, True),
        ("claude-sonnet-4-6", "messages", None, True),
        ("claude-sonnet-4-6", "messages", "low", False),
        ("claude-opus-4-7", "messages", None, False),
        ("anthropic.claude-fable-5", "messages", None, False),
    ],
)
def test_a_model_that_refuses_a_temperature_is_sent_none(name, protocol, effort, takes):
    assert ("temperature" in sampling(name, protocol=protocol, reasoning_effort=effort)) == takes


def test_a_setting_that_is_left_out_is_warned_of(tmp_path, caplog):
    model = Model("m", base_url="http://host/v1", protocol="responses", temperature=0, seed=7)
    with caplog.at_level(logging.WARNING):
        Runtime(Agent("desk", model=model), store=tmp_path, local=True)
    (warning,) = caplog.messages
    assert "seed" in warning and "temperature" not in warning


def test_extra_body_has_the_last_word():
    model = Model("m", base_url="http://host/v1", **ALL, extra_body={"seed": None, "top_p": 1})
    assert ("seed" in body(model), body(model)["top_p"]) == (False, 1)


def test_the_settings_are_stored_even_when_they_are_zero():
    assert Model("m", **ALL).to_json() == {"name": "m", **ALL}
    assert Model.from_json(Model("m", **ALL).to_json()) == Model("m", **ALL)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"extra_body": {"n": 2}}, "n must be 1"),
        ({"temperature": "0.2"}, "temperature must be a number"),
        ({"temperature": float("nan")}, "temperature must be a number"),
        ({"top_p": 90}, "from 0 to 1"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"stop": [1]}, "list of strings"),
        ({"tool_calls": "xml"}, "native, text"),
    ],
)
def test_senseless_settings_are_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        Model("m", **settings)


async def test_only_the_first_of_several_choices_is_read():
    second = {"choices": [{"index": 1, "delta": {"content": "No."}, "finish_reason": "length"}]}
    reply = await reply_to(sse(chunk(content="Y"), second, chunk("stop", content="es.")))
    assert (reply.text, reply.finish) == ("Yes.", "stop")


@pytest.mark.parametrize("protocol", PROTOCOLS[:2])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "function_call_filter: MALFORMED_FUNCTION_CALL"),
        ("Let me look.", "MALFORMED_FUNCTION_CALL"),
        ("", "something_new"),
    ],
)
async def test_an_odd_ending_is_retried(protocol, text, reason):
    reply = await reply_to(say(text, finish=reason), model={"protocol": protocol})
    assert (outcome(reply), reply.failure.void) == (("transient", "malformed_reply"), True)
    assert reason.lower() in reply.failure.message.lower()


@pytest.mark.parametrize(
    ("reason", "finish"), [("done", "stop"), ("content_filter: PROHIBITED_CONTENT", "refusal")]
)
async def test_other_words_for_an_ordinary_ending(reason, finish):
    reply = await reply_to(say("Hello.", finish=reason))
    assert (reply.text, reply.finish, reply.failure) == ("Hello.", finish, None)


@pytest.mark.parametrize(
    ("base_url", "sent"), [("http://vllm/v1", "Hm"), ("https://api.groq.com/openai/v1", None)]
)
async def test_reasoning_goes_back_under_the_name_that_it_came_with(base_url, sent):
    call = {"index": 0, "id": "c", "function": {"name": "add", "arguments": "{}"}}
    reply = await reply_to(sse(chunk(reasoning="Hm"), chunk("tool_calls", tool_calls=[call])))
    model = Model("m", base_url=base_url).resolved({})
    assert reply.calls == (ToolCall("add", "{}", provider_id="c"),)
    assert body(model, "Go.", *stored(reply, model, "3"))["messages"][1].get("reasoning") == sent


@pytest.mark.parametrize("host", ["openai", "cognitiveservices", "services.ai"])
def test_azure_takes_the_newer_name_of_the_output_limit(host):
    sent = body(Model("prod", base_url=f"https://acme.{host}.azure.com/openai/v1"))
    assert (sent["max_completion_tokens"], "max_tokens" in sent) == (1000, False)
