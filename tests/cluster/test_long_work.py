"""Each feature for long work on a pool of one actor, which is killed at the worst moment."""

import json
import os
import signal
import uuid

import pytest
from pydantic import BaseModel

from rayagent import Agent, Runtime, Scaling, code_tool, timer_tools, tool, workspace_tools
from tests.cluster.conftest import kill_actor, outcomes, stored_events
from tests.support.bank import ledger_of, pay, script, speak, teller, together, use
from tests.support.waiting import until


class Verdict(BaseModel):
    score: int


def die_once_after(ctx, call, output):
    """Runs in the actor, when a call has done its work and nothing of that is stored."""
    if ctx.metadata.get("die_after") == call.tool and not ledger_of(ctx).lines("died"):
        ledger_of(ctx).add("died", call.tool)
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture(scope="module")
async def runtime(shared_ray, model, tmp_path_factory):
    slow_pay = tool(pay.function, name="slow_pay", background_after=0)
    builtin = *workspace_tools(), *timer_tools(), code_tool()
    child = teller(model.model(), name="child")
    parent = teller(model.model(), child, slow_pay, *builtin, after_tool=die_once_after)
    judge = Agent("judge", model=model.model(), output_type=Verdict)
    store = tmp_path_factory.mktemp("store")
    one_actor = Scaling(sessions_per_actor=1, max_actors=1, spare_actors=0)
    async with Runtime(parent, judge, store=store, scaling=one_actor) as running:
        yield running


async def test_an_edit_that_was_computed_and_not_stored_happens_once(session, ledger):
    await session.put_file("count", "I")
    edit = script(use("workspace_edit", path="count", old="I", new="II"))
    turn = await session.send(edit, metadata=ledger.metadata | {"die_after": "workspace_edit"})
    assert (await turn.wait()).status == "completed"
    assert (await session.file("count"), await outcomes(session)) == (b"II", ["ok"])
    assert len(ledger.lines("died")) == 1


async def test_children_share_the_one_actor_and_each_pays_once(session, ledger, runtime):
    tasks = script(use("pay", key="a", gate="go")), script(use("refund", key="b"))
    text = script(together(*(use("child", task=each) for each in tasks)))
    turn = await session.send(text, metadata=ledger.metadata)
    await until(lambda: ledger.lines("pay"))
    first = (await stored_events(session, "tool.started"))[0].child
    assert (await session.status()).actor is None
    await kill_actor(runtime.session(first.agent, first.id))
    ledger.open("go")
    await session.approve((await turn.wait()).pending[0].call_id)
    assert (await turn.wait()).output == "receipt for a|refunded b"
    assert [line["key"] for line in ledger.lines("pay")] == ["a", "b"]


async def test_a_timer_that_falls_due_with_its_actor_dead_fires_once(session, ledger):
    await session.schedule(script(use("pay", key="a")), delay=1, metadata=ledger.metadata)
    await kill_actor(session)
    [ended] = await until(lambda: stored_events(session, "turn.finished"))
    assert (ended.output, len(ledger.lines("pay"))) == ("receipt for a", 1)
    assert (await session.timers(), len(await stored_events(session, "turn.queued"))) == ([], 1)


async def test_a_write_in_the_background_outlives_its_actor(session, ledger):
    text = script(use("slow_pay", key="a", gate="go"))
    await (await session.send(text, metadata=ledger.metadata)).wait()
    await until(lambda: ledger.lines("pay"))
    await kill_actor(session)
    ledger.open("go")
    [ended] = await until(lambda: stored_events(session, "background.finished"))
    _, result = await stored_events(session, "turn.queued")
    assert (ended.outcome, len(ledger.lines("pay"))) == ("ok", 1)
    assert result.input.endswith("receipt for a")


async def test_a_script_killed_during_its_second_write_repeats_neither(session, ledger):
    text = script(use("run_code", code="[pay('a'), pay('b', gate='go'), pay('c')]"))
    turn = await session.send(text, metadata=ledger.metadata)
    await until(lambda: ledger.lines("pay", "b"))
    await kill_actor(session)
    ledger.open("go")
    assert json.loads((await turn.wait()).output) == [f"receipt for {key}" for key in "abc"]
    assert [line["key"] for line in ledger.lines("pay")] == list("abc")


async def test_a_fork_killed_while_it_regenerates_has_one_answer(session, model, ledger):
    text = script(use("pay", key="a"), speak("Paid", hold=session.id))
    model.holds[session.id].set()
    await (await session.send(text, metadata=ledger.metadata)).wait()
    model.holds[session.id].clear()
    fork = await session.fork()
    turn = await fork.regenerate()
    await until(lambda: len(model.requests_for(text)) == 3)
    await kill_actor(fork)
    model.holds[session.id].set()
    assert (await turn.wait()).output == "Paid"
    said = [[each.content for each in await one.messages()] for one in (session, fork)]
    assert (said[0], len(ledger.lines("pay"))) == (said[1], 1)


async def test_a_kill_during_a_correction_does_not_refill_its_budget(runtime, model):
    session = runtime.session("judge", uuid.uuid4().hex)
    text = script(speak("No JSON", hold=session.id))
    model.add("No JSON either")
    turn = await session.send(text)
    await until(lambda: len(model.requests_for(text)) == 2)
    await kill_actor(session)
    model.holds[session.id].set()
    assert (await turn.wait()).error.code == "invalid_output"
    assert len(await stored_events(session, "model.replied")) == 3
