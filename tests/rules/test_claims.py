"""Claims in the races that a whole run seldom meets."""

from dataclasses import replace

import pytest

from rayagent import Conflict
from rayagent.core import milestones as m
from rayagent.core.claims import ClaimRecord
from rayagent.core.commands import Address
from rayagent.core.results import ToolResult
from rayagent.core.rules import claims
from tests.rules.support import ADDRESS, Session


@pytest.fixture
def session():
    return Session().send()


@pytest.fixture
def call(session):
    return session.state.call(session.start(*session.reply("save")))


@pytest.fixture
def held(session, call):
    return ClaimRecord("held", ADDRESS, call.turn, call.id, 1, session.now, session.now + 60)


def test_a_call_never_runs_again_because_its_own_claim_has_lapsed(call, held):
    applied, later = replace(held, status="applied"), held.at + 100
    assert claims.next_step(applied, call, later, lifetime=1) == "repeat"
    assert claims.next_step(replace(applied, call="another"), call, later, lifetime=1) == "take"


def test_an_attempt_that_never_began_does_not_free_what_an_earlier_one_may_have_done(session, call):
    assert claims.status_after(call, "cancelled") == "free"
    session.record(m.CallInterrupted(call.turn, call.id, began=True, lost=True))
    assert claims.status_after(call, "cancelled") == "unknown"


@pytest.mark.parametrize("successor", [{"attempt": 2}, {"call": "another"}])
def test_a_late_report_does_not_free_a_later_attempts_claim(held, successor):
    assert claims.may_follow(replace(held, status="free"), held)
    assert not claims.may_follow(replace(held, status="free"), replace(held, **successor))


def test_a_repeat_does_not_wait_for_anothers_outside_job():
    assert claims.for_repeats(ToolResult("j1", deferred=True)) == ToolResult(
        "The job j1 was started."
    )


def test_a_claim_that_was_freed_is_no_success(held):
    assert claims.outcome_in(replace(held, status="free"))[0] == "error"


def test_an_unknown_write_is_left_to_a_holder_that_is_about_to_list_it(session, call, held):
    unknown = replace(held, status="unknown")
    assert claims.adopt(session.state, unknown, "key", call, {}, session.now) is None
    assert claims.adopt(session.state, unknown, "key", call, {}, held.overdue_at)


def test_a_write_that_is_running_cannot_be_settled(session, call, held):
    with pytest.raises(Conflict, match="still running"):
        claims.settlement(session.state, held, applied=False)
    session.end(call.id, "unknown")  # As a fork lists a write that was in the background.
    with pytest.raises(Conflict, match="still running"):
        claims.settlement(session.state, replace(held, holder=Address("shop", "source")), False)
    assert claims.settlement(session.state, held, applied=False).status == "free"


def test_a_write_that_never_got_its_claim_is_settled_in_its_session_alone(session):
    assert claims.settlement(session.state, None, applied=True) is None
