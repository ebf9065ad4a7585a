"""Samples, scores, and steering a batch while it runs."""

import asyncio
import re
import threading
from collections import deque
from functools import partial

import pytest

from rayagent import Agent, Blocking, Conflict, InvalidInput, Runtime, shell_tool
from rayagent.batches import RowResult, Summary
from rayagent.batches.scoring import name_of
from rayagent.testing import ScriptedModel, call, say
from tests.batches.support import asked
from tests.support.waiting import until


@pytest.fixture
def agent(model):
    return Agent(
        "desk", model=model.model(temperature=1), instructions="Own.", tools=[shell_tool()]
    )


@pytest.fixture
async def runtime(agent, tmp_path):
    async with Runtime(agent, store=tmp_path / "store", local=True) as running:
        yield running


async def collect(results):
    return [each async for each in results]


async def test_samples_have_distinct_seeds_that_another_run_repeats(runtime, model):
    groups = await collect(runtime.map("desk", ["a", "b"], samples=3, concurrency=2).groups())
    assert [[(e.id, e.sample) for e in group] for group in groups] == [
        [(id, sample) for sample in range(3)] for id in "12"
    ]
    seeds = {(each.id, each.sample): each.seed for group in groups for each in group}
    assert sorted(each.json["seed"] for each in model.requests) == sorted(set(seeds.values()))
    again = await collect(runtime.map("desk", ["a", "b"], samples=3))
    assert {(each.id, each.sample): each.seed for each in again} == seeds
    other = await collect(runtime.map("desk", ["a", "b"], samples=3, seed=5))
    assert {each.seed for each in other}.isdisjoint(seeds.values())


async def test_more_samples_run_only_the_new_ones(runtime, model):
    for samples in (1, 3):
        results = await collect(runtime.map("desk", ["a"], name="n", samples=samples))
    assert {each.seed for each in results} == {each.json.get("seed") for each in model.requests}
    assert len(model.requests) == await runtime.count(batch="n") == 3


async def test_a_row_brings_its_files_messages_model_and_sampling(runtime, model, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/log").write_text("1")
    earlier = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    messages = [
        {"role": "system", "content": "Row's."},
        *earlier,
        {"role": "user", "content": "Go."},
    ]
    for files in ({"log": "1"}, tmp_path / "repo"):
        row = {"messages": messages, "files": files, "model": "other", "sampling": {"top_p": 0.5}}
        model.add(call("shell", command="printf 2 >> log"))
        for _ in range(2):
            [result] = await collect(runtime.map("desk", [row], name="n"))
            assert await runtime.session("desk", result.session).file("log") == b"12"
    sent = model.requests[0].json
    assert (sent["model"], sent["top_p"], len(model.requests)) == ("other", 0.5, 4)
    assert sent["messages"] == [{"role": "system", "content": "Own.\n\nRow's."}, *messages[1:]]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"input": "a", "files": "/etc"}, "paths with their contents"),
        ({"input": "a", "sampling": {"base_url": "http://x"}}, "sampling is an object"),
        ({"input": "a", "sampling": {"top_p": 2}}, "top_p must be a number"),
        ({"messages": [{"role": "assistant", "content": "x"}]}, "must end with the user's"),
    ],
)
async def test_a_bad_row_is_explained(runtime, row, said):
    with pytest.raises(InvalidInput, match=f"Row 1: .*{said}"):
        await anext(runtime.map("desk", [row]))


async def test_a_score_is_stored_once_and_a_new_function_samples_nothing(runtime, model):
    seen = deque()  # A list would be part of the name of the function that uses it.

    async def grade(result):
        seen.append((result.inputs, result.metadata, result.messages[-1].content))
        return len(await result.files.aread("f"))

    rows = [{"question": "a", "answer": 7, "f": {"f": "abc"}}]
    run = partial(runtime.map, "desk", rows, name="n", columns={"input": "question", "files": "f"})
    assert [(await anext(run(score=grade))).score for _ in range(2)] == [3, 3]
    assert list(seen) == [(["a"], {"answer": 7}, "Re: a")]
    result = await anext(run(score=lambda result: result.files.read("f") == b"x"))
    assert (result.score, result.score_error, len(model.requests)) == (0, None, 1)
    assert (await runtime.session("desk", result.session).status()).row.score == 0


