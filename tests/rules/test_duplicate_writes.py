"""What bars a write's repeat, and how a session and its sub-agents tell each other."""

from dataclasses import replace

import pytest

from rayagent.core import commands
from rayagent.core.results import Interruption, ToolResult
from rayagent.core.rules import duplicate_writes, outcomes
from tests.rules.support import Session


def with_an_unknown_write():
    session = Session().send()
    session.end(pay := session.start(*session.reply("pay")), "unknown")
    return session, session.state.unknown_writes[pay]


def hear(session, write, from_below, **changes):
    theirs = [replace(write, **changes)]
    session.record(*duplicate_writes.merge(session.state, theirs, from_below))


def is_barred(session):
    return session.outcome(*session.reply("pay")) == "error"


@pytest.mark.parametrize(
    ("ours", "theirs", "result"),
    [
        ("unknown", "applied", "applied"),
        ("unknown", "not applied", "not applied"),
        ("unknown", "superseded", "superseded"),
        ("applied", "superseded", "superseded"),
        ("applied", "unknown", "applied"),
        ("applied", "not applied", "applied"),
        ("not applied", "unknown", "not applied"),
        ("not applied", "superseded", "not applied"),
    ],
)
def test_news_of_a_write_only_moves_it_on(ours, theirs, result):
    session, write = with_an_unknown_write()
    write.status = ours
    hear(session, write, from_below=True, status=theirs)
    assert session.state.unknown_writes[write.effect.call_id].status == result


@pytest.mark.parametrize("from_below", [True, False])
def test_only_a_parent_can_say_that_the_user_was_warned(from_below):
    listener = Session().send()
    hear(listener, with_an_unknown_write()[1], from_below, warned_after=0)
    assert is_barred(listener) == from_below


def test_a_child_may_repeat_exactly_what_its_parent_may():
    session, _ = with_an_unknown_write()
    assert [each.warned_after for each in duplicate_writes.for_a_child(session.state)] == [None]
    session.reply()
    session.send("Pay anyway.")
    assert [each.warned_after for each in duplicate_writes.for_a_child(session.state)] == [0]


def test_a_tool_that_has_lost_its_once_per_is_barred_by_its_session():
    session, write = with_an_unknown_write()
    write.claim = "key"
    [call] = session.reply("look")
    repeat = replace(session.state.call(call), tool="pay", digest=write.digest)
    repeat.check = replace(repeat.check, claim="key")
    assert duplicate_writes.find_original(session.ctx, repeat) is write


@pytest.mark.parametrize(
    ("tool", "outcome", "status", "bars"),
    [
        ("pay", "ok", "discarded", True),
        ("pay", "ok", "ok", False),
        ("pay", "error", "discarded", False),
        ("look", "ok", "discarded", False),
    ],
)
def test_only_a_write_that_succeeded_unseen_is_barred(tool, outcome, status, bars):
    session = Session().send()
    call = session.state.call(*session.reply(tool))
    barred = duplicate_writes.bar_unseen(session.ctx, call, outcome, ToolResult("", status))
    assert bool(barred) == bars


@pytest.mark.parametrize("outcome", ["ok", "error"])
def test_a_failed_script_bars_only_its_own_writes_that_succeeded(outcome):
    session = Session().send()
    outside, script = session.reply("pay", "run_code")
    session.end(session.start(outside))
    session.start(script)
    for tool, how in [("save", "ok"), ("pay", "error"), ("mail", "ok")]:
        session.end(session.start(session.call_from(script, tool)), how)
    barred = duplicate_writes.bar_unseen(
        session.ctx, session.state.call(script), outcome, ToolResult("")
    )
    assert [each.unknown_write.effect.tool for each in barred] == ["mail"] * (outcome == "error")


def test_a_call_that_keeps_killing_its_worker_is_given_up():
    session = Session().send()
    call, reruns = session.state.call(*session.reply("look")), 0
    while reruns < 9 and (again := outcomes.rerun(call, Interruption("lost", True, ""))):
        session.record(again)
        reruns += 1
    assert (reruns, bool(outcomes.rerun(call, Interruption("void", False, "")))) == (2, True)


@pytest.mark.parametrize("cancelled", ["its result", "the call, too late"])
def test_a_background_write_that_succeeded_is_refused_until_the_model_has_its_note(cancelled):
    session = Session().send()
    pay = session.start(*session.reply("pay"))
    session.submit(commands.MoveToBackground(pay))
    if cancelled == "its result":
        session.end(pay)
        session.submit(commands.Cancel(session.state.queue[0].id))
    else:
        session.submit(commands.CancelCall(pay))
        session.end(pay)
    [unaware] = session.reply("pay")  # The model was asked before the write ended.
    assert session.outcome(unaware) is not None and session.running() == []

    [told] = session.reply("pay")
    assert session.running() == [told]
