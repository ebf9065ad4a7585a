import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from rayagent import InvalidInput, Limits, OutcomeUnknown, ToolContext, timer_tools, tool
from rayagent.core import milestones as m
from rayagent.core.rules import timers
from rayagent.core.state import State
from rayagent.testing import call

PARIS = ZoneInfo("Europe/Paris")


async def test_a_timer_is_set_once_listed_and_cancelled(start):
    rig = await start()
    when = {"at": datetime(2100, 7, 1, 9), "timezone": "Europe/Paris", "request_id": "r"}
    first, again = [await rig.session.schedule("Hi.", **when) for _ in range(2)]
    await rig.restart()
    [timer] = await rig.session.timers()
    assert (timer.id, timer.due_at) == (first, datetime(2100, 7, 1, 7, tzinfo=UTC))
    await rig.session.cancel_timer(again)
    assert await rig.session.timers() == []


async def test_the_model_sets_one_whose_turn_has_the_same_metadata(start, ledger):
    @tool(effect="read")
    def who(ctx: ToolContext) -> str:
        ledger.append(ctx.metadata)
        return "Ada"

    steps = call("timer_set", message="Look.", delay=0.05), "Set.", call("who"), "Seen."
    rig = await start(*steps, tools=[who, *timer_tools()])
    await rig.ask(metadata={"tenant": "acme"})
    await rig.until_event("turn.finished", 2)
    assert [each.source for each in await rig.events("turn.queued")] == ["user", "timer"]
    assert ledger == [{"tenant": "acme"}]


async def test_a_timers_turn_does_not_confirm_an_unknown_write(start, ledger):
    @tool
    def pay() -> str:
        ledger.append("paid")
        raise OutcomeUnknown("No answer.")

    rig = await start(*[call("pay"), "Unsure."] * 3, tools=[pay])
    await rig.ask()
    await rig.session.schedule("Pay again.", delay=0)
    await rig.until_event("turn.finished", 2)
    assert ledger == ["paid"]
    await rig.ask("Pay again.")
    assert ledger == ["paid"] * 2


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ({}, "exactly one"),
        ({"delay": 1, "cron": "* * * * *"}, "exactly one"),
        ({"delay": -1}, "in seconds"),
        ({"delay": float("nan")}, "in seconds"),
        ({"at": datetime(2100, 1, 1)}, "where it applies"),
        ({"at": datetime(9999, 1, 1, tzinfo=UTC)}, "hundred years"),
        ({"delay": 1, "timezone": "a/" * 2000 + "b"}, "no time zone"),
        ({"cron": "0 9 * *"}, "five fields"),
        ({"cron": "0 0 31 2 *"}, "no cron schedule"),
        ({"cron": "0 9 * * *", "timezone": "../etc/passwd"}, "no time zone"),
    ],
)
async def test_a_bad_time_is_refused_with_the_reason(start, when, reason):
    with pytest.raises(InvalidInput, match=reason):
        await (await start()).session.schedule("Hi.", **when)


@pytest.mark.parametrize(
    ("now", "following"),
    [
        ("2030-03-30T02:30+01:00", "2030-03-31T03:00+02:00"),  # 02:30 is skipped that night,
        ("2030-10-27T02:30+02:00", "2030-10-28T02:30+01:00"),  # and comes twice on this one.
        ("2030-10-27T02:10+01:00", "2030-10-28T02:30+01:00"),
    ],
)
def test_a_schedule_fires_once_for_all_that_it_missed_and_keeps_local_time(now, following):
    state = State(timers={"t": m.TimerSet("t", "Hi.", 0, "30 2 * * *", PARIS.key)})
    fired, sent = timers.fire(state, datetime.fromisoformat(now).timestamp(), Limits())
    assert (fired.next_due, sent.text) == (datetime.fromisoformat(following).timestamp(), "Hi.")


async def test_a_time_in_the_past_is_refused_to_the_model_but_not_to_the_application(start):
    past = datetime(2001, 6, 1, tzinfo=UTC)
    mistake = call("timer_set", message="Renew.", at=past.isoformat(), cron="", delay="")
    rig = await start(mistake, "Sorry.", "Renewed.", tools=timer_tools())
    before = datetime.now(UTC).replace(microsecond=0)
    await rig.ask()
    told = re.search(r"in the past\. It is now (\S+)\. ", rig.last_words())
    assert before <= datetime.fromisoformat(told[1]) <= datetime.now(UTC)
    assert rig.milestones("TimerSet") == []

    await rig.session.schedule("Renew.", at=past)
    await rig.until_event("turn.finished", 2)
    assert (await rig.history())[-1] == ("assistant", "Renewed.")
