"""What has to be stored before a job may start, and what becomes of work that a crash leaves."""

import pytest

from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.rules import ownership, turns
from tests.rules.support import Session


def waits(session):
    [job] = turns.jobs(session.ctx)
    return job.after_commit


def crash(session):
    for owner in ("one", "two"):
        session.record(*ownership.acquire(session.state, owner))


@pytest.mark.parametrize(
    ("name", "holds_up", "shares"),
    [("look", False, True), ("peek", True, True), ("pay", True, False)],
)
def test_a_write_or_an_approved_call_waits_for_its_commit(name, holds_up, shares):
    session = Session().send()
    [call] = session.reply(name)
    if session.turn.pending:
        session.submit(commands.Decide(call, True))
    session.start(call)
    [started] = session.facts(m.CallStarted)
    assert turns.holds_up_its_job(session.state, started) == holds_up
    assert turns.may_share_a_commit(started) == shares
    assert waits(session) == (name == "pay")


@pytest.mark.parametrize("doing", ["an attempt", "a read", "a call that has not begun"])
def test_after_a_crash_every_job_waits_for_the_new_owner_to_be_stored(doing):
    session = Session().send()
    if doing != "an attempt":
        [call] = session.reply("look")
    if doing == "a read":
        session.start(call)
    assert not waits(session)
    crash(session)
    assert waits(session)


def test_a_background_read_waits_too():
    session = Session().send()
    session.submit(commands.MoveToBackground(session.start(*session.reply("look"))))
    session.reply()
    assert not waits(session)
    crash(session)
    assert waits(session)


def test_a_retry_is_counted_before_it_is_made():
    session = Session().send()
    session.record(*ownership.acquire(session.state, "one"))
    session.record(m.AttemptFailed(session.turn.id, "transient", next_attempt=2, delay=5))
    assert turns.next_deadline(session.ctx) == session.now + 5
    session.wait(5)
    assert waits(session)
    assert turns.next_deadline(session.ctx) == session.now + session.ctx.time_left


def test_a_provider_that_runs_tools_is_asked_only_once_that_is_stored():
    assert waits(Session(server_tools=[{"type": "web_search"}]).send())


def test_a_turn_that_waits_for_a_person_has_not_crashed_and_has_no_deadline():
    session = Session().send()
    session.reply("refund")
    crash(session)
    assert (session.turn.crashes, turns.next_deadline(session.ctx)) == (0, None)


def test_a_stopping_turn_has_no_job_for_a_sub_agent_that_is_still_working():
    session = Session().send()
    session.record(*ownership.acquire(session.state, "one"))
    for call in session.reply("clerk", "mail"):
        mail = session.start(call)
    session.cancel()
    assert (session.running(), turns.next_deadline(session.ctx)) == ([mail], None)


@pytest.mark.parametrize(("name", "outcome"), [("look", "error"), ("pay", "background")])
def test_a_background_call_whose_tool_is_removed_ends_unless_it_is_a_running_write(name, outcome):
    session = Session().send()
    session.submit(commands.MoveToBackground(call := session.start(*session.reply(name))))
    assert session.outcome(call) == "background"
    session.deploy(without=[name])
    assert session.outcome(call) == outcome


def test_an_outside_job_is_awaited_though_its_tool_is_removed():
    session = Session().send()
    call = session.start(*session.reply("pay"))
    session.record(m.CallDeferred(session.turn.id, call, "job"))
    session.record(m.CallEnded(session.turn.id, call, "pay", "background", ""))
    session.deploy(without=["pay"])
    assert session.outcome(call) == "background"
