import json
import math
import sys
import uuid
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from rayagent.core.digests import digest
from rayagent.tools.arguments import check_arguments, typed_arguments
from rayagent.tools.definition import tool
from rayagent.tools.identity import identify
from tests.tools.support import run


class Card(BaseModel):
    kind: Literal["card"]
    digits: str


class Cash(BaseModel):
    kind: Literal["cash"]
    notes: int


@tool
def pay(
    cents: int,
    rate: float = 1.0,
    urgent: bool = False,
    memo: str | None = None,
    day: date | None = None,
    method: Card | Cash | None = None,
    tags: set[int] = Field(default_factory=set),  # noqa: B008
    reference: uuid.UUID = Field(default_factory=uuid.uuid4),  # noqa: B008
    extra: Any = None,
): ...


@pytest.mark.parametrize(
    ("raw", "repaired"),
    [
        ('{"tags": [2, 1], "cents": 5}', ""),
        ('{"cents": 5.0, "tags": [1, 2], "rate": 1.0, "urgent": false, "memo": null}', ""),
        ('{"cents": "5", "tags": [1, "2"], "rate": "1"}', "`cents`, `tags[1]`, `rate`"),
        ('{"cents": 5, "tags": "[1, 2]", "urgent": "False"}', "`tags`, `urgent`"),
        (json.dumps('{"cents": 5, "tags": [1, 2]}'), "the whole arguments object"),
    ],
)
def test_every_spelling_of_a_call_has_one_identity(raw, repaired):
    checked = check_arguments(pay, raw)
    assert identify(pay, checked.arguments) == digest("pay", {"cents": 5, "tags": [1, 2]})
    assert checked.repairs.partition(":")[0] == (repaired and f"Repaired {repaired}")
    assert checked.problem == ""


def test_text_that_looks_like_json_stays_text():
    arguments = check_arguments(pay, '{"cents": 1, "memo": "null", "extra": "[1]"}').arguments
    assert (arguments["memo"], arguments["extra"]) == ("null", "[1]")


def test_repairs_reach_into_a_union():
    checked = check_arguments(pay, '{"cents": 1, "method": {"kind": "cash", "notes": "3"}}')
    assert checked.arguments["method"] == {"kind": "cash", "notes": 3}


@pytest.mark.parametrize("raw", ["", " ", "null", "{}", '"{}"'])
def test_no_arguments(raw):
    checked = check_arguments(tool(lambda: None, name="ping"), raw)
    assert (checked.arguments, checked.problem) == ({}, "")


PROBLEMS = {
    "`cents` is required": "{}",
    "`cents` must be of type integer, not 5.5": '{"cents": 5.5}',
    "`cents` must be of type integer, not true": '{"cents": true}',
    'not "007"': '{"cents": "007"}',
    "`cents` must be of type integer, not 1e+30": '{"cents": 1e30}',
    "`urgent` must be of type boolean, not 0": '{"cents": 1, "urgent": 0}',
    "`memo` must be of type string or null": '{"cents": 1, "memo": 7}',
    "`day`: Input should be a valid date": '{"cents": 1, "day": "soon"}',
    "`field_0` is unknown (expected: cents, rate,": '{"cents": 1, "field_0": 1}',
    "`method.note` is unknown": '{"cents": 1, "method": {"kind": "cash", "notes": 1, "note": 2}}',
    "`cents` is given twice": '{"cents": 1, "cents": 2}',
    "not valid JSON": '{"cents": 1',
    "one JSON object": "[1]",
    "`rate` must be a finite number": '{"cents": 1, "rate": NaN}',
    "`extra[0]` must be a finite number": '{"cents": 1, "extra": [1e999]}',
    "`rate` is too large a number": '{"cents": 1, "rate": %s}' % ("9" * 400),
    "Invalid arguments for pay": '{"cents": %s}' % ("9" * 9000),
    "surrogate": r'{"cents": 1, "memo": "\ud800"}',
    "half of a": r'{"\ud800": 1}',
    "levels deep": '{"cents": 1, "extra": ' + "[" * 100 + "]" * 100 + "}",
    "nested too deeply": "[" * 100_000,
    "and 993 more": json.dumps({f"{n}{'x' * 999}": 1 for n in range(1000)}),
}


@pytest.mark.parametrize("phrase", PROBLEMS)
def test_a_problem_says_briefly_what_to_correct(phrase):
    problem = check_arguments(pay, PROBLEMS[phrase]).problem
    assert phrase in problem
    assert len(problem.encode()) < 4000


@pytest.mark.parametrize("validator", [lambda n: {}[n], lambda n: sys.exit(n), lambda n: int("x")])
def test_a_validator_that_raises_gives_a_problem(validator):
    @tool
    def guarded(n: Annotated[int, AfterValidator(validator)]): ...

    assert "The tool did not run" in check_arguments(guarded, '{"n": 1}').problem


