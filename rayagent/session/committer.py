"""Group commit for one activation: what arrives during a write goes into the next entry."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from rayagent.concurrency import Notifier, for_each
from rayagent.core.api.notifications import notifications
from rayagent.core.commands import Address
from rayagent.core.milestones import (
    FileWritten,
    InputAccepted,
    Milestone,
    Position,
    Record,
    SessionDeleted,
)
from rayagent.core.rules import turns
from rayagent.errors import Unavailable
from rayagent.index.rows import row_of
from rayagent.session.dependencies import Dependencies
from rayagent.session.feed import Feed, Live
from rayagent.storage.codec import Entry, Snapshot, encode_snapshot
from rayagent.storage.journal import Fenced, Journal, Loaded
from rayagent.storage.layout import session_prefix
from rayagent.storage.markers import Marker, new_marker, put_marker
from rayagent.storage.retrying import persist

_SNAPSHOT_WHEN_AWAKE, _SNAPSHOT_AT_SLEEP = 512, 24
"""Entries since the last one. A snapshot costs the whole live context, so a busy session waits."""
_GATHER_TICKS = 8
_WAIT_FOR_A_READ = 0.1


@dataclass(slots=True)
class _PendingEntry:
    entry: int
    records: list[Record] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)
    held: list[Record | Live] = field(default_factory=list)
    """Shown once the entry is stored."""
    callbacks: list[Callable[[], None]] = field(default_factory=list)
    is_awaited: bool = False
    sealed: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Committer:
    def __init__(
        self, deps: Dependencies, address: Address, journal: Journal, loaded: Loaded, feed: Feed
    ) -> None:
        self._deps, self._address, self._journal, self._feed = deps, address, journal, feed
        self._state = loaded.state
        self._head = loaded.head.entry
        self._key, self._size = session_prefix(address), loaded.size
        self._snapshot_entry = loaded.snapshot_entry
        self._batches: deque[_PendingEntry] = deque()
        self._work, self._changed = asyncio.Event(), Notifier()
        self._failure: Exception | None = None
        self._closed = False
        self._marker: Marker | None = None
        self.writing_since: float | None = None

    @property
    def idle(self) -> bool:
        return not self._batches

    def add(self, milestone: Milestone, at: float, blobs: Mapping[str, bytes]) -> Record:
        """The caller applies the record to the state at once, ahead of the store."""
        if self._failure or self._closed:
            raise self._failure or Fenced()
        last = self._batches[-1] if self._batches else None
        # A tombstone opens an entry, so that all before it can be erased.
        if last is None or last.sealed or isinstance(milestone, SessionDeleted):
            last = _PendingEntry((last.entry if last else self._head) + 1)
            self._batches.append(last)
            self._work.set()
        record = Record(Position(last.entry, len(last.records) + 1), at, milestone)
        last.records.append(record)
        last.held.append(record)
        last.blobs.update(blobs)
        self._changed.notify()
        return record

    def show(self, live: Live) -> None:
        """A delta waits for the milestones before it, in case they never land."""
        if self._batches:
            self._batches[-1].held.append(live)
        elif not self._failure:
            self._feed.publish(live)

    def when_stored(self, callback: Callable[[], None]) -> None:
        if self._batches:
            self._batches[-1].callbacks.append(callback)
        elif not self._failure:
            callback()

    async def stored(self) -> None:
        """Wait until all that was added so far is durable."""
        last = self._batches[-1] if self._batches else None
        if last:
            last.is_awaited = True
            self._changed.notify()
            await last.over.wait()
        if self._failure and (last is None or last.entry > self._head):
            raise self._failure

    async def confirm(self) -> None:
        """Make sure that the state is stored, and that nobody had moved past it when asked."""
        last = self._batches[-1] if self._batches else None
        entry = last.entry if last else self._head
        # Winning an entry shows that only if it is sent from now on. One that is on its way may
        # have landed long ago, and been followed by another owner's.
        followed = (last is None or last.sealed) and await self._journal.has(entry + 1)
        await self.stored()
        if followed and self._head == entry:
            raise Fenced

    async def run(self) -> None:
        while True:
            await self._work.wait()
            while self._batches:
                await self._commit(self._batches[0])
            self._work.clear()

    def fail(self, failure: Exception) -> None:
        self._failure = failure
        while self._batches:
            self._batches.popleft().over.set()

    async def leave(self, due: float | None) -> None:
        """Our marker gives way to one for when work is next due, if ever."""
        # A later milestone would be in the snapshot and also after it, and would have no marker.
        self._closed = True
        await self.stored()
        if self._head - self._snapshot_entry >= _SNAPSHOT_AT_SLEEP:
            snapshot = Snapshot(self._head, self._state, self._size.before_last)
            await self._save(encode_snapshot(snapshot), self._head)
        if self._marker and self._state.unreachable and not self._state.open_calls:
            with suppress(Unavailable):  # A running tool could still read one.
                await self._journal.remove_blobs(self._state.unreachable)
        await persist(self.store_updates)
        if self._marker and due is not None:
            await self._put_marker(due, self._head, runtime="")
        await self.drop_marker()

    def supersedes(self, marker: Marker) -> bool:
        """Whether we have won the entry that another writer's marker names, or a later one."""
        return self._marker not in (None, marker) and marker.entry <= self._head

    async def drop_marker(self) -> None:
        if self._marker:
            # Until the index and the webhook have heard, the marker is what makes up for a crash.
            await self.store_updates()
            await self._deps.store.delete(self._marker.key)

    async def store_updates(self) -> None:
        await self._deps.updates.store_now(self._key, self._deps.store, self._deps.token)

    def notify_of(self, records: Iterable[Record]) -> None:
        """A sub-agent's parent tells of all that anybody has to act on."""
        if self._deps.updates.notifies and not self._state.delegation:
            self._deps.updates.add_notifications(self._key, notifications(self._address, records))

    async def _gather(self, batch: _PendingEntry) -> None:
        """A milestone often leads to the next within a few turns of the loop. Let them share."""
        for _ in range(_GATHER_TICKS):
            size = len(batch.records)
            await asyncio.sleep(0)
            if len(batch.records) == size:
                break

    async def _commit(self, batch: _PendingEntry) -> None:
        await self._gather(batch)
        is_alone = len(self._batches) == 1 and not batch.is_awaited
        if is_alone and turns.may_share_a_commit(batch.records[-1].milestone):
            await self._changed.wait(_WAIT_FOR_A_READ)
            await self._gather(batch)
        batch.sealed = True
        # Only at this moment is the state exactly what the journal is about to hold.
        is_due = batch.entry - self._snapshot_entry >= _SNAPSHOT_WHEN_AWAKE
        is_last = len(self._batches) == 1
        snapshot = None
        if is_due and is_last:
            snapshot = encode_snapshot(Snapshot(batch.entry, self._state, self._size.total))
        row = row_of(self._state, self._key, batch.entry) if is_last else None

        began, self.writing_since = self._deps.now(), asyncio.get_running_loop().time()
        if self._marker is None:
            # Before the first entry, or a crash could leave work that no sweep finds.
            self._marker = await self._put_marker(0, batch.entry, self._deps.runtime)
        await for_each(batch.blobs.items(), self._put_blob)
        entry = Entry(self._deps.token(), batch.records, attached=_attached(batch))
        self._size = self._size.plus(batch.records, await self._journal.append(batch.entry, entry))
        self.writing_since = None
        self._deps.store_deadline.renew()

        self._head = batch.entry
        if row:
            self._deps.updates.add_row(row.with_journal_of(self._size.total))
        self.notify_of(batch.records)
        self._batches.popleft().over.set()
        for item in batch.held:
            self._feed.publish(item)
        for callback in batch.callbacks:
            callback()
        self._deps.observer.committed(self._address, batch.records, self._deps.now() - began)
        if snapshot:
            await self._save(snapshot, batch.entry)

    async def _put_blob(self, blob: tuple[str, bytes]) -> None:
        await persist(partial(self._journal.put_blob, *blob))
        self._deps.store_deadline.renew()

    async def _put_marker(self, due: float, entry: int, runtime: str) -> Marker:
        marker = new_marker(self._address, due, entry, runtime, self._deps.token())
        await persist(partial(put_marker, self._deps.store, marker, self._address))
        self._deps.store_deadline.renew()
        return marker

    async def _save(self, snapshot: bytes, entry: int) -> None:
        with suppress(Unavailable):
            # An idle session may have moved on elsewhere, or been deleted, without our knowing.
            if not await self._journal.has(entry + 1):
                await self._journal.put_snapshot(snapshot)
        self._snapshot_entry = entry


def _attached(batch: _PendingEntry) -> int:
    """Files are left out, since they count for as long as they are in the workspace."""
    files = set()
    for _, _, milestone in batch.records if batch.blobs else ():
        if isinstance(milestone, FileWritten):
            files.add(milestone.blob)
        elif isinstance(milestone, InputAccepted):
            files.update(each.blob for each in milestone.documents)
    return sum(len(data) for name, data in batch.blobs.items() if name not in files)
