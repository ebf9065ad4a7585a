"""Which calls run, wait or end, at moments that a whole run seldom meets."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from rayagent import Conflict, Unavailable
from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.api.schemas import Pending
from rayagent.core.results import ToolResult
from tests.rules.support import Session


def test_a_write_that_is_running_is_left_to_its_job_when_its_tool_is_removed():
    session = Session().send()
    pay = session.start(*session.reply("pay"))
    session.deploy(without=["pay"])
    assert (session.outcome(pay), session.running()) == (None, [pay])


@pytest.mark.parametrize(("child", "outcome"), [("clerk", "unknown"), ("scout", "error")])
def test_a_sub_agent_that_is_removed_is_given_up_once_it_has_had_its_task(child, outcome):
    session = Session().send()
    call = session.start(*session.reply(child))
    session.deploy(without=[child])
    assert (session.outcome(call), session.running()) == (None, [])
    session.deliver()
    assert session.outcome(call) == outcome


def test_a_sub_agent_that_has_answered_is_not_given_up():
    session = Session().send()
    call = session.start(*session.reply("clerk"))
    session.deliver()
    session.submit(
        commands.SubAgentReport(call, 1, ending=commands.DelegationResult("completed", ""))
    )
    session.deploy(without=["clerk"])
    assert (session.outcome(call), session.running()) == (None, [call])


def test_a_sub_agents_question_does_not_expire_in_its_parent():
    session = Session().send()
    call = session.start(*session.reply("clerk"))
    soon = datetime.fromtimestamp(session.now + 5, UTC)
    question = Pending(call_id="its", tool="pay", arguments={}, kind="approval", expires_at=soon)
    session.submit(commands.SubAgentReport(call, 1, (question,), waiting=True))
    session.wait(10)
    assert list(session.turn.pending) == ["its"]


def test_a_stopping_turn_sleeps_until_its_sub_agent_has_stopped():
    session = Session().send()
    session.start(*session.reply("clerk"))
    session.cancel()
    assert (session.turn.parked, session.state.working) == ("children", False)


def test_a_stopping_script_ends_after_its_write():
    session = Session().send()
    script = session.start(*session.reply("run_code"))
    pay = session.start(session.call_from(script, "pay"))
    session.cancel()
    assert session.outcome(script) is None
    session.end(pay)
    assert "did run, so do not repeat them: pay" in session.facts(m.CallEnded)[-1].text


def test_while_a_settlement_is_awaited_only_what_is_running_goes_on():
    session = Session(on_unknown="ask").send()
    unknown, running, _ = session.reply("mail", "mail", "look")
    session.start(running)
    session.end(session.start(unknown), "unknown")
    assert session.running() == [running]
    session.end(running)
    assert (session.running(), session.turn.parked) == ([], "answer")


def test_a_script_waits_for_the_settlement_of_its_write():
    session = Session(on_unknown="ask").send()
    script = session.start(*session.reply("run_code"))
    session.end(session.start(session.call_from(script, "pay")), "unknown")
    assert (session.running(), session.turn.parked) == ([], "answer")


def test_nobody_is_asked_to_approve_the_repeat_of_an_unknown_write():
    session = Session().send()
    [first] = session.reply("refund")
    session.submit(commands.Decide(first, True))
    session.end(session.start(first), "unknown")
    _, again = session.reply("pay", "refund")
    assert (session.outcome(again), session.turn.pending) == ("error", {})


@pytest.mark.parametrize(("tool_calls", "outcome"), [("native", None), ("text", "ok")])
def test_only_a_model_that_writes_calls_as_text_has_its_repeats_answered(tool_calls, outcome):
    session = Session(tool_calls=tool_calls).send()
    session.end(session.start(*session.reply("pay")))
    assert session.outcome(*session.reply("pay")) == outcome


def test_a_result_that_comes_before_its_tool_has_returned_is_asked_for_again():
    session = Session().send()
    pay = session.start(*session.reply("pay"))
    with pytest.raises(Unavailable, match="still running"):
        session.submit(commands.Respond(pay, ToolResult("Done.")))


@pytest.mark.parametrize("name", ["finish", "clerk", "in a script", "stopping", "not begun"])
def test_calls_that_cannot_move_to_the_background(name):
    session = Session().send()
    if name == "in a script":
        call = session.call_from(session.start(*session.reply("run_code")), "pay")
    else:
        [call] = session.reply(name if name in ("finish", "clerk") else "pay")
    if name != "not begun":
        session.start(call)
    if name == "stopping":
        session.cancel()
    with pytest.raises(Conflict, match="cannot move"):
        session.submit(commands.MoveToBackground(call))


def test_moving_and_cancelling_name_one_call_and_can_be_repeated():
    session = Session(background_after=5).send()
    first, second = map(session.start, session.reply("mail", "mail"))
    for command in (commands.MoveToBackground(second), commands.CancelCall(second)):
        assert session.submit(command)
        assert not session.submit(command)
    assert list(session.state.background) == [second]
    session.end(second, "cancelled")
    assert not session.submit(commands.CancelCall(second))
    session.wait(5)
    assert session.outcome(first) == "background"


def test_a_call_in_the_background_does_not_run_again_on_a_changed_tool():
    session = Session().send()
    [call] = session.reply("look")
    session.submit(commands.MoveToBackground(session.start(call)))
    running = session.state.background[call]
    running.check = replace(running.check, signature="of the tool as it was")
    session.record()
    assert session.outcome(call) == "error"


@pytest.mark.parametrize(
    ("names", "at_once"),
    [(("look", "look"), 2), (("pay", "look"), 1), (("look", "pay"), 1), (("look", "scout"), 1)],
)
def test_a_write_runs_beside_no_other_call_of_its_step(names, at_once):
    session = Session().send()
    calls = session.reply(*names)
    assert session.running() == calls[:at_once]
