"""A model's tools for the timers of its session."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from rayagent.core.api.views import moment
from rayagent.core.rules import timers
from rayagent.errors import InvalidInput, NotFound
from rayagent.tools.builtin.session_tools import SessionToolContext, session_tool
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool


def timer_tools() -> list[Tool[..., Any]]:
    """Tools to set, list and cancel the session's own timers."""
    return [set_timer, list_timers, cancel_timer]


@session_tool(name="timer_set")
async def set_timer(
    ctx: ToolContext,
    message: str,
    delay: float | None = None,
    at: datetime | None = None,
    cron: str | None = None,
    timezone: str | None = None,
) -> str:
    """Have a message sent to yourself later. Give one of delay, at and cron.

    Args:
        message: What you will be told to do.
        delay: Seconds from now.
        at: A date and time, with an offset unless you give a timezone.
        cron: To repeat: minute, hour, day, month and weekday, as in '0 9 * * mon-fri'.
        timezone: For at or cron, such as 'Europe/Paris'.
    """
    session: SessionToolContext = ctx.state
    if session.state.timer_turns >= session.limits.max_timer_turns:
        raise InvalidInput(
            f"No timer was set: yours have fired {session.state.timer_turns} times with no word "
            "from the user, which is the limit. Say where things stand."
        )
    asked = timers.request("", message, at, delay, cron or None, timezone or None)
    # A model does not know today's date, so a time in the past is a wrong guess and not "now".
    if asked.at is not None and asked.at < session.now:
        raise InvalidInput(
            f"No timer was set: that time is in the past. It is now {_spelt(session.now)}. "
            "Give a later time, or a delay."
        )
    command = replace(asked, metadata=ctx.metadata)
    timer_id = ctx.call_id.replace("call", "timer", 1)
    session.changes.append(timer := timers.set_timer(session.state, command, timer_id, session.now))
    return f"Set {timer_id}, due at {_spelt(timer.due)}."


@session_tool(effect="read", name="timer_list")
async def list_timers(ctx: ToolContext) -> str:
    """Tell the time, and list the timers that are set."""
    session: SessionToolContext = ctx.state
    lines = [
        f"{each.timer} at {_spelt(each.due)}"
        + (f", then on '{each.cron}' in {each.timezone}" if each.cron else "")
        + f": {each.text[:200]}"
        for each in sorted(session.timers.values(), key=lambda each: each.due)
    ]
    return "\n".join([f"It is {_spelt(session.now)}.", *(lines or ["No timer is set."])])


@session_tool(name="timer_cancel")
async def cancel_timer(ctx: ToolContext, timer_id: str) -> str:
    """Cancel a timer."""
    session: SessionToolContext = ctx.state
    session.changes += timers.cancel(session.state, timer_id)
    if not session.changes:
        raise NotFound("No such timer is set. It may have fired already.")
    return f"Cancelled {timer_id}."


def _spelt(at: float) -> str:
    return moment(at).isoformat(timespec="seconds")
