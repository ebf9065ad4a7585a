"""What `mcp_tools` makes of a list of tools. A pin stands in for servers with odd ones."""

import json
import pickle
import subprocess
import sys

import pytest
from ray import cloudpickle

from rayagent import ConfigError
from rayagent.mcp import mcp_tools
from rayagent.tools.arguments import check_arguments
from tests.mcp.support import TOKEN
from tests.support.waiting import free_port

INTEGER = {"type": "integer"}


@pytest.fixture
def define(tmp_path):
    def define(schemas, **choices):
        pin = tmp_path / "tools.json"
        pin.write_text(json.dumps({name: {"inputSchema": each} for name, each in schemas.items()}))
        return mcp_tools(**{"command": ["unused"], "pin": pin, **choices})

    return define


@pytest.mark.parametrize("shop", ["http"], indirect=True)
async def test_tools_are_writes_unless_declared_or_trusted(shop):
    def effects(**choices):
        tools = shop.tools(only=["stock.set", "order", "refund"], **choices)
        return {tool.name: tool.effect for tool in tools}

    assert effects() == {"order": "write", "refund": "write", "stock_set": "write"}
    assert [*effects(trust_hints=True).values()] == ["read", "write", "idempotent"]
    declared = effects(trust_hints=True, effect="write", options={"refund": {"effect": "read"}})
    assert [*declared.values()] == ["write", "read", "write"]


@pytest.mark.parametrize("shop", ["http"], indirect=True)
async def test_every_page_is_listed_and_equal_definitions_pickle_alike(shop):
    shop.tools()
    listed, pinned = shop.tools(pin=None), shop.tools()

    assert len(listed) == 7
    assert cloudpickle.dumps(listed) == cloudpickle.dumps(pinned)
    assert TOKEN not in repr([vars(tool) for tool in listed])


def test_a_session_actor_checks_arguments_without_importing_the_library(define):
    program = (
        "import pickle, sys; from rayagent.tools.arguments import check_arguments;"
        "print(check_arguments(pickle.load(sys.stdin.buffer), '{}').problem, 'mcp' in sys.modules)"
    )
    (tool,) = define({"a": {"required": ["n"]}})
    said = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(tool))
    assert b"'n' is a required property" in said and said.endswith(b"False\n")


def test_names_become_ones_that_providers_accept_and_stay_apart(define):
    remote = ["a.b", "a_b", "3d/print", "x" * 70, "x" * 71, "größe"]
    names = [tool.name for tool in define(dict.fromkeys(remote, INTEGER))]

    assert names[0].startswith("a_b_") and names[1:3] == ["a_b", "_3d_print"]
    assert len(set(names)) == 6 and max(map(len, names)) == 64
    assert [tool.name for tool in define({"a.b": {}}, prefix="shop_")] == ["shop_a_b"]


@pytest.mark.parametrize(
    ("schema", "given", "expected"),
    [
        ({"type": "object"}, {"any": "1"}, {"any": "1"}),
        ({"properties": {"n": {"type": ["integer", "null"]}}}, {"n": "1"}, {"n": 1}),
        ({"properties": {"n": INTEGER}}, {"n": None}, {}),
        (
            {"properties": {"n": {"type": ["integer", "null"]}}, "required": ["n"]},
            {"n": ""},
            {"n": None},
        ),
        ({"properties": {"n": True}}, {"n": [{}]}, {"n": [{}]}),
        ({"properties": {"n": False}}, {"n": 1}, "does not allow 1"),
        ({"properties": {"n": {"default": 1}}}, {}, {}),
        ({"properties": {"n": {"enum": ["a"]}}}, {"n": "b"}, "`n`: 'b' is not one of ['a']"),
        ({"properties": {"n": {"type": "array", "uniqueItems": True}}}, {"n": [2, 1]}, None),
        ({"properties": {"n": {"type": "object", "properties": {}}}}, {"n": {"m": 1}}, None),
        ({"properties": {"n": {}}, "additionalProperties": INTEGER}, {"m": 1}, None),
        ({"properties": {"n": {}}, "patternProperties": {"^m": INTEGER}}, {"m": []}, "`m`"),
        ({"properties": {"n": {"$ref": "#/nowhere"}}}, {"n": 1}, None),
        ({"properties": {"n": {"type": "whole"}}, "required": True}, {"n": 1}, None),
        (
            {"$ref": "#/definitions/A", "definitions": {"A": {"properties": {"n": INTEGER}}}},
            {"n": "1"},
            {"n": 1},
        ),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "properties": {"n": {"type": "array", "items": [INTEGER]}},
            },
            {"n": ["a"]},
            "`n[0]`",
        ),
        (
            {"oneOf": [{"properties": {"n": INTEGER}, "required": ["n"]}, {"required": ["m"]}]},
            {"n": 1, "m": 2},
            "is valid under each of",
        ),
    ],
)
def test_arguments_are_judged_by_the_servers_own_schema(define, schema, given, expected):
    (tool,) = define({"a": schema})
    checked = check_arguments(tool, json.dumps(given))

    if isinstance(expected, str):
        assert expected in checked.problem
    else:
        assert (checked.problem, checked.arguments) == ("", given if expected is None else expected)
    offered = tool.spec.schema.parameters
    assert offered["type"] == "object" and "properties" in offered
    assert offered.keys().isdisjoint({"oneOf", "$ref", "$schema"})


