"""One session's journal: numbered, immutable entries, with its snapshot and blobs beside them."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

from rayagent.concurrency import for_each
from rayagent.core.fold import apply
from rayagent.core.milestones import Position, Record, SessionDeleted
from rayagent.core.state import State
from rayagent.errors import JournalError, Unavailable
from rayagent.storage import codec
from rayagent.storage.codec import Entry, Snapshot
from rayagent.storage.layout import entry_name, entry_number
from rayagent.storage.retrying import pauses, persist
from rayagent.storage.store import Store

_FIRST_PAGE, _LARGEST_PAGE = 16, 512
_ERASED_AT_ONCE = 32


class Fenced(Exception):
    """Another writer took the next entry. All that was built on the old state is void."""


class Size(NamedTuple):
    """The bytes of a session's entries since it was last deleted, with what is attached to them."""

    total: int = 0
    before_last: int = 0

    def plus(self, records: Sequence[Record], size: int) -> "Size":
        before = 0 if records and isinstance(records[0].milestone, SessionDeleted) else self.total
        return Size(before + size, before)


class Erasure(NamedTuple):
    """What the owner who deletes a session knows of its entries, which spares reading them."""

    first: int
    """Those before it were erased with an earlier session."""
    needing_tokens: frozenset[int]


@dataclass(frozen=True, slots=True)
class Loaded:
    state: State
    head: Position
    """The last stored milestone."""
    snapshot_entry: int
    size: Size


