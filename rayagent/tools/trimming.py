"""Shortening JSON to a size, keeping its shape and saying what was left out."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from rayagent.core.text import compact_json

_SHORTEST_CUT = 200
"""Strings keep this many characters, so that ids, paths and URLs stay whole."""
_NOTE_LENGTH = 40


def compact(value: Any) -> str:
    return compact_json(value)


def trim(value: Any, limit: int) -> str:
    """Plain JSON values as JSON of at most `limit` bytes, which must be 100 or more.

    Long strings give way first, then the oldest items of lists, then the last members of objects.
    Each try stops at the limit, so the work depends on the limit and not on the value's size.
    """

    def attempt(subject: Any, characters: int, items: int, members: int) -> str | None:
        try:
            text = compact(_Cutter(limit, characters, items, members).cut(subject))
        except _TooLarge:
            return None
        return text if len(text.encode()) <= limit else None

    trimmed = (
        _most_generous(lambda n: attempt(value, n, limit, limit), _SHORTEST_CUT, limit)
        or _most_generous(lambda n: attempt(value, _SHORTEST_CUT, n, limit), 1, limit)
        or _most_generous(lambda n: attempt(value, _SHORTEST_CUT, n, n), 1, limit)
    )
    if trimmed:
        return trimmed
    # Huge keys or deep nesting: no shape is left to keep.
    text = value if isinstance(value, str) else compact(value)
    return _most_generous(lambda n: attempt(text, n, 0, 0), 0, limit) or compact(_cut(text, 0))


def _most_generous(attempt: Callable[[int], str | None], low: int, high: int) -> str | None:
    """What `attempt` gives for the largest allowance that fits, by bisection."""
    best = attempt(low)
    while best and low < high:
        middle = (low + high + 1) // 2
        if text := attempt(middle):
            best, low = text, middle
        else:
            high = middle - 1
    return best


def _cut(text: str, characters: int) -> str:
    return f"{text[:characters]}… [{len(text) - characters} more characters]"


class _TooLarge(Exception):
    pass


class _Cutter:
    """One try, with one allowance for every string, one for every list, one for every object."""

    def __init__(self, room: int, characters: int, items: int, members: int) -> None:
        self._room = room
        self._characters = characters
        self._items = items
        self._members = members

    def cut(self, value: Any) -> Any:
        if isinstance(value, str):
            if len(value) > self._characters + _NOTE_LENGTH:
                value = _cut(value, self._characters)
            self._spend(len(value) + 2)
            return value
        if isinstance(value, list):
            dropped = max(len(value) - self._items, 0)
            self._spend(len(value) - dropped + 1)
            note = [f"[{dropped} earlier items left out]"] if dropped else []
            return note + [self.cut(item) for item in value[dropped:]]
        if isinstance(value, dict):
            self._spend(1)
            kept = {}
            for key, member in islice(value.items(), self._members):
                self._spend(len(key) + 4)
                kept[key] = self.cut(member)
            if len(kept) < len(value):
                kept["…"] = f"[{len(value) - len(kept)} more members left out]"
            return kept
        self._spend(1)
        return value

    def _spend(self, least_bytes: int) -> None:
        self._room -= least_bytes
        if self._room < 0:
            raise _TooLarge
