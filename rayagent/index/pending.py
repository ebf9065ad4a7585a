"""What one process has committed, and the index and the webhook have yet to hear of."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rayagent.core.api.notifications import Notification
from rayagent.index import segments
from rayagent.index.rows import Row
from rayagent.storage import outbox
from rayagent.storage.store import Store


class Receipt(NamedTuple):
    entries: dict[str, int]
    notifications: list[str]


class Updates(NamedTuple):
    rows: list[Row]
    notifications: list[Notification]

    @classmethod
    def joined(cls, parts: Iterable["Updates"]) -> "Updates":
        whole = cls([], [])
        for part in parts:
            whole.rows.extend(part.rows)
            whole.notifications.extend(part.notifications)
        return whole

    @property
    def receipt(self) -> Receipt:
        entries = {each.key: each.entry for each in self.rows}
        return Receipt(entries, [each.id for each in self.notifications])

    async def put(self, store: Store, token: Callable[[], str]) -> None:
        if self.notifications:
            await outbox.put(store, self.notifications, token())
        await segments.put(store, self.rows, token)


class PendingUpdates:
    def __init__(self, notifies: bool = False) -> None:
        self.notifies = notifies
        """Whether there is a webhook."""
        self._rows: dict[str, Row] = {}
        self._notifications: dict[str, tuple[str, Notification]] = {}
        self._storing = asyncio.Lock()

    def add_row(self, row: Row) -> None:
        if row.key not in self._rows or self._rows[row.key].entry < row.entry:
            self._rows[row.key] = row

    def add_notifications(self, key: str, notifications: Iterable[Notification]) -> None:
        self._notifications |= {each.id: (key, each) for each in notifications}

    def peek(self, tenant: str | None = None) -> Updates:
        """They stay until `remove` says that they are stored."""
        if tenant is None:
            return Updates([*self._rows.values()], [e for _, e in self._notifications.values()])
        # The row of a deleted session names no tenant.
        return Updates([e for e in self._rows.values() if e.tenant == tenant or not e.session], [])

    def remove(self, stored: Receipt) -> None:
        for key, entry in stored.entries.items():
            if key in self._rows and self._rows[key].entry <= entry:
                del self._rows[key]
        for id in stored.notifications:
            self._notifications.pop(id, None)

    async def store_now(self, key: str, store: Store, token: Callable[[], str]) -> None:
        """For a session that cannot wait for the next collection. The others' come along."""
        if self._has(key):
            async with self._storing:
                if self._has(key):
                    await self._store(store, token)

    async def store_all(self, store: Store, token: Callable[[], str]) -> bool:
        """Returns whether there was anything."""
        async with self._storing:
            return await self._store(store, token)

    async def _store(self, store: Store, token: Callable[[], str]) -> bool:
        await (updates := self.peek()).put(store, token)
        self.remove(updates.receipt)
        return any(updates)

    def _has(self, key: str) -> bool:
        return key in self._rows or any(whose == key for whose, _ in self._notifications.values())