async def test_no_failure_is_a_score_of_zero(runtime, model):
    outcomes = {"raise": lambda: 1 / 0, "text": lambda: "1", "nan": lambda: float("nan")}
    outcomes["slow"] = lambda: threading.Event().wait(5)

    def grade(result):
        return outcomes.get(result.inputs[0], float)()

    rows = [{"id": each, "input": each} for each in (*outcomes, "fail", "zero")]
    run = partial(runtime.map, "desk", rows, name="n", score=grade, score_timeout=1)
    batch = run()
    results = {each.id: each for each in await collect(batch)}
    assert {id: (e.score, e.score_error and e.score_error.code) for id, e in results.items()} == {
        **dict.fromkeys(("raise", "text", "nan"), (None, "score_failed")),
        "slow": (None, "score_timeout"),
        "fail": (None, None),
        "zero": (0, None),
    }
    assert (batch.summary.scored, batch.summary.failures["score_failed"]) == (1, 3)
    outcomes.clear()
    assert sum(each.score == 0 for each in await collect(run())) == 5
    assert len(model.requests) == 6
    assert len(await collect(export := runtime.export("n"))) == 5
    assert export.left_out == {"failed": 1}


def test_a_scorers_name_follows_its_code_and_its_settings():
    def above(least):
        return lambda result: result.score > least

    def scaled(result, by=1):
        return by

    names = [above(1), above(2), scaled, partial(scaled, by=2), lambda r: 1, lambda r: 2]
    names += [
        above(each) for each in (["no"], ["ok"], {"a": {1}}, re.compile("a"), re.compile("b"))
    ]
    assert len(set(map(name_of, names))) == 11
    source = "def grade(result, *, by={}): return [LEAST for _ in result]\nLEAST = {}"
    modules = [{}, {}, {}]
    for module, values in zip(modules, [(1, 1), (1, 2), (2, 1)], strict=True):
        exec(source.format(*values), module)
    assert len({name_of(each["grade"]) for each in modules}) == 3
    assert name_of(above(1)) == name_of(above(1)) and name_of(scaled).startswith("scaled-")


def test_a_scorer_may_use_a_variable_that_is_assigned_later():
    def grade(result):
        return len(later)

    later = name_of(grade)
    assert later.startswith("grade-")


def test_the_summary_counts_by_row():
    summary = Summary(samples=4)
    for id, scores in {"a": [1, 0, 0, 0], "b": [1, 1, 1, None], "c": [0, 0, 0, 0.5]}.items():
        for sample, score in enumerate(scores):
            labels = dict.fromkeys(("batch", "agent", "session", "id"), id)
            summary.add(RowResult(**labels, status="completed", sample=sample, score=score))
    assert summary.mean == pytest.approx((0.25 + 1 + 0.125) / 3)
    assert summary.standard_error == pytest.approx(0.27322, abs=1e-5)
    assert summary.pass_at(2) == pytest.approx((0.5 + 1 + 0) / 3)
    assert (summary.pass_at(4), summary.pass_at(5)) == (0.5, None)


async def test_a_pause_waits_for_the_step_and_the_next_goes_to_the_new_weights(runtime, model):
    model.add(say(call("shell", command="true"), hold=(hold := threading.Event())))
    batch = runtime.map("desk", ["a", "b"], concurrency=1)
    reading = asyncio.create_task(collect(batch))
    await until(lambda: model.requests)
    pausing = asyncio.create_task(batch.pause())
    await until(lambda: b"BatchAdjusted" in stored(runtime))
    session = runtime.session("desk", (await anext(runtime.sessions())).id)
    assert not pausing.done()
    hold.set()
    await pausing
    assert (await session.status()).turn.paused
    assert [each.role for each in await session.messages()] == ["user", "assistant", "tool"]

    with ScriptedModel(respond=lambda _: "New.") as updated:
        await batch.resume(updated.model(version="2", api_key="the-new-key"))
        assert [each.output for each in await reading] == ["New.", "New."]
        assert updated.requests[0].headers["authorization"] == "Bearer the-new-key"
    assert [each.version for each in (await session.trajectory()).steps] == [None, "2"]
    assert len(model.requests) == 1 and b"the-new-key" not in stored(runtime)


def stored(runtime):
    return b"".join(each.read_bytes() for each in runtime._store.path.rglob("journal/*/[0-9]*"))


