import enum
import itertools
import json
import random
import re
import sqlite3
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from rayagent.core.images import Image
from rayagent.core.results import ToolResult
from rayagent.tools.output import INLINE_BYTES, MAX_OUTPUT_BYTES, to_result
from rayagent.tools.trimming import compact, trim

PICTURE = Image(b"\x89PNG" + bytes(100_000))


class Colour(enum.Enum):
    RED = "red"


class Order(BaseModel):
    day: date


@dataclass
class Page:
    title: str
    shot: Image


class Attachment(BaseModel):
    name: str
    data: bytes


class Settings(dict):
    __getattr__ = dict.__getitem__


def database_row(columns="7 as id"):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute(f"select {columns}").fetchone()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('as it "is"\n', 'as it "is"\n'),
        ("half \ud83d", "half \ufffd"),
        (None, "null"),
        ({"é": (1, 2.5, True), "\udc80": {3}}, '{"é":[1,2.5,true],"\ufffd":[3]}'),
        ([Order(day=date(2030, 1, 2)), Colour.RED], '[{"day":"2030-01-02"},"red"]'),
        ({1: Decimal("1.10"), date(2030, 1, 2): Path("a")}, '{"1":"1.10","2030-01-02":"a"}'),
        ([2**70, float("nan"), b"text"], '[1180591620717411303424,"nan","text"]'),
        (database_row(), '{"id":7}'),
        (database_row("7 as id, 8 as id"), '[["id",7],["id",8]]'),
        ({1: "number", "1": "text"}, '[[1,"number"],["1","text"]]'),
        ([namedtuple("Point", "y x")(1, 2.0)], '[{"y":1,"x":2.0}]'),
        pytest.param(Settings(z=1, a=2), '{"z":1,"a":2}', id="keys as attributes"),
    ],
)
def test_values_become_text(value, text):
    assert to_result(value) == ToolResult(text, structured=not isinstance(value, str | bytes))


def test_images_are_taken_out_and_never_cut():
    assert to_result(PICTURE, trim=True) == ToolResult("[image 1]", images=(PICTURE,))
    result = to_result([Page("first", PICTURE), *range(50_000), {"last": PICTURE}], trim=True)
    assert result.images == (PICTURE, PICTURE)
    assert result.text.startswith('[{"title":"first","shot":"[image 1]"},0,')
    assert json.loads(result.trimmed)[-1] == {"last": "[image 2]"}


def cyclic():
    value = []
    value.append({"again": value})
    return value


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: b"\x9f\xe2", "[bytes left out: it cannot be written as JSON]"),
        (lambda: memoryview(b"\xff"), "[memoryview left out: it cannot be written as JSON]"),
        (object, "[object left out: it cannot be written as JSON]"),
        (lambda: 10**5000, "[int left out: it has too many digits]"),
        (
            itertools.count,
            "[count left out: it is an iterator, which may never end, and not a list]",
        ),
        (cyclic, [{"again": "[list left out: it contains itself]"}]),
        (lambda: KeyError("id"), "KeyError: 'id'"),
        (
            lambda: Attachment(name="logo", data=b"\xff"),
            {"name": "logo", "data": "[bytes left out: it cannot be written as JSON]"},
        ),
    ],
)
def test_one_odd_part_does_not_cost_the_rest(make, shown):
    result = to_result([{"name": "Acme", "odd": make()}, 2])
    assert (result.status, json.loads(result.text)) == ("ok", [{"name": "Acme", "odd": shown}, 2])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (object, "cannot be written as JSON"),
        (lambda: b"\xff", "cannot be written as JSON"),
        (itertools.count, "is an iterator"),
        (lambda: "é" * (MAX_OUTPUT_BYTES // 2 + 1), "over the limit of 32 MiB"),
        (lambda: [["x" * 10_000] * 10_000] * 10_000, "over the limit of 32 MiB"),
    ],
)
def test_unusable_output_says_that_the_tool_ran(make, reason):
    result = to_result(make())
    assert result.status == "discarded"
    assert re.match(f"The tool did run, but .*{reason}.*do not repeat it", result.text)


def test_only_oversized_output_is_trimmed_and_only_on_request():
    large = {"body": "x" * INLINE_BYTES}
    assert to_result(large).trimmed is None
    assert to_result("x" * INLINE_BYTES, trim=True).trimmed is None
    result = to_result(large, trim=True)
    assert json.loads(result.text) == large
    assert INLINE_BYTES - 50 < len(result.trimmed.encode()) <= INLINE_BYTES


def test_long_strings_give_way_before_list_items():
    trimmed = json.loads(trim({"ids": list(range(100)), "body": "x" * 5000}, 1000))
    assert trimmed["ids"] == list(range(100))
    kept, left_out = re.fullmatch(r"(x+)… \[(\d+) more characters]", trimmed["body"]).groups()
    assert len(kept) + int(left_out) == 5000


def test_the_oldest_items_go_first_and_are_counted():
    rows = [{"id": n, "tags": ["a", "b"]} for n in range(200_000)]
    trimmed = json.loads(trim({"rows": rows, "next": "cursor"}, 1000))
    note, *kept = trimmed["rows"]
    assert len(kept) > 20
    assert kept == rows[-len(kept) :]
    assert note == f"[{len(rows) - len(kept)} earlier items left out]"
    assert trimmed["next"] == "cursor"


def random_json(rng, depth):
    def text():
        return rng.choice('a"\\\n\0é😀') * rng.choice([0, 3, 3, 3, 30, 250, 3000])

    width = range(rng.choice([0, 1, 3, 12]))
    match rng.randrange(5 if depth else 2):
        case 0:
            return rng.choice([None, True, -1.5, 10**30])
        case 1:
            return text()
        case 2:
            return {f"{n}{text()}": random_json(rng, depth - 1) for n in width}
    return [random_json(rng, depth - 1) for _ in width]


@pytest.mark.parametrize("seed", range(20))
def test_trimming_always_gives_valid_json_within_the_limit(seed):
    rng = random.Random(seed)
    for _ in range(25):
        value, limit = random_json(rng, 4), rng.choice([100, 1000, INLINE_BYTES])
        trimmed = trim(value, limit)
        assert len(trimmed.encode()) <= limit
        assert (json.loads(trimmed) == value) == (len(compact(value).encode()) <= limit)