class Journal:
    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._entries = f"{prefix}journal/"
        self._snapshot = f"{prefix}snapshot.gz"
        self._blobs = f"{prefix}blobs/"

    async def append(self, number: int, entry: Entry) -> int:
        """Win the key and return its size, or raise `Fenced`. It waits out an outage."""
        key, data = self._key(number), codec.encode_entry(entry)
        waits = pauses()
        while True:
            with suppress(Unavailable):
                if await self._store.create(key, data):
                    return len(data) + entry.attached
            # A refusal or a timeout can follow our own write whose reply was lost. Only the
            # token tells. While the key is absent nothing is decided: the write may yet land.
            with suppress(Unavailable):
                if (stored := await self._store.get(key)) is not None:
                    if self._decode(stored, number).token == entry.token:
                        return len(data) + entry.attached
                    raise Fenced
            await asyncio.sleep(next(waits))

    async def has(self, number: int) -> bool:
        return await self._store.get(self._key(number)) is not None

    async def load(self) -> Loaded:
        snapshot = await self._read_snapshot()
        state, head, size = snapshot.state, Position(snapshot.entry, 0), Size(snapshot.size)
        # From the snapshot's own entry, to be sure that the journal still reaches it.
        async for entries in self._entries_from(max(head.entry, 1), _LARGEST_PAGE):
            for entry in entries:
                size = size.plus(entry.records, entry.size)
                for record in entry.records:
                    if record.position.entry > snapshot.entry:
                        self._apply(state, record)
                    head = record.position
        if head.entry and not head.offset:
            raise codec.damaged(self._where(head.entry), "is missing")
        return Loaded(state, head, snapshot.entry, size)

    async def pages(
        self, after: Position, size: int = _FIRST_PAGE
    ) -> AsyncGenerator[list[Record], None]:
        """Every record after a position, a page at a time. Deleted contents are passed over."""
        async for entries in self._entries_from(max(after.entry, 1), size):
            yield [each for entry in entries for each in entry.records if each.position > after]

    async def _entries_from(self, first: int, size: int) -> AsyncGenerator[list[Entry], None]:
        while True:
            keys = await self._store.keys(self._entries, after=self._key(first - 1), limit=size)
            last = max((entry_number(key) or 0 for key in keys), default=0)
            if last < first:
                return
            # By number and not by the listing, which may miss an entry written while it ran.
            numbers = range(first, min(last, first + size - 1) + 1)
            entries = await asyncio.gather(*map(self._read, numbers))
            if tombstone := max(entry.erased_by for entry in entries):
                first = tombstone
                continue
            yield entries
            if len(keys) < size and numbers[-1] == last:
                return
            first, size = numbers.stop, min(4 * size, _LARGEST_PAGE)

    async def record_at(self, position: Position) -> Record | None:
        data = await self._store.get(self._key(position.entry))
        records = self._decode(data, position.entry).records if data is not None else ()
        return next((each for each in records if each.position == position), None)

    async def put_snapshot(self, data: bytes) -> None:
        await self._store.put(self._snapshot, data)

    async def put_blob(self, name: str, data: bytes) -> None:
        await self._store.put(self._blobs + name, data)

    async def blob(self, name: str) -> bytes | None:
        return await self._store.get(self._blobs + name)

    async def copy_blobs(self, source: "Journal", names: Mapping[str, str]) -> None:
        """From their names there to their names here. No byte passes through this process."""

        async def copy(name: str) -> None:
            await self._store.copy(source._blobs + name, self._blobs + names[name])

        await for_each(names, copy)

    async def remove_blobs(self, names: Collection[str]) -> None:
        keys = await self._store.keys(self._blobs)
        await for_each(
            [k for k in keys if k.removeprefix(self._blobs) in names], self._store.delete
        )

    async def erase(self, tombstone: int, known: Erasure | None = None) -> None:
        """Empty all that came before a tombstone. Safe to repeat from any point.

        The keys stay: were one removed, a stalled writer could create it again, and believe that
        it still owns the session.
        """

        async def erase(number: int) -> None:
            keeps_token = known is None or number in known.needing_tokens
            await persist(partial(self._erase, number, tombstone, keeps_token))

        await for_each(range(known.first if known else 1, tombstone), erase)
        keys = await persist(partial(self._store.keys, self._blobs))
        old = [k for k in keys if int(k.removeprefix(self._blobs).partition("-")[0]) < tombstone]
        await for_each(old, lambda key: persist(partial(self._store.delete, key)))
        await persist(partial(self._store.delete, self._snapshot))

    async def erase_damaged(self, token: str, at: float) -> None:
        """Delete a journal too damaged to load, which leaves it one that loads as just deleted."""
        keys = await self._store.keys(self._entries)
        # The snapshot may be all that tells of entries that went missing from the end.
        known = [(await self._read_snapshot()).entry, *filter(None, map(entry_number, keys))]
        for number in count(max(known) + 1):
            tombstone = Record(Position(number, 1), at, SessionDeleted())
            with suppress(Fenced):
                await self.append(number, Entry(token, [tombstone]))
                break
        await self.erase(number)

    async def _read_snapshot(self) -> Snapshot:
        data = await self._store.get(self._snapshot)
        return (data and codec.decode_snapshot(data)) or Snapshot(0, State())

    async def _erase(self, number: int, tombstone: int, keeps_token: bool) -> None:
        token = ""
        if keeps_token:  # For a writer that is still finding out whether it won this key.
            with suppress(JournalError):
                token = (await self._read(number)).token
        await self._store.put(self._key(number), codec.encode_entry(Entry(token, (), tombstone)))

    async def _read(self, number: int) -> Entry:
        data = await self._store.get(self._key(number))
        if data is None:
            raise codec.damaged(self._where(number), "is missing")
        return self._decode(data, number)

    def _apply(self, state: State, record: Record) -> None:
        try:
            apply(state, record)
        except (AssertionError, LookupError, StopIteration, ValueError) as error:
            where = self._where(record.position.entry)
            raise codec.damaged(where, "does not follow from the entries before it") from error

    def _decode(self, data: bytes, number: int) -> Entry:
        return codec.decode_entry(data, number, self._where(number))

    def _key(self, number: int) -> str:
        return self._entries + entry_name(number)

    def _where(self, number: int) -> str:
        return f"Journal entry {self._store.url}/{self._key(number)}"
