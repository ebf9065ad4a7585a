import asyncio
import threading

import pytest

from rayagent import Conflict, Deferred, ToolContext, tool
from rayagent.testing import call, say
from tests.support.waiting import until


@pytest.fixture
def build(ledger):
    def make(**options):
        @tool(**options)
        async def build(ctx: ToolContext) -> str:
            ledger.append(ctx.metadata)
            await make.done.wait()
            return "Built."

        return build

    make.done = asyncio.Event()
    return make


@tool
def train() -> Deferred:
    return Deferred("job-1")


async def test_the_model_carries_on_and_gets_the_result_in_a_new_turn(start, build, ledger):
    steps = call("build"), call("build"), "Under way.", "It is built."
    rig = await start(*steps, tools=[build(background_after=0.01)])
    assert (await rig.ask(metadata={"user": 1})).output == "Under way."
    assert "identical call is in the background" in rig.last_words()
    assert [each.tool for each in (await rig.session.status()).background] == ["build"]
    build.done.set()
    await rig.until_event("turn.finished", 2)
    assert rig.last_words().endswith("\nBuilt.")
    assert [each.outcome for each in await rig.events("background.finished")] == ["ok"]
    assert ledger == [{"user": 1}]


async def test_a_call_moves_on_request_and_can_be_stopped(start, build, ledger):
    rig = await start(call("build"), "Under way.", tools=[build()])
    turn = await rig.session.send("Go.")
    await until(lambda: ledger)
    [started] = await rig.events("tool.started")
    with pytest.raises(Conflict, match="Cancel its turn"):
        await rig.session.cancel_call(started.call_id)
    await rig.session.move_to_background(started.call_id)
    assert (await rig.rest(turn)).output == "Under way."
    await rig.session.cancel_call(started.call_id)
    await rig.until_event("background.finished")
    status = await rig.session.status()
    assert [each.call_id for each in status.unknown_effects] == [started.call_id]
    assert (status.status, len(rig.requests)) == ("idle", 2)
    await rig.assert_usable()


async def test_a_write_lost_in_the_background_is_unknown_and_not_repeated(start, build, ledger):
    rig = await start(call("build"), "Under way.", "Unsure.", tools=[build(background_after=0)])
    await rig.ask()
    await until(lambda: ledger)
    await rig.crash()
    await rig.until_event("turn.finished", 2)
    assert "outcome of this call is unknown" in rig.last_words()
    assert len(ledger) == 1


async def test_an_outside_job_delivers_its_result_once_after_a_restart(start):
    rig = await start(call("train"), "Started.", "Trained.", tools=[train])
    await rig.ask()
    await rig.restart()
    status = await rig.session.status()
    [job] = status.background
    assert (status.status, job.handle) == ("idle", "job-1")
    for _ in range(2):
        await rig.session.respond(job.call_id, {"loss": 0.1})
    with pytest.raises(Conflict):
        await rig.session.respond(job.call_id, {"loss": 0.2})
    await rig.until_event("turn.finished", 2)
    assert rig.last_words().endswith('{"loss":0.1}')
    assert [each.source for each in await rig.events("turn.queued")] == ["user", "tool"]


async def test_a_write_is_not_repeated_while_its_result_waits_to_be_told(start, build, ledger):
    hold = threading.Event()
    steps = call("build"), say("Again.", call("build"), hold=hold), "It is built."
    rig = await start(*steps, tools=[build(background_after=0.01)])
    turn = await rig.session.send("Go.")
    await rig.until_shown("Again.")
    build.done.set()
    await rig.until_event("background.finished")
    hold.set()
    assert ((await rig.rest(turn)).output, len(ledger)) == ("It is built.", 1)
