from __future__ import annotations

import enum
import importlib
import os
import pickle
import subprocess
import sys
import threading
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from ray import cloudpickle

from rayagent.errors import ConfigError
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool, tool
from tests.tools.support import CONTEXT, run

UNPICKLABLE = threading.Lock()


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@tool(approval=lambda ctx, arguments: UNPICKLABLE.locked(), timeout=5)
def ship(
    ctx: ToolContext,
    order_id: str,
    boxes: Annotated[int, Field(gt=0, description="How many.")],
    speed: Speed = Speed.SLOW,
    weight: float = Field(1.5, le=30),
) -> NotDefinedAnywhere:  # noqa: F821
    """Ship an order.

    It leaves today.

    Args:
        order_id: The order's id.
    """
    with UNPICKLABLE:
        return f"{boxes} {speed.value}"


def python(code, stdin=b"", **variables):
    command = [sys.executable, "-c", code]
    options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "check": True}
    return subprocess.run(command, input=stdin, **options).stdout


def test_the_schema_comes_from_the_signature_and_the_docstring():
    schema = ship.spec.schema
    assert (schema.name, schema.description) == ("ship", "Ship an order.\n\nIt leaves today.")
    assert schema.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["order_id", "boxes"],
        "properties": {
            "order_id": {"type": "string", "description": "The order's id."},
            "boxes": {"type": "integer", "exclusiveMinimum": 0, "description": "How many."},
            "speed": {"$ref": "#/$defs/Speed", "default": "slow"},
            "weight": {"type": "number", "maximum": 30, "default": 1.5},
        },
        "$defs": {"Speed": {"title": "Speed", "type": "string", "enum": ["slow", "fast"]}},
    }


def described(docstring):
    def wait(ctx: ToolContext, seconds: int, why: str = ""): ...

    wait.__doc__ = docstring
    schema = tool(wait).spec.schema
    notes = {
        name: each.get("description") for name, each in schema.parameters["properties"].items()
    }
    return schema.description, notes


