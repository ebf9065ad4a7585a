"""What a live session has lately shown: its stored records, with the deltas between them."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rayagent.concurrency import Notifier
from rayagent.core import milestones as m
from rayagent.core.replies import Delta
from rayagent.errors import InvalidInput

PAGE_TEXT = 128 << 10
"""A reader holds a page for as long as it stalls, so one ends soon after this much text."""
_RECORDS_KEPT = 128
_PAGE = 2048


class Cursor(NamedTuple):
    """A position in the journal, and one among the deltas of a particular activation."""

    position: m.Position = m.Position()
    activation: str = ""
    live: int = 0

    def __str__(self) -> str:
        stored = f"{self.position.entry}.{self.position.offset}"
        return f"{stored}.{self.activation}.{self.live}" if self.activation else stored

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        number = "([0-9]{1,12})"
        match = re.fullmatch(rf"{number}\.{number}(?:\.([0-9a-f]{{1,32}})\.{number})?", text)
        if match is None:
            raise InvalidInput(f"{text[:80]!r} is no cursor. Pass the cursor of an event as it is.")
        return cls(m.Position(int(match[1]), int(match[2])), match[3] or "", int(match[4] or 0))


class Live(NamedTuple):
    turn: str
    call: str
    """Empty for the model."""
    at: float
    delta: Delta


Page = list[tuple[Cursor, m.Record | Live]]


@dataclass(slots=True)
class _Stream:
    """The deltas of one attempt."""

    ended: m.Position | None = None


class Feed:
    def __init__(self, activation: str, head: m.Position) -> None:
        self._activation = activation
        self._floor = head
        self._dropped = 0
        self._items: list[tuple[m.Record | Live, _Stream | None]] = []
        self._streams: dict[str, _Stream] = {}
        self.records: list[m.Record] = []
        self.any_change, self.stored_change = Notifier(), Notifier()

    def publish(self, item: m.Record | Live) -> None:
        self.any_change.notify()
        if isinstance(item, Live):
            self._items.append((item, self._streams.setdefault(item.call, _Stream())))
            return
        self.stored_change.notify()
        self._items.append((item, None))
        self.records.append(item)
        for source in self._sources_ended_by(item.milestone):
            self._streams.pop(source, _Stream()).ended = item.position
        if isinstance(item.milestone, m.SessionDeleted):
            self._keep_last(1)
        elif len(self.records) > 2 * _RECORDS_KEPT and not self._streams:
            self._keep_last(_RECORDS_KEPT)

    def after(self, cursor: Cursor) -> Page | None:
        """None if that far back is only in the store."""
        if cursor.position < self._floor:
            return None
        if cursor.position > (self.records[-1].position if self.records else self._floor):
            return []  # The reader has heard from a later owner, so our deltas are void.
        start = max(0, cursor.live - self._dropped) if cursor.activation == self._activation else 0
        position, page, size = cursor.position, Page(), 0
        for count, (item, stream) in enumerate(self._items[start:], self._dropped + start + 1):
            if isinstance(item, m.Record):
                if item.position <= position:
                    continue
                position = item.position
            elif stream and stream.ended and stream.ended <= position:
                continue  # The reader has already been told how that attempt ended.
            page.append((Cursor(position, self._activation, count), item))
            size += text_size(item)
            if len(page) == _PAGE or size > PAGE_TEXT:
                break
        return _merged(page)

    def _sources_ended_by(self, milestone: m.Milestone) -> list[str]:
        match milestone:
            case m.CallEnded() | m.CallInterrupted() | m.CallDeferred() | m.BackgroundEnded():
                return [milestone.call]
            case m.ModelReplied() | m.AttemptFailed() | m.AttemptAbandoned():
                return [""]
            case m.SessionDeleted():
                return list(self._streams)
        return []

    def _keep_last(self, count: int) -> None:
        gone, self.records = self.records[:-count], self.records[-count:]
        first = next(i for i, (item, _) in enumerate(self._items) if item is self.records[0])
        self._floor = gone[-1].position if gone else self._floor
        self._dropped += first
        # An attempt that loses its first deltas loses them all, lest its text be shown with a gap.
        for _, stream in self._items[:first]:
            if stream:
                stream.ended = self._floor
        del self._items[:first]


def text_size(item: m.Record | Live) -> int:
    """Near enough to its size, since nothing else in a milestone grows as its text does."""
    said = item.delta if isinstance(item, Live) else item.milestone
    return len(getattr(said, "text", None) or "")


def _merged(page: Page) -> Page:
    """Join neighbouring pieces of the same text."""

    def run_of(entry: tuple[Cursor, m.Record | Live]) -> object:
        cursor, item = entry
        return item.delta.kind if isinstance(item, Live) and not item.call else cursor

    merged = Page()
    for _, run in groupby(page, run_of):
        entries = list(run)
        cursor, item = entries[-1]
        if isinstance(item, Live) and len(entries) > 1:
            text = "".join(each.delta.text for _, each in entries if isinstance(each, Live))
            item = item._replace(delta=Delta(item.delta.kind, text))
        merged.append((cursor, item))
    return merged
