import json
import pickle
import subprocess
import sys

import pytest

from rayagent.errors import ConfigError
from rayagent.models.model import Model
from rayagent.models.providers import PROVIDER_VARIABLES

KEYS = {"OPENAI_API_KEY": "o-key", "ANTHROPIC_API_KEY": "a-key\n", "OPENROUTER_API_KEY": "r-key"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("openai:gpt-x", ("gpt-x", "https://api.openai.com/v1", "chat", "o-key")),
        ("anthropic:claude", ("claude", "https://api.anthropic.com/v1", "messages", "a-key")),
        ("openrouter:a/b:free", ("a/b:free", "https://openrouter.ai/api/v1", "chat", "r-key")),
        ("ollama:qwen3:8b", ("qwen3:8b", "http://127.0.0.1:11434/v1", "chat", None)),
    ],
)
def test_a_provider_fills_in_the_rest_once(name, expected):
    model = Model(name).resolved(KEYS)
    assert (model.name, model.base_url, model.protocol, model.api_key) == expected
    assert model.resolved({"OPENAI_BASE_URL": "http://elsewhere/v1"}) == model


@pytest.mark.parametrize(
    ("name", "variable", "value", "url"),
    [
        ("openai:m", "OPENAI_BASE_URL", "http://gateway/openai/", "http://gateway/openai"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "http://gateway", "http://gateway/v1"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "http://gateway/v1", "http://gateway/v1"),
        ("ollama:m", "OLLAMA_HOST", "gpu-box", "http://gpu-box:11434/v1"),
        ("ollama:m", "OLLAMA_HOST", "gpu-box:80", "http://gpu-box:80/v1"),
    ],
)
def test_a_variable_moves_the_provider(name, variable, value, url):
    assert variable in PROVIDER_VARIABLES
    assert Model(name).resolved(KEYS | {variable: value}).base_url == url


def test_what_is_given_wins_over_the_provider():
    model = Model("openai:gpt-x", protocol="responses", api_key="mine").resolved(KEYS)
    assert (model.protocol, model.api_key) == ("responses", "mine")


def test_a_base_url_never_receives_a_providers_key():
    model = Model("openai:gpt-x", base_url="http://localhost/v1").resolved(KEYS)
    assert (model.name, model.api_key, model.protocol) == ("openai:gpt-x", None, "chat")


def test_a_missing_key_names_its_variable():
    with pytest.raises(ConfigError, match="Set ANTHROPIC_API_KEY") as raised:
        Model("anthropic:claude").resolved({"ANTHROPIC_API_KEY": " "})
    assert raised.value.code == "missing_key"


@pytest.mark.parametrize("name", ["gpt-x", "opnai:gpt-x", "openai:"])
def test_a_name_must_say_where_the_model_runs(name):
    with pytest.raises(ConfigError, match="base_url"):
        Model(name).resolved(KEYS)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("base_url", "localhost:8000/v1"),
        ("base_url", "http://host:port/v1"),
        ("base_url", "https://user:secret@host/v1"),
        ("base_url", "https://host/v1?key=secret"),
        ("api_key", "secret\nsecret"),
        ("protocol", "grpc"),
        ("max_output_tokens", 0),
        ("context_window", "8192"),
        ("max_concurrency", True),
        ("reasoning_effort", "huge"),
        ("server_tools", {"type": "web_search"}),
        ("server_tools", ["web_search"]),
        ("server_tool_timeouts", "timed out"),
        ("server_tool_timeouts", ["("]),
        ("extra_body", {"seed": object()}),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is(setting, value):
    with pytest.raises(ConfigError, match=setting) as raised:
        Model("m", **{setting: value})
    assert "secret" not in str(raised.value)


def test_the_key_travels_by_pickle_alone():
    settings = {
        "base_url": "http://host/v1",
        "server_tools": [{"type": "web_search"}],
        "server_tool_timeouts": ["slow"],
        "extra_body": {"seed": 1},
    }
    model = Model("m", api_key="secret", **settings)
    assert {model: 1}[pickle.loads(pickle.dumps(model))] == 1
    assert "secret" not in repr(model) + model.identity
    assert model.to_json() == {"name": "m", **settings}
    assert Model.from_json(json.loads(json.dumps(model.to_json()))) == Model("m", **settings)


def test_from_json_refuses_unknown_settings():
    with pytest.raises(ConfigError, match="warmth"):
        Model.from_json({"name": "m", "warmth": 0})


def test_identity_follows_name_endpoint_and_protocol_alone():
    def identity(name="m", base_url="http://a/v1", **settings):
        return Model(name, base_url=base_url, **settings).resolved({}).identity

    # It is stored in journals, so it must never change.
    assert identity() == identity(api_key="k", reasoning_effort="low") == "m@482307fe"
    others = {identity("n"), identity(base_url="http://b/v1"), identity(protocol="messages")}
    assert len(others - {identity()}) == 3


def test_importing_it_loads_no_heavy_library():
    check = "import sys, rayagent.models.model; print({'httpx', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
