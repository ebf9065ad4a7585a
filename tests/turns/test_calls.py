"""Running a step's calls: lanes, arguments, failures, breakers and final tools."""

import asyncio
import sys

import pytest

from rayagent import Limits, ToolContext, tool
from rayagent.testing import call, say
from tests.support.waiting import until
from tests.turns.support import forever


@pytest.fixture
def failing(ledger):
    @tool(effect="read")
    def fetch(n: int = 0):
        ledger.append(n)
        raise LookupError("no such page")

    return fetch


async def test_reads_overlap_in_groups_and_changes_run_alone_in_order(start):
    gates = [asyncio.Event() for _ in range(8)]

    async def work(n: int) -> int:
        await gates[n].wait()
        return n

    tools = [
        *(tool(work, name=effect, effect=effect) for effect in ("read", "idempotent", "write")),
        tool(work, name="lone_read", effect="read", parallel=False),
        tool(work, name="wide_write", parallel=True),
    ]
    names = ["read", "read", "read", "write", "idempotent", "lone_read", "wide_write", "wide_write"]
    step = say(*(call(name, n=n) for n, name in enumerate(names)))
    rig = await start(step, "Done.", tools=tools, limits=Limits(max_parallel_tools=2))
    turn = await rig.session.send("Go.")

    finished = 0
    for group in ([0, 1], [2], [3], [4], [5], [6, 7]):
        await rig.until_event("tool.started", group[-1] + 1)
        for n in reversed(group):
            assert len(await rig.events("tool.started")) == group[-1] + 1
            gates[n].set()
            await rig.until_event("tool.finished", finished := finished + 1)
    await turn.wait()
    assert [event.output for event in await rig.events("tool.finished")] == list("10234576")
    assert [content for role, content in rig.sent() if role == "tool"] == list("01234567")
    assert [result.content for result in await rig.results()] == list("01234567")


async def test_a_groups_failures_are_counted_before_the_next_starts(start, failing, ledger):
    step = say(*(call("fetch", n=n) for n in range(20)))
    rig = await start(step, "Nothing works.", tools=[failing])
    state = await rig.ask()
    assert (state.status, state.stop_reason) == ("completed", "max_tool_failures")
    assert (sorted(ledger), await rig.outcomes()) == (list(range(8)), ["error"] * 20)


async def test_each_call_has_its_own_id_and_key_and_is_stored_before_it_runs(start, ledger):
    def pay(ctx: ToolContext) -> str:
        stored = [each["call"] for each in rig.milestones("CallStarted")]
        ledger.append((ctx.call_id, ctx.idempotency_key, ctx.call_id in stored))
        return "paid"

    rig = await start(say(call("pay"), call("pay")), "Done.", tools=[pay])
    await rig.ask()
    ids, keys, stored = zip(*ledger, strict=True)
    assert list(ids) == [result.call_id for result in await rig.results()]
    assert (len(set(ids)), len(set(keys)), stored) == (2, 2, (True, True))


@pytest.mark.parametrize(
    ("effect", "runs", "outcome"),
    [("read", 2, "ok"), ("idempotent", 2, "ok"), ("write", 1, "unknown")],
)
async def test_what_an_interrupted_call_does_next(start, ledger, effect, runs, outcome):
    @tool(effect=effect)
    async def work(ctx: ToolContext) -> str:
        ledger.append(ctx.idempotency_key)
        return "worked" if len(ledger) > 1 else await forever()

    rig = await start(call("work"), "Done.", tools=[work])
    turn = await rig.session.send("Go.")
    await until(lambda: ledger)
    await rig.crash()
    await rig.rest(turn)
    assert (ledger, await rig.outcomes()) == (ledger[:1] * runs, [outcome])
    assert [event.attempt for event in await rig.events("tool.started")] == [1, 2][:runs]


async def test_a_stored_write_stays_one_when_the_tool_becomes_a_read(start, ledger):
    async def work():
        ledger.append("ran")
        await forever()

    rig = await start(call("work"), "Done.", tools=[work])
    turn = await rig.session.send("Go.")
    await until(lambda: ledger)
    await rig.crash(tools=[tool(work, effect="read")])
    await rig.rest(turn)
    assert (ledger, await rig.outcomes()) == (["ran"], ["unknown"])


async def test_slips_are_repaired_and_the_model_is_told(start, ledger):
    def total(n: int, more: list[int]) -> int:
        ledger.append((n, more))
        return n + sum(more)

    rig = await start(call("total", n="1", more="[2, 3]"), "Six.", tools=[total])
    await rig.ask()
    assert ledger == [(1, [2, 3])]
    assert rig.last_words().startswith("6\n[Repaired `n`, `more`")