def test_alternatives_at_the_top_keep_their_meaning(define):
    def branch(kind, target, **about):
        properties = {"by": {"const": kind}, "target": target, "why": {"type": "string"}}
        return {"properties": properties, "required": ["by", "target"], **about}

    number, name = INTEGER | {"description": "Its number."}, {"type": "string"}
    schema = {
        "description": "What to find.",
        "oneOf": [{"$ref": "#/$defs/Id"}, branch("name", name, description="Slower.")],
        "$defs": {"Id": branch("id", number, title="Exact")},
    }
    (tool,) = define({"a": schema})

    assert tool.spec.schema.parameters["description"].splitlines() == [
        "What to find.",
        "The arguments must fit exactly one of these:",
        '- Exact: by = "id", target, why (optional)',
        '- by = "name", target, why (optional): Slower.',
    ]
    assert tool.spec.schema.parameters["properties"] == {
        "by": {"anyOf": [{"const": "id"}, {"const": "name"}]},
        "target": {"anyOf": [number, name]},
        "why": {"type": "string"},
    }
    for given in ({"by": "id", "target": 7}, {"by": "name", "target": "7"}):
        assert check_arguments(tool, json.dumps(given)).arguments == given


def test_parts_at_the_top_are_joined(define):
    base = {"properties": {"n": INTEGER | {"description": "How many."}}, "required": ["n"]}
    more = {"properties": {"n": {"minimum": 1}, "m": INTEGER}, "required": ["m"]}
    parts = {
        "base": base,
        "all": {"allOf": [{"$ref": "#/parts/base"}, more, {"$ref": "#/parts/all"}]},
    }
    (tool,) = define({"a": {"$ref": "#/parts/all", "parts": parts}})

    offered = tool.spec.schema.parameters
    assert offered["required"] == ["n", "m"]
    assert offered["properties"] == {"n": base["properties"]["n"] | {"minimum": 1}, "m": INTEGER}


@pytest.mark.parametrize(
    ("choices", "advice"),
    [
        ({"command": None}, "either command="),
        ({"command": "python server.py"}, "must be a list"),
        ({"headers": {"A": TOKEN}}, "headers= goes with url="),
        ({"env": {"KEY": None}}, "env['KEY'] must be a string"),
        ({"command": None, "url": f"localhost/?key={TOKEN}"}, "url= must look like"),
        ({"command": None, "url": "http://localhost", "headers": {"A": f"{TOKEN}\n"}}, "Strip it"),
        ({"connect_timeout": 0}, "above zero"),
        ({"only": "a"}, "must be a list"),
        ({"only": ["b"]}, "has no tool 'b'. It has: a."),
        ({"options": {"b": {"approval": True}}}, "has no tool 'b'"),
        ({"options": {"a": "read"}}, "options= must look like"),
        ({"options": {"a": {"effect": "safe"}}}, "effect= must be"),
        ({"trust_hints": "no"}, "True or False"),
        ({"verify": lambda other: None}, "verify= takes 'other'"),
        ({"setup": dict}, "no use"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_secret(define, choices, advice):
    with pytest.raises(ConfigError) as refusal:
        define({"a": {}}, **choices)
    assert advice in str(refusal.value) and TOKEN not in str(refusal.value)


def test_a_damaged_pin_is_named(define):
    with pytest.raises(ConfigError, match=r"tools\.json cannot be used"):
        define({"a": None})


def test_a_server_that_is_down_at_definition_points_to_the_pin():
    with pytest.raises(ConfigError, match=r"(?s)cannot be reached.*set pin=") as refusal:
        mcp_tools(url=f"http://user:{TOKEN}@127.0.0.1:{free_port()}/{TOKEN}")
    assert TOKEN not in str(refusal.value)


def test_a_missing_extra_says_what_to_install(define, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"pip install 'rayagent\[mcp\]'"):
        define({"a": {}})
