"""Forks, edits, imports and summaries leave every call with its result."""

import pytest

from rayagent import Conflict, InvalidInput, Unavailable
from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.commands import Address
from rayagent.core.fold import apply
from rayagent.core.messages import ToolMessage
from rayagent.core.repairs import Repair
from rayagent.core.replies import Suspicion
from rayagent.core.rules import compaction, forks, refusals
from tests.rules.support import Session

CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
USER = {"role": "user", "content": "Hi"}


def after_two_turns():
    session = Session()
    for text in ("First.", "Second."):
        session.submit(commands.Send(text, text))
        session.reply()
    return session


def a_fork_of(session, origin=0):
    return commands.Fork(
        forks.fork_snapshot(session.records, len(session.records), str), origin, {}
    )


def test_a_queued_message_cannot_be_edited_from_the_middle_of_a_step():
    session = Session().send()
    session.start(*session.reply("look"))
    session.submit(commands.Send("queued", "Later."))
    with pytest.raises(Conflict, match="is busy"):
        forks.rewind_to_input(session.records, "queued")


def test_a_message_that_never_started_can_be_edited_once_the_session_is_idle():
    session = Session().send()
    session.submit(commands.Send("queued", "Later."))
    session.submit(commands.Cancel(session.state.queue[0].id))
    session.reply()
    session.submit(forks.rewind_to_input(session.records, "queued"))
    assert [each.text for each in session.state.messages] == ["Go.", "Ok."]


def test_an_edit_drops_its_message_and_all_after_it_once():
    session = after_two_turns()
    edit = forks.rewind_to_input(session.records, "Second.")
    session.submit(edit)
    assert [each.text for each in session.state.messages] == ["First.", "Ok."]
    assert session.submit(edit) == []
    assert forks.rewind_to_input(session.records, "Second.") is None


def test_an_edit_does_nothing_to_input_that_came_after_it_was_prepared():
    session = after_two_turns()
    edit = forks.rewind_to_input(session.records, "Second.")
    session.send().reply()
    assert session.submit(edit) == []


def test_an_edit_waits_for_the_turn():
    session = after_two_turns().send()
    with pytest.raises(Conflict, match="is busy"):
        session.submit(forks.rewind_to_input(session.records, "Second."))


def test_an_edit_does_not_pass_an_input_that_no_runtime_has_started():
    session = after_two_turns()
    queued = m.Record(m.Position(99, 1), session.now, m.InputAccepted("third:text", "Third."))
    session.records.append(queued)
    apply(session.state, queued)
    with pytest.raises(Conflict, match="is busy"):
        session.submit(forks.rewind_to_input(session.records, "Second."))


def test_an_edit_tells_of_the_sub_agents_that_it_drops():
    session = Session()
    session.submit(commands.Send("first", "Go."))
    session.end(session.start(*session.reply("clerk")))
    session.reply()
    session.submit(forks.rewind_to_input(session.records, "first"))
    assert "their effects stand: clerk" in session.state.notices[0]


@pytest.mark.parametrize(("warned_in", "is_allowed"), [("First.", True), ("Second.", False)])
def test_an_edit_takes_back_a_warning_that_it_drops(warned_in, is_allowed):
    session = Session()
    for text in ("First.", "Second."):
        session.submit(commands.Send(text, text))
        if text == warned_in:
            session.end(session.start(*session.reply("pay")), "unknown")
        session.reply()
    session.submit(forks.rewind_to_input(session.records, "Second."))
    assert (session.send().outcome(*session.reply("pay")) is None) == is_allowed


def test_a_fork_begins_once_and_only_in_a_session_that_is_as_it_was_found():
    command, target = a_fork_of(after_two_turns()), Session(Address("shop", "fork"))
    with pytest.raises(Conflict, match="exists already"):
        Session(Address("shop", "fork")).send().submit(command)
    with pytest.raises(Unavailable, match="was deleted"):
        target.submit(a_fork_of(after_two_turns(), origin=7))
    assert target.submit(command) and target.submit(command) == []

    source, turn = Address("shop", "s"), target.state.forked_from.turn_id
    assert forks.is_repeat(target.state, source, turn, None)
    assert not forks.is_repeat(target.state, source, "another turn", None)
    assert not forks.is_repeat(target.state, Address("shop", "another"), turn, None)


@pytest.mark.parametrize(("name", "unknown"), [("pay", 1), ("look", 0)])
def test_to_a_fork_a_write_in_the_background_is_unknown(name, unknown):
    session = Session().send()
    session.submit(commands.MoveToBackground(session.start(*session.reply(name))))
    session.reply()
    assert len(a_fork_of(session).fork_snapshot.unknown_writes) == unknown


@pytest.mark.parametrize(
    "messages",
    [
        [USER, {"role": "assistant", "tool_calls": [CALL]}, {"role": "assistant", "content": "."}],
        [
            USER,
            {"role": "assistant", "tool_calls": [CALL, CALL]},
            *[{"role": "tool", "tool_call_id": "a", "content": "."}] * 2,
        ],
    ],
)
def test_an_import_whose_calls_and_results_do_not_pair_is_refused(messages):
    with pytest.raises(InvalidInput):
        Session().submit(commands.Import(messages))


def test_an_import_comes_first_or_not_at_all():
    imported, forked = Session(), Session(Address("shop", "fork"))
    imported.submit(commands.Import([USER, USER]))
    forked.submit(a_fork_of(after_two_turns()))
    for session in (imported, forked, Session().send()):
        with pytest.raises(Conflict, match="has a conversation already"):
            session.submit(commands.Import([USER]))


def with_steps(*names):
    session = Session().send()
    for name in names:
        session.end(session.start(*session.reply(name)))
    return session


def test_a_summary_never_parts_a_call_from_its_result():
    messages = with_steps("look", "pay", "look").state.messages
    cuts = {compaction._cut(messages, tokens) for tokens in range(100)}
    assert len(cuts) > 3
    assert not any(isinstance(messages[cut], ToolMessage) for cut in cuts - {len(messages)})


def test_what_a_provider_refuses_is_searched_for_last_among_writes_and_scripts():
    session = with_steps("look", "pay", "run_code", "look")
    assert refusals._records_of_writes(session.ctx) == {3, 4, 5, 6}


def test_a_message_stays_suspected_when_a_later_error_names_another_fault():
    session = after_two_turns().send()
    trials, no_hint = session.turn.step.trials, Suspicion("unknown")
    assert refusals._message_groups(session.ctx, no_hint) == []
    trials.refused.append(Repair(messages=(4,)))
    assert refusals._message_groups(session.ctx, no_hint)[-1] == (0, 1, 2, 3, 4)