@pytest.mark.parametrize(
    ("notes", "rest"),
    [
        (
            "Args:\n    ctx: Hidden.\n    seconds (int): How\n        long.\n"
            "    why: A reason.\n\n",
            "Never wait twice.\n\nRaises:\n    Busy: If it is.\n\nExamples:\n    >>> wait(3)",
        ),
        (
            "Parameters\n----------\nseconds : int\n    How\n    long.\nwhy\n    A reason.\n\n",
            "Notes\n-----\nNever wait twice.\n\nReturns\n-------\nstr\n    The time.",
        ),
        (
            ":param int seconds: How\n    long.\n:param why: A reason.\n",
            ":raises Busy: If it is.\n:returns: The time.",
        ),
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_all_of_a_docstring_is_shown_once(notes, rest):
    assert described(f"Wait.\n\n{notes}{rest}") == (
        f"Wait.\n\n{rest}",
        {"seconds": "How\nlong.", "why": "A reason."},
    )


def test_notes_that_the_schema_has_no_place_for_are_kept():
    docstring = "Wait.\n\nArgs:\n    seconds (1 to 60): How long.\n    unit: Never minutes."
    assert described(docstring) == (
        "Wait.\n\nArgs:\n    unit: Never minutes.",
        {"seconds": "(1 to 60) How long.", "why": None},
    )


def test_prose_in_annotations_and_on_a_callable_class_is_shown():
    class Search:
        """Search the catalog."""

        def __call__(self, words: Annotated[str, "In English.", Field(description="A query.")]):
            pass

    schema = tool(Search(), name="search").spec.schema
    assert schema.description == "Search the catalog."
    assert schema.parameters["properties"]["words"]["description"] == "A query.\nIn English."


@pytest.mark.parametrize("spelled", ["ToolContext", "ToolContext | None", "rayagent.ToolContext"])
async def test_the_context_need_not_be_imported_at_run_time(spelled):
    module = {}
    exec(f"def whoami(context: {spelled!r}): return context.agent", module)
    made = tool(module["whoami"])
    assert made.spec.schema.parameters["properties"] == {}
    assert (await run(made)).text == "support"


def test_a_tool_stays_callable():
    assert ship(CONTEXT, "7", boxes=2) == "2 slow"
    assert (ship.__name__, ship.timeout, ship.is_async) == ("ship", 5, False)


@pytest.mark.parametrize(
    ("options", "effect", "parallel"),
    [
        ({}, "write", False),
        ({"effect": "read"}, "read", True),
        ({"effect": "read", "parallel": False}, "read", False),
        ({"effect": "idempotent"}, "idempotent", False),
        ({"client": True}, "read", True),
    ],
)
def test_effect_and_lane(options, effect, parallel):
    spec = tool(name="nothing", **options)(lambda: None).spec
    assert (spec.effect, spec.parallel) == (effect, parallel)


async def test_any_parameter_name_will_do():
    @tool
    def odd(json: int, schema: int, model_config: int, _hidden: int, copy: int, field_0: int):
        return [json, schema, model_config, _hidden, copy, field_0]

    result = await run(odd, json=1, schema=2, model_config=3, _hidden=4, copy=5, field_0=6)
    assert result.text == "[1,2,3,4,5,6]"


async def test_types_defined_beside_a_nested_tool_are_found():
    class Address(BaseModel):
        city: str

    @tool
    def send(to: list[Address]):
        return to[0].city

    assert (await run(send, to=[{"city": "Oslo"}])).text == "Oslo"


async def test_methods_partials_and_callable_objects():
    class Desk:
        def __init__(self, owner):
            self.owner = owner

        def plain(self, word: str):
            return f"{self.owner} {word}"

        @tool(effect="read")
        def decorated(self, word: str):
            return f"{self.owner} {word}"

        async def __call__(self, word: str):
            return f"{self.owner} {word}"

    def greet(word: str, owner: str):
        return f"{owner} {word}"

    desk = Desk("Ada")
    candidates = [desk.plain, desk.decorated, tool(desk, name="desk"), partial(greet, owner="Ada")]
    tools = [Tool.of(candidate) for candidate in candidates]
    assert [made.name for made in tools] == ["plain", "decorated", "desk", "greet"]
    assert [made.effect for made in tools] == ["write", "read", "write", "write"]
    for made in tools:
        assert list(made.spec.schema.parameters["properties"]) == ["word"]
        assert (await run(made, word="hi")).text == "Ada hi"
    with pytest.raises(ConfigError, match="Take it from an instance"):
        Tool.of(Desk.decorated)


def test_all_mistakes_are_reported_together():
    def broken(ctx, thread: threading.Thread, missing: Absent, *rest):  # noqa: F821
        yield

    with pytest.raises(ConfigError) as refusal:
        tool(name="a b", effect="delete", timeout=0, retries=3, verify=lambda other: None)(broken)
    mistakes = str(refusal.value).split("\n  - ")[1:]
    expected = [
        "effect= must be 'read', 'idempotent' or 'write', not 'delete'",
        "timeout= must be seconds above zero",
        "no option retries=",
        "'ctx' has no type",
        "'thread' has the type threading.Thread, which has no JSON schema",
        "'missing' has the annotation 'Absent', which cannot be resolved",
        "'rest' takes any number",
        "Give it a name=",
        "It is a generator",
        "verify= takes 'other'",
    ]
    for phrase, mistake in zip(expected, mistakes, strict=True):
        assert phrase in mistake


def test_the_signature_follows_what_a_person_approves():
    def in_cents(amount: int):
        """Pay."""

    def reworded(amount: int):
        """Pay someone.

        Args:
            amount: In cents.
        """

    def in_euros(amount: float): ...

    assert tool(in_cents).spec.signature == tool(reworded, timeout=9).spec.signature
    others = [tool(in_euros), tool(in_cents, effect="read"), tool(in_cents, client=True)]
    assert len({made.spec.signature for made in [tool(in_cents), *others]}) == 4


def test_a_module_level_tool_is_pickled_by_reference():
    assert cloudpickle.loads(cloudpickle.dumps(ship)) is ship
    assert pickle.loads(pickle.dumps(CONTEXT)) == CONTEXT


def test_a_tool_travels_whole_when_its_module_does(tmp_path, monkeypatch):
    source = "from rayagent.tools.definition import tool\n@tool\ndef double(n: int): return 2 * n"
    (tmp_path / "unshipped.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("unshipped")
    cloudpickle.register_pickle_by_value(module)
    pickled = cloudpickle.dumps(module.double)
    cloudpickle.unregister_pickle_by_value(module)
    assert python("import pickle, sys; print(pickle.load(sys.stdin.buffer)(4))", pickled) == b"8\n"


SCRIPT = """
from __future__ import annotations
import sys
from dataclasses import dataclass
from datetime import date
from pydantic import BaseModel
from ray import cloudpickle
from rayagent.tools.arguments import check_arguments
from rayagent.tools.definition import tool

class Guest(BaseModel):
    name: str

@dataclass
class Stay:
    start: date

@tool
def book(guest: Guest, stays: list[Stay]):
    return f"{guest.name} {stays[0].start.year}"

@tool
def countdown(n: int, day: date | None = None):
    return n and countdown(n - 1)
"""


def test_a_tool_from_a_script_runs_in_another_process():
    pickled = python(SCRIPT + "sys.stdout.buffer.write(cloudpickle.dumps(book))")
    code = (
        "import asyncio, pickle, sys; from tests.tools.support import run;"
        "book = pickle.load(sys.stdin.buffer);"
        "print(asyncio.run(run(book, guest={'name': 'Ada'}, stays=[{'start': '2030-01-02'}])).text)"
    )
    assert python(code, pickled) == b"Ada 2030\n"


def test_the_pickle_depends_on_neither_the_process_nor_use():
    dump = "sys.stdout.buffer.write(cloudpickle.dumps(countdown))"
    use = """check_arguments(countdown, '{"n": 1}')\n"""
    fresh = python(SCRIPT + dump, PYTHONHASHSEED="1")
    assert python(SCRIPT + use + dump, PYTHONHASHSEED="2") == fresh
    assert pickle.loads(fresh)(3) == 0
