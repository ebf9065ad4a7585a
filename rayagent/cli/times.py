"""Lengths of time and moments, as people type them."""

import re
from datetime import datetime, timedelta

from rayagent.errors import InvalidInput

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"([0-9]{1,5}(?:\.[0-9]+)?) ?([smhdw])")


def duration(text: object) -> timedelta | None:
    if text is None:
        return None
    if not (parts := _DURATION.fullmatch(str(text).strip())):
        raise InvalidInput(f"{text!r} is no length of time. Write one as 90s, 15m, 12h, 30d or 4w.")
    return timedelta(**{_UNITS[parts[2]]: float(parts[1])})


def moment(text: str | None) -> datetime | timedelta | None:
    """One with no offset is in local time."""
    if text is None or _DURATION.fullmatch(text.strip()):
        return duration(text)
    try:
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"{text!r} is no time. Say how long ago, as in 2h or 7d, or write 2026-12-30T09:00."
        ) from None
