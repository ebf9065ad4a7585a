"""What a cancel, an answer and a deletion may touch."""

import pytest

from rayagent import Conflict
from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.fold import apply
from rayagent.core.output import Output
from rayagent.core.results import Interruption, ToolResult
from rayagent.core.rules import outcomes, requests
from rayagent.core.rules.endings import fail
from tests.rules.support import Session


def test_a_cancel_takes_only_its_own_input_from_the_queue():
    session = Session().send().send("Second.").send("Third.")
    second, third = session.state.queue
    session.submit(commands.Cancel(second.id))
    assert session.state.queue == [third]


def test_a_second_cancel_adds_nothing():
    session = Session().send()
    session.start(*session.reply("pay"))
    session.cancel()
    assert session.submit(commands.Cancel(session.turn.id)) == []


def test_a_question_is_answered_until_its_deadline_and_not_after():
    session = Session(approval_timeout=10).send()
    early, late = session.reply("refund", "refund")
    assert requests.decide(session.state, commands.Decide(early, True), session.now + 9)
    with pytest.raises(Conflict, match="has expired"):
        requests.decide(session.state, commands.Decide(late, True), session.now + 10)


def test_a_denial_is_no_expiry_whatever_its_reason():
    session = Session().send()
    answered, _ = session.submit(commands.Decide(*session.reply("refund"), False, reason="expired"))
    assert not answered.is_an_expiry


@pytest.mark.parametrize("has_started", [True, False])
def test_a_retry_is_not_queued_behind_another(has_started):
    session = Session().send()
    session.record(m.AttemptFailed(session.turn.id, "fatal"), fail(session.turn, "error", "No."))
    if has_started:
        session.send("", purpose="retry")
    else:  # As a runtime with no agents stores it.
        accepted = m.InputAccepted("first:try", "", purpose="retry")
        apply(session.state, m.Record(m.Position(99, 1), session.now, accepted))
    with pytest.raises(Conflict, match="has gone on to turn"):
        session.send("", purpose="retry")


def test_a_retry_resumes_a_reply_that_the_provider_paused():
    session = Session().send()
    session.record(m.ModelReplied(session.turn.id, "m", "Searching.", finish="pause"))
    session.record(m.AttemptFailed(session.turn.id, "fatal"), fail(session.turn, "error", "No."))
    session.send("", purpose="retry")
    assert session.turn.attempt and session.state.messages[-1].text == "Searching."


def test_a_variant_of_a_request_repeats_only_itself():
    session = Session()
    session.submit(commands.Send("id", "Go.", variant="a"))
    assert session.submit(commands.Send("id", "Go.", variant="a")) == []
    assert session.submit(commands.Send("id", "Go.")) == []
    with pytest.raises(Conflict, match="other input"):
        session.submit(commands.Send("id", "Go.", variant="b"))


@pytest.mark.parametrize(
    ("name", "then", "is_refused"),
    [
        ("pay", "running", True),
        ("pay", "unknown", True),
        ("save", "lost", True),
        ("clerk", "running", True),
        ("pay", "ok", False),
        ("look", "running", False),
        ("scout", "running", False),
    ],
)
def test_a_careful_deletion_keeps_the_record_of_a_write_in_doubt(name, then, is_refused):
    session = Session().send()
    call = session.start(*session.reply(name))
    if then == "lost":
        session.record(outcomes.rerun(session.state.call(call), Interruption("lost", True, "")))
    elif then != "running":
        session.end(call, then)
    assert requests.delete(session.state, commands.Delete())
    if is_refused:
        with pytest.raises(Conflict, match="no known outcome"):
            session.submit(commands.Delete(only_if_settled=True))
    else:
        assert session.submit(commands.Delete(only_if_settled=True))


def test_retention_erases_only_what_is_idle_and_has_not_changed():
    session = Session().send()
    with pytest.raises(Conflict, match="used since"):
        session.submit(commands.Delete(if_idle_since=session.now + 1))
    session.reply()
    with pytest.raises(Conflict, match="used since"):
        session.submit(commands.Delete(if_idle_since=session.now - 1))
    assert session.submit(commands.Delete(if_idle_since=session.now))


def test_a_deletion_takes_over_the_children_of_one_that_did_not_finish():
    session = Session().send()
    session.start(*session.reply("clerk"))
    [first] = session.submit(commands.Delete())
    session.send()
    [second] = session.submit(commands.Delete())
    assert len(first.children) == 1 and second.children == first.children


def test_a_failed_script_names_only_its_own_writes_that_ran():
    session = Session().send()
    script, other = session.reply("run_code", "run_code")
    session.start(script)
    for name, outcome in [("look", "ok"), ("pay", "error"), ("mail", "ok")]:
        session.end(session.start(session.call_from(script, name)), outcome)
    session.end(script, "error")
    assert session.facts(m.CallEnded)[-1].text.endswith("do not repeat them: mail({})")
    session.end(session.start(other), "error")
    assert session.facts(m.CallEnded)[-1].text == "Out."


def test_a_failure_after_a_lost_attempt_is_unknown():
    session = Session().send()
    call = session.state.call(session.start(*session.reply("save")))
    session.record(outcomes.rerun(call, Interruption("lost", True, "")))
    assert outcomes.judge(call, ToolResult("No.", "error"))[0] == "unknown"
    assert outcomes.end_call(session.ctx, call, "error", Output("No."))[0].outcome == "unknown"


def test_a_read_that_may_have_been_delivered_has_simply_failed():
    session = Session().send()
    call = session.state.call(session.start(*session.reply("look")))
    assert outcomes.judge(call, ToolResult("Timed out.", "uncertain"))[0] == "error"


def test_a_late_answer_brings_no_secrets_into_a_later_turn():
    session = Session().send()
    session.submit(commands.Decide(denied := session.reply("refund")[0], False))
    session.reply()
    session.send()
    secrets = (commands.Secret("token", "key", None),)
    assert session.submit(commands.Decide(denied, False, secrets=secrets)) == []


def test_a_schedule_does_not_fire_while_its_last_input_is_queued():
    session = Session(turn_timeout=9999).send()
    session.submit(commands.Schedule("id", "Tick.", cron="* * * * *", timezone="UTC"))
    for _ in range(3):
        session.wait(60)
    assert (len(session.facts(m.TimerFired)), len(session.state.queue)) == (3, 1)


def test_a_scorers_first_value_stands_and_a_failure_does_not():
    session = Session().send()
    stored = [
        bool(session.submit(commands.Score(scorer, "t", value)))
        for scorer, value in [("a", None), ("a", None), ("a", 1), ("a", 2), ("b", 2)]
    ]
    assert stored == [True, False, True, False, True]
