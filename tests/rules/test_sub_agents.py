"""Messages between a session and its sub-agent, repeated, late or out of order."""

from dataclasses import replace

import pytest

from rayagent import Conflict, InvalidInput
from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.api.schemas import Pending
from rayagent.core.commands import Address, DelegationResult, SubAgentReport, SubAgentTask
from rayagent.core.results import ToolResult
from rayagent.core.rules import sub_agents
from tests.rules.support import ADDRESS, Session

TASK = SubAgentTask(ADDRESS, "call", "Do it.", {}, {}, (), (), (), stop=False)


def a_child():
    child = Session(Address("helper", "s.call"))
    child.submit(TASK)
    return child


def a_parent(*questions):
    parent = Session().send()
    call = parent.start(*parent.reply("clerk"))
    parent.submit(SubAgentReport(call, 1, questions, waiting=bool(questions)))
    return parent, call


def question(kind="approval", call_id="its"):
    return Pending(call_id=call_id, tool="pay", arguments={}, kind=kind)


def test_a_task_that_comes_after_its_childs_deletion_is_refused():
    child = Session(Address("helper", "s.call"))
    assert child.submit(commands.Delete()) == []
    assert child.submit(commands.Delete(by_parent=True))
    assert child.submit(commands.Delete(by_parent=True)) == []
    with pytest.raises(Conflict, match="was deleted"):
        child.submit(TASK)


def test_a_child_takes_no_other_task_and_no_input():
    child = a_child()
    assert child.submit(TASK) == []
    with pytest.raises(Conflict, match="other use"):
        child.submit(replace(TASK, call="another"))
    with pytest.raises(Conflict, match="is a sub-agent"):
        child.send()


def test_a_child_is_stopped_once():
    child = a_child()
    child.start(*child.reply("pay"))
    assert child.submit(replace(TASK, stop=True))
    assert child.submit(replace(TASK, stop=True)) == []


def test_a_child_is_deleted_only_by_its_parent_until_its_last_report_has_arrived():
    child = a_child()
    child.end(child.start(*child.reply("pay")), "unknown")
    for step in (child.reply, child.deliver):
        with pytest.raises(Conflict, match="still works"):
            child.submit(commands.Delete())
        step()
    assert child.submit(replace(TASK, stop=True)) == []
    assert child.submit(commands.Delete(only_if_settled=True))
    assert a_child().submit(commands.Delete(by_parent=True))


def test_a_report_that_was_overtaken_changes_nothing():
    parent, call = a_parent()
    parent.submit(SubAgentReport(call, 3))
    assert parent.submit(SubAgentReport(call, 2, (question(),))) == []
    parent.submit(SubAgentReport(call, 4, ending=DelegationResult("completed", "")))
    assert parent.submit(SubAgentReport(call, 5, (question(),))) == []


def test_a_report_after_the_turn_changes_nothing():
    parent, call = a_parent()
    parent.end(call)
    parent.reply()
    assert parent.submit(SubAgentReport(call, 2, (question(),))) == []


def test_a_question_that_is_answered_is_not_asked_again_by_a_report_that_crossed_the_answer():
    parent, call = a_parent(question())
    [answered] = parent.submit(commands.Decide("its", False))
    assert isinstance(answered, m.CallAnswered)
    parent.submit(SubAgentReport(call, 2, (question(),), waiting=True))
    assert (parent.turn.pending, parent.facts(m.ChildReported)[-1].waiting) == ({}, False)


def test_a_stopping_parent_asks_no_more_questions():
    parent, call = a_parent()
    parent.cancel()
    parent.submit(SubAgentReport(call, 2, (question(),), waiting=True))
    assert parent.turn.pending == {}


def test_a_call_that_waits_for_something_else_now_is_asked_about_anew():
    parent, call = a_parent(question())
    parent.submit(SubAgentReport(call, 2, (question("settlement"),), waiting=True))
    assert parent.turn.pending["its"].kind == "settlement"


@pytest.mark.parametrize("status", ["ok", "error", "ambiguous"])
@pytest.mark.parametrize("structured", [False, True])
def test_a_result_reaches_the_child_as_it_was_given(status, structured):
    child = a_child()
    script = child.start(*child.reply("run_code"))
    ask = child.call_from(script, "ask")
    parent, call = a_parent(question("result", ask))
    given = ToolResult('"Blue."', status, structured=structured)
    parent.submit(commands.Respond(ask, given))
    _, task = sub_agents.next_message(parent.state, call)
    assert [each.result for each in task.answers] == [given]

    child.submit(replace(TASK, answers=task.answers))
    [ended] = child.facts(m.CallEnded)
    assert (ended.text, ended.structured) == (given.text, structured)


def test_a_result_that_is_too_long_to_pass_on_is_refused():
    parent, _ = a_parent(question("result"))
    with pytest.raises(InvalidInput, match="sub-agent's own session"):
        parent.submit(commands.Respond("its", ToolResult("x" * 40_000)))