async def test_the_function_gets_what_was_sent_and_its_own_defaults():
    class Patch(BaseModel):
        title: str | None = None
        note: str | None = None

    @tool
    def update(
        doubled: Annotated[int, AfterValidator(lambda n: n * 2)],
        secret: SecretStr,
        patch: Patch,
        rate: float,
        limit: int = None,  # noqa: RUF013
        ceiling: float = math.inf,
    ):
        patched = patch.model_dump(exclude_unset=True)
        return repr([doubled, secret.get_secret_value(), patched, rate, limit, ceiling])

    raw = '{"doubled": 2, "secret": "s", "patch": {"note": null}, "rate": 5}'
    result = await run(update, **check_arguments(update, raw).arguments)
    assert result.text == "[4, 's', {'note': None}, 5.0, None, inf]"
    json.dumps(update.spec.schema.parameters, allow_nan=False)


Ranking = Annotated[list[str], Field(json_schema_extra={"uniqueItems": True})]


def taking(annotation, default=...):
    def function(value=default): ...

    function.__annotations__["value"] = annotation
    function.__defaults__ = None if default is ... else (default,)
    return tool(function)


def received(made, written):
    checked = check_arguments(made, f'{{"value": {written}}}')
    return checked.problem or typed_arguments(made, checked.exact)["value"]


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (Any, '{"z": [{"y": 1, "b": 1.0}], "a": "007"}', {"z": [{"y": 1, "b": 1.0}], "a": "007"}),
        (Ranking, '["gold", "bronze", "silver"]', ["gold", "bronze", "silver"]),
        (int | float, "1.0", 1.0),
        (float | str, "1.10", 1.1),
        (int | str, '"007"', "007"),
        (bool | str, '"true"', "true"),
        (int, "9" * 40, 10**40 - 1),
        (Decimal, "19.90", Decimal("19.90")),
        (Decimal, "9" * 40, Decimal("9" * 40)),
        (Decimal | None, "0.123456789012345678901", Decimal("0.123456789012345678901")),
        (dict[str, list[Decimal]], '{"a": [5.00]}', {"a": [Decimal("5.00")]}),
    ],
)
def test_the_function_gets_the_order_and_digits_that_were_written(annotation, written, expected):
    assert repr(received(taking(annotation), written)) == repr(expected)


def test_an_amount_stays_a_number_for_hooks_unless_a_float_would_round_it():
    checked = check_arguments(taking(list[Decimal]), '{"value": [19.90, 1.00000000000000000001]}')
    assert checked.arguments == {"value": [19.9, "1.00000000000000000001"]}


def test_a_default_keeps_its_order_and_gives_way_to_another_order():
    made = taking(dict[str, dict[str, int]], {"sort": {"z": 1, "a": 1}})
    assert list(made.spec.schema.parameters["properties"]["value"]["default"]["sort"]) == ["z", "a"]
    assert list(received(made, '{"sort": {"a": 1, "z": 1}}')["sort"]) == ["a", "z"]


@pytest.mark.parametrize(
    ("annotation", "one", "other", "are_the_same"),
    [
        (Any, '{"a": 1, "b": [2.0]}', '{"b": [2], "a": 1.0}', True),
        (list[frozenset[str]], '[["a", "b"]]', '[["b", "a"]]', True),
        (Ranking, '["a", "b"]', '["b", "a"]', True),
        (Decimal, "5.00", '"5"', True),
        (list[int], "[1, 2]", "[2, 1]", False),
        (Any, "1", "true", False),
        (str, '"5.0"', '"5"', False),
    ],
)
def test_which_calls_are_the_same(annotation, one, other, are_the_same):
    made = taking(annotation)
    checked = [check_arguments(made, f'{{"value": {each}}}') for each in (one, other)]
    assert [each.problem for each in checked] == ["", ""]
    assert (len({identify(made, each.arguments) for each in checked}) == 1) == are_the_same


class Filter(BaseModel):
    limit: int = 10
    since: date = date(2030, 1, 1)


@pytest.mark.parametrize(
    ("annotation", "default", "written", "expected"),
    [
        (int, 10, "null", 10),
        (int, 10, '" "', 10),
        (str, "any", "null", "any"),
        (Decimal, Decimal(1), '""', Decimal(1)),
        (Literal["new", "old"], "new", '""', "new"),
        (Literal["all", 1], "all", "null", "all"),
        (Annotated[str, Field(pattern="^[A-Z]{3}$")], "EUR", '""', "EUR"),
        (date | uuid.UUID | None, None, '""', None),
        (date | None, ..., '""', None),
        (int | None, ..., '""', None),
        (list[Filter], ..., '[{"limit": null, "since": ""}]', [Filter()]),
        # Here they are values.
        (str, "any", '""', ""),
        (str | None, "any", '" "', " "),
        (int | None, 10, "null", None),
        (Literal["", "old"], "old", '""', ""),
    ],
)
def test_null_or_blank_means_not_given_where_it_is_no_value(annotation, default, written, expected):
    assert received(taking(annotation, default), written) == expected


@pytest.mark.parametrize(
    ("annotation", "written"),
    [(int, "null"), (date, '""'), (list[int], "[null]"), (dict[str, int], '{"a": null}')],
)
def test_null_or_blank_is_refused_where_a_value_is_needed(annotation, written):
    assert "Invalid arguments for function: `value" in received(taking(annotation), written)