async def test_paused_stragglers_go_on_in_a_later_round_at_another_address(agent, model, tmp_path):
    model.add("Quick.", say(call("shell", command="true"), hold=(hold := threading.Event())))
    async with Runtime(agent, store=tmp_path, local=True) as runtime:
        batch = runtime.map(agent, ["a", "b"], name="n", concurrency=1, samples=1, seed=1)
        await batch.resume(model.model(version="1"))
        assert (await anext(batch)).output == "Quick."
        reading = asyncio.create_task(anext(batch))
        await until(lambda: len(model.requests) == 2)
        pausing = asyncio.create_task(batch.pause())
        await until(lambda: b'"paused":true' in stored(runtime))
        hold.set()
        await pausing
        reading.cancel()
    with ScriptedModel("Carried.") as later:
        agent = Agent("desk", model=later.model(version="2"), tools=agent.tools)
        async with Runtime(agent, store=tmp_path, local=True) as runtime:
            results = await collect(runtime.map(agent, ["a", "b"], name="n", seed=1))
    assert sorted(each.output for each in results) == ["Carried.", "Quick."]
    assert later.requests[0].json["seed"] == model.requests[1].json["seed"]
    assert len(model.requests) == 2


async def test_cancelled_stragglers_are_results_and_no_further_row_starts(runtime, model):
    model.add(*[say("Slow", hold=threading.Event())] * 2)
    batch = runtime.map("desk", ["a", "b"], samples=3, concurrency=2)
    reading = asyncio.create_task(collect(batch.groups()))
    await until(lambda: len(model.requests) == 2)
    await batch.cancel()
    assert [[each.status for each in group] for group in await reading] == [["cancelled"] * 3]
    assert asked(model) == ["a", "a"]


def test_a_trainer_that_is_not_async_can_do_the_same(agent, model, tmp_path):
    with Blocking(Runtime(agent, store=tmp_path, local=True)) as runtime:
        batch = runtime.map(agent, ["a"], name="n", samples=2, score=lambda result: 1)
        batch.resume(model.model("tuned"))
        assert [[each.model for each in group] for group in batch.groups()] == [["tuned"] * 2]
        assert batch.summary.mean == 1
        assert [each["score"] for each in runtime.export("n")] == [1, 1]
        assert next(runtime.map(agent, ["a"], name="n")).output == "Re: a"


async def test_a_straggler_stays_on_the_newer_weights_in_a_later_round(runtime, model):
    rows, hold = [{"input": "a", "model": model.model().name}], threading.Event()
    with ScriptedModel(say(call("shell", command="true"), hold=hold), "Newer.") as updated:
        batch = runtime.map("desk", rows, name="n")
        await batch.resume(updated.model(version="2"))
        reading = asyncio.create_task(anext(batch))
        await until(lambda: updated.requests)
        pausing = asyncio.create_task(batch.pause())
        await until(lambda: b'"paused":true' in stored(runtime))
        hold.set()
        await pausing
        reading.cancel()
        [result] = await collect(runtime.map("desk", rows, name="n"))
    assert (result.output, model.requests) == ("Newer.", [])


async def test_an_export_leaves_out_replaced_and_half_run_rows(runtime, model):
    for text in ("typo", "fixed"):
        await collect(
            runtime.map("desk", [{"id": "x", "input": text}], name="n", score=lambda _: 1)
        )
    await collect(runtime.map("desk", ["unscored"], name="n", score=lambda _: 1 / 0))
    model.add(say("One.", hold=(hold := threading.Event())))
    reading = asyncio.create_task(collect(runtime.map("desk", [{"turns": ["1", "2"]}], name="n")))
    await until(lambda: len(model.requests) == 4)
    reading.cancel()
    await asyncio.wait([reading])
    hold.set()

    async def has_ended():
        return await runtime.count(status="idle") == 4

    await until(has_ended)
    records = await collect(export := runtime.export("n"))
    found = {each["messages"][1]["content"]: each["score_error"] for each in records}
    assert found == {"fixed": None, "unscored": "score_failed"}
    assert (export.left_out, export.scorers[None]) == ({"replaced": 1, "unfinished": 1}, 1)


async def test_two_agents_batches_of_one_name_are_not_mixed(model, tmp_path):
    agents = [Agent(name, model=model.model()) for name in "ab"]
    async with Runtime(*agents, store=tmp_path, local=True) as runtime:
        for agent in agents:
            await collect(runtime.map(agent, ["Hi"], name="n"))
        with pytest.raises(Conflict, match="agents a, b"):
            await collect(runtime.export("n"))
        assert len(await collect(runtime.export("n", agent="b"))) == 1
