"""Timers. One fires in the same commit that stores its input, so it fires once."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from rayagent.core import milestones as m
from rayagent.core.commands import Schedule
from rayagent.core.limits import Limits
from rayagent.core.state import State
from rayagent.errors import Conflict, InvalidInput

MAX_TIMERS = 100
MAX_TEXT_BYTES = 16 << 10
_FURTHEST = 100 * 366 * 86_400


def request(
    request_id: str,
    text: str,
    at: datetime | None,
    delay: float | None,
    cron: str | None,
    timezone: str | None,
) -> Schedule:
    """Check what a caller or a model asks for."""
    if sum(each is not None for each in (at, delay, cron)) != 1:
        raise InvalidInput("A timer takes exactly one of at, delay and cron.")
    if not text.strip() or len(text.encode()) > MAX_TEXT_BYTES:
        raise InvalidInput(f"A timer's input is some text, of at most {MAX_TEXT_BYTES >> 10} KiB.")
    zone = None if timezone is None else _zone(timezone)
    if cron is not None:
        _next_time(cron, zone or UTC, after=0)
        return Schedule(request_id, text, cron=cron, timezone=timezone or "UTC")
    if at is None:
        if type(delay) not in (int, float) or not 0 <= (delay or 0) <= _FURTHEST:
            raise InvalidInput("A timer's delay is in seconds, from zero up to a hundred years.")
        return Schedule(request_id, text, delay=delay)
    if not isinstance(at, datetime) or not (at.tzinfo or zone):
        raise InvalidInput(
            "A timer's time must say where it applies. Give a datetime with an offset, or add "
            "a timezone such as 'Europe/Paris'."
        )
    return Schedule(request_id, text, at=at.replace(tzinfo=at.tzinfo or zone).timestamp())


def set_timer(state: State, command: Schedule, timer_id: str, now: float) -> m.TimerSet:
    if len(state.timers) + sum(bool(each.accepted.timer) for each in state.queue) >= MAX_TIMERS:
        raise Conflict(f"A session has at most {MAX_TIMERS} timers, set or queued. Cancel one.")
    if state.delegation:
        raise Conflict("A sub-agent ends with its task, so only its parent can set a timer.")
    if command.cron:
        due = _next_time(command.cron, _zone(command.timezone), now)
    else:
        due = now + (command.delay or 0) if command.at is None else max(command.at, now)
    if due > now + _FURTHEST:
        raise InvalidInput("A timer's time is at most a hundred years away.")
    return m.TimerSet(
        timer_id, command.text, round(due, 3), command.cron, command.timezone, command.metadata
    )


def cancel(state: State, timer_id: str) -> list[m.Milestone]:
    return [m.TimerCancelled(timer_id)] if timer_id in state.timers else []


def fire(state: State, now: float, limits: Limits) -> list[m.Milestone]:
    """Fire what is due.

    A cron timer fires once for all the times that it missed, and not at all while its last input is
    still queued.
    """
    timer = min(state.timers.values(), key=lambda each: each.due, default=None)
    if timer is None or timer.due > now:
        return []
    if timer.is_the_models and state.timer_turns >= limits.max_timer_turns:
        return [m.TimerCancelled(timer.timer)]
    next_due = _next_time(timer.cron, _zone(timer.timezone), now) if timer.cron else None
    fired = m.TimerFired(timer.timer, next_due)
    if any(each.accepted.timer == timer.timer for each in state.queue):
        return [fired]
    return [
        fired,
        m.InputAccepted(
            text=timer.text, metadata=timer.metadata, source="timer", timer=timer.timer
        ),
    ]


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name[:100])
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f"There is no time zone {str(name)[:80]!r}. Use a name such as 'Europe/Paris' or 'UTC'."
        ) from None


def _next_time(cron: str, zone: tzinfo, after: float) -> float:
    try:
        if not isinstance(cron, str) or len(cron) > 200 or len(cron.split()) != 5:
            raise CronSimError("Wrong number of fields")
        times = (each.timestamp() for each in CronSim(cron, datetime.fromtimestamp(after, zone)))
        # In the hour that is repeated when clocks go back, the first match may be in the past.
        return next(each for each in times if each > after)
    except (CronSimError, StopIteration) as error:
        raise InvalidInput(
            f"{str(cron)[:200]!r} is no cron schedule ({str(error) or 'it never comes'}). Give "
            "five fields: minute, hour, day, month and weekday, as in '0 9 * * mon-fri'."
        ) from None