async def test_an_invalid_call_is_corrected_and_the_third_gets_the_schema(start, failing, ledger):
    rig = await start(call("search"), *[call("fetch", n="many")] * 3, "Sorry.", tools=[failing])
    await rig.ask()
    unknown, *invalid = [result.content for result in await rig.results()]
    assert unknown.startswith("There is no tool 'search'. Call one of: fetch")
    assert all("`n` must be of type integer" in text for text in invalid)
    assert (['"properties"' in text for text in invalid], ledger) == ([False, False, True], [])


@pytest.mark.parametrize(
    "arguments",
    ['{"n": 1', "[1]", '{"n": NaN}', '{"n": 1e999}', '{"\\ud800": 1}', '{"n": ' + "[" * 5000],
    ids=lambda arguments: arguments[:12],
)
async def test_garbled_arguments_leave_a_journal_that_can_be_read(start, failing, arguments):
    garbled = type(call("fetch"))("fetch", arguments)
    rig = await start(garbled, "Sorry.", tools=[failing])
    await rig.ask()
    await rig.restart()
    assert "Invalid arguments" in (await rig.results())[0].content
    await rig.assert_usable()


async def test_failures_become_results_and_never_fail_the_turn(start):
    behaviours = [
        (lambda: 1 / 0, "error"),
        (lambda: sys.exit(3), "unknown"),
        (lambda: object(), "ok"),
        (lambda: {"ok": False}, "error"),
        (lambda: {"success": False}, "error"),
        (lambda: {"isError": True}, "error"),
        (lambda: {"error": None, "rows": 1}, "ok"),
        (lambda: {"error": "no such order"}, "error"),
        (lambda: "Failed to find it", "error"),
        (lambda: "No errors", "ok"),
    ]
    tools = [tool(function, name=f"t{n}") for n, (function, _) in enumerate(behaviours)]
    rig = await start(say(*(call(each.name) for each in tools)), "Done.", tools=tools)
    assert (await rig.ask()).stop_reason == "answer"
    assert await rig.outcomes() == [outcome for _, outcome in behaviours]
    assert (await rig.results())[0].content == "ZeroDivisionError: division by zero"


async def test_a_timeout_starts_with_the_tool_and_is_never_a_second_dispatch(start, ledger):
    @tool(effect="read", timeout=0.2, parallel=False)
    async def hang():
        ledger.append("hang")
        await forever()

    @tool(timeout=0.1)
    async def quick():
        ledger.append("quick")

    rig = await start(say(call("hang"), call("quick")), "Done.", tools=[hang, quick])
    await rig.ask()
    assert (ledger, await rig.outcomes()) == (["hang", "quick"], ["error", "ok"])
    assert "timeout of 0.2 s" in (await rig.results())[0].content


async def test_a_failing_call_is_blocked_until_something_changes(start, failing, ledger):
    look = tool(lambda: "seen", name="look", effect="read")
    fix = tool(lambda: "fixed", name="fix")
    names = ["fetch"] * 4 + ["look", "fetch", "fix", "fetch"]
    rig = await start(*map(call, names), "Done.", tools=[failing, look, fix])
    await rig.ask()
    blocked = [result.content.startswith("Blocked") for result in await rig.results()]
    assert ([n for n, is_blocked in enumerate(blocked) if is_blocked], len(ledger)) == ([3, 5], 4)


async def test_a_success_ends_a_run_of_failures(start, failing):
    look = tool(lambda: "seen", name="look", effect="read")
    steps = call("fetch", n=1), call("look"), call("fetch", n=2), "Done."
    rig = await start(*steps, tools=[failing, look], limits=Limits(max_tool_failures=2))
    assert (await rig.ask()).stop_reason == "answer"


@pytest.mark.parametrize("size", [10, 50_000])
async def test_a_model_that_repeats_itself_is_told_and_then_wrapped_up(start, size):
    look = tool(lambda: "x" * size, name="look", effect="read")
    rig = await start(*[call("look")] * 5, "Stuck.", tools=[look])
    assert (await rig.ask()).stop_reason == "max_repeats"
    warned = ["repeated the same step" in rig.last_words(n) for n in range(6)]
    assert warned == [False, False, False, True, False, True]


async def test_polling_with_changing_results_is_no_repetition(start):
    progress = iter(range(10))
    poll = tool(lambda: next(progress), name="poll", effect="read")
    rig = await start(*[call("poll")] * 6, "Done.", tools=[poll])
    assert (await rig.ask()).stop_reason == "answer"


async def test_a_final_tool_ends_the_turn_only_if_the_whole_step_is_final_and_succeeds(start):
    @tool(final=True, effect="read")
    def report(n: int) -> str:
        return f"Report {n}" if n else "Error: nothing to report"

    rig = await start(
        say(call("report", n=1), call("look")),
        say(call("report", n=2), call("report", n=0)),
        say("Here it is.", call("report", n="3")),
        tools=[report, tool(lambda: "seen", name="look")],
    )
    state = await rig.ask()
    assert (state.output, state.stop_reason, len(rig.requests)) == ("Report 3", "final_tool", 3)
    await rig.assert_usable()
