import asyncio
import itertools
import threading
from contextlib import aclosing

import pytest

from rayagent import Agent, ConfigError, Image, InvalidInput, Runtime, Scaling, tool
from rayagent.batches import BATCH_SCALING
from rayagent.batches.rows import RowChecker
from rayagent.errors import OutcomeUnknown
from rayagent.testing import http_error, say
from tests.batches.support import asked
from tests.support.waiting import until


@tool(approval=True)
def pay(to: str) -> str:
    """Pay someone."""
    return "Paid."


@tool
def wire() -> None:
    """Send money over a bad line."""
    raise OutcomeUnknown("The line went dead.")


@pytest.fixture
def agent(model):
    return Agent("desk", model=model.model(), tools=[pay, wire], on_unknown="stop")


@pytest.fixture
async def runtime(agent, tmp_path):
    async with Runtime(agent, store=tmp_path, scaling=BATCH_SCALING, local=True) as running:
        yield running


async def run(runtime, rows, **options):
    return {result.id: result async for result in runtime.map("desk", rows, **options)}


async def test_every_kind_of_ending_is_a_row(runtime, model):
    talk = {"id": 7, "turns": ["a", "b"], "metadata": {"k": 1}, "context": {"page": "Home"}}
    found = await run(runtime, ["hi", talk, {"turns": ["c", "fail", "unsent"]}, "pay"])

    statuses = {id: result.status for id, result in found.items()}
    assert statuses == {"1": "completed", "7": "completed", "3": "failed", "4": "waiting"}
    assert found["1"].output == "Re: hi" and found["1"].usage.total_tokens > 0
    assert found["7"].metadata == {"k": 1} and len(found["7"].outputs) == 2
    assert 'page="Home"' in found["7"].output and found["7"].output.endswith("b")
    assert found["3"].error and found["3"].outputs == ["Re: c", ""]
    assert found["4"].pending[0].tool == "pay"
    assert "unsent" not in asked(model)


async def test_a_name_finds_rows_wherever_they_moved_and_runs_only_the_new(runtime, model):
    picture = {"input": ["look", Image(b"\x89PNG one")]}
    await run(runtime, ["a", "a", picture], name="n")
    assert len(model.requests) == 3

    other_picture = {"input": ["look", Image(b"\x89PNG two")]}
    again = await run(runtime, ["new", picture, "a", "a", other_picture], name="n")
    assert [result.status for result in again.values()] == ["completed"] * 5
    assert len(model.requests) == 5

    await run(runtime, ["a"])
    assert len(model.requests) == 6


async def test_endless_rows_are_read_no_further_than_the_concurrency(runtime, model):
    release, numbers = threading.Event(), itertools.count()
    model.add(say("slow", hold=release), say("slow", hold=release))

    async with aclosing(runtime.map("desk", map(str, numbers), concurrency=3)) as results:
        taken = [await anext(results) for _ in range(5)]
    assert all(result.output.startswith("Re: ") for result in taken)
    assert next(numbers) == len(model.requests) == 5 + 2
    release.set()


async def test_a_slow_source_holds_no_result_back(runtime):
    answered = asyncio.Event()

    async def rows():
        yield "first"
        await answered.wait()
        yield "second"

    outputs = []
    async for result in runtime.map("desk", rows()):
        outputs.append(result.output)
        answered.set()
    assert outputs == ["Re: first", "Re: second"]


async def test_a_bad_row_of_an_iterator_is_raised_after_the_rows_before_it(runtime):
    results = runtime.map("desk", iter(["good", {}, "unread"]))
    assert (await anext(results)).output == "Re: good"
    with pytest.raises(InvalidInput, match="Row 2: "):
        await anext(results)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["good", {"prompt": "x"}], {}, "Row 2: The field 'prompt' is unknown"),
        (["good", {"input": "x", "turns": ["y"]}], {}, "not both"),
        (["good", {"turns": "xy"}], {}, "turns is a list"),
        (["good", {"turns": ["x", " "]}], {}, "empty"),
        (["good", {"id": 1, "input": "x"}], {}, "has the id '1' too"),
        (["good", {"id": True, "input": "x"}], {}, "row id"),
        (["good", {"input": "x", "metadata": []}], {}, "Metadata is a dict"),
        (["good", 5], {}, "A row is a string"),
        ("rows.jsonl", {}, "not a str"),
        (["good"], {"concurrency": 0}, "concurrency"),
        (["good"], {"attempts": 11}, "attempts"),
        (["good"], {"name": "a b"}, "name"),
    ],
)
async def test_mistakes_are_refused_before_any_work(runtime, model, rows, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        await run(runtime, rows, **options)
    assert not model.requests


async def test_more_attempts_send_only_the_failed_turn_again(runtime, model):
    model.add("One.", http_error(404))
    rows = [{"turns": ["a", "b"]}]
    assert (await run(runtime, rows, name="n"))["1"].status == "failed"

    result = (await run(runtime, rows, name="n", attempts=3))["1"]
    assert (result.status, result.attempts, result.outputs[0]) == ("completed", 2, "One.")
    assert len(model.requests) == 3


async def test_a_row_with_an_unknown_write_is_not_retried(runtime, model):
    result = (await run(runtime, ["wire"], attempts=3))["1"]
    assert (result.status, result.attempts) == ("failed", 1)
    assert [effect.tool for effect in result.unknown_effects] == ["wire"]
    assert len(model.requests) == 1


async def test_a_damaged_session_fails_its_row_alone(agent, tmp_path):
    async with Runtime(agent, store=tmp_path, local=True) as runtime:
        session = (await run(runtime, ["a"], name="n"))["1"].session
    min((tmp_path / "sessions/desk" / session).rglob("*.json")).write_text("damaged")

    async with Runtime(agent, store=tmp_path, local=True) as runtime:
        found = await run(runtime, ["a", "b"], name="n")
    assert (found["1"].error.code, found["2"].status) == ("journal_damaged", "completed")


@pytest.mark.parametrize("closes", [False, True])
async def test_a_refused_row_waits_until_its_runtime_closes(
    runtime, agent, model, tmp_path, caplog, closes
):
    release = threading.Event()
    model.add(say("Mine.", hold=release))
    first = asyncio.create_task(run(runtime, ["a"], name="n"))
    await until(lambda: model.requests and any(tmp_path.glob("leases/*")))
    await until(lambda: any(tmp_path.glob("sessions/**/*.json")))

    async with Runtime(agent, store=tmp_path, scaling=Scaling(max_wait=0), local=True) as other:
        second = asyncio.create_task(run(other, ["a"], name="n"))
        await until(lambda: "The batch waits" in caplog.text)
        if closes:
            await other.close()
            with pytest.raises(ConfigError, match="not running"):
                await second
        release.set()
        assert (await first)["1"].output == "Mine."
        assert closes or await second == await first
    assert len(model.requests) == 1


def test_a_row_keeps_the_session_that_the_first_release_gave_it():
    row = RowChecker().check({"input": "Hi", "context": {"rule": "refunds  < $50", "none": None}})
    assert (row.key, row.context) == ("ad1e48659e5e1ffb96d4", {"rule": "refunds  < $50"})
