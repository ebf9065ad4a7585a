"""A turn's credentials and secrets, on a cluster. They live in memory, so they live in copies.

The session's actor has one while the session is there. The directory has one for the next actor,
and passes it on to the deployment's clients. Actors and clients give theirs to a directory that has
restarted. When the turn ends, the session releases the key, and every copy goes.
"""

import asyncio
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from rayagent.concurrency import Notifier, Tasks
from rayagent.core.commands import Address
from rayagent.errors import RayAgentError
from rayagent.placement.interfaces import DirectoryCalls, DirectoryClient, KeyChange, KeyTable
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.store import Store

_RESTORED_WITHIN = 5.0
_AUDIT_EVERY = 3600.0


def apply(table: KeyTable, change: KeyChange) -> None:
    address, keys = change
    merged = {**table.pop(address, {}), **keys}
    if kept := {key_id: key for key_id, key in merged.items() if key is not None}:
        table[address] = kept


class ActorKeys:
    """A session actor's `Keys`."""

    def __init__(self, directory: DirectoryClient) -> None:
        self.table: KeyTable = {}
        self._directory, self._tasks = directory, Tasks()

    async def hold(self, address: Address, keys: Mapping[str, bytes]) -> None:
        apply(self.table, (address, keys))
        await self._directory.call(DirectoryCalls.change_keys, (address, keys))

    async def get(self, address: Address, key_id: str, is_here: bool = True) -> Any:
        key = self.table.get(address, {}).get(key_id)
        key = key or await self._directory.call(DirectoryCalls.key, address, key_id)
        if key and is_here:
            apply(self.table, (address, {key_id: key}))
        return pickle.loads(key) if key else None

    def release(self, address: Address, key_ids: Iterable[str]) -> None:
        change = address, dict.fromkeys(key_ids)
        apply(self.table, change)
        self._tasks.start(self._directory.call(DirectoryCalls.change_keys, change))

    def restore(self) -> None:
        """For a directory that may be new."""
        if self.table:
            self._tasks.start(self._directory.call(DirectoryCalls.restore_keys, self.table))


class DirectoryKeys:
    def __init__(self, store: Store) -> None:
        self.table: KeyTable = {}
        self._store, self._changed, self._tasks = store, Notifier(), Tasks()
        self._listeners: list[Callable[[KeyChange], None]] = []
        self._restored_by = asyncio.get_running_loop().time() + _RESTORED_WITHIN

    def change(self, change: KeyChange) -> None:
        apply(self.table, change)
        self._changed.notify()
        for listener in self._listeners:
            listener(change)

    def restore(self, copy: KeyTable) -> None:
        for address, keys in copy.items():
            if keys.keys() - self.table.get(address, {}).keys():
                self.change((address, keys))
                self._tasks.start(self._audit(address))  # Its holder may have missed a release.

    def keep_if_used(self, address: Address, keys: Mapping[str, bytes]) -> None:
        """For a command that no actor has taken, so that none would release its keys."""
        if keys:
            self.change((address, keys))
            self._tasks.start(self._audit(address))

    async def get(self, address: Address, key_id: str) -> bytes | None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._restored_by):
                while key_id not in self.table.get(address, {}):
                    await self._changed.wait()
        return self.table.get(address, {}).get(key_id)

    @contextmanager
    def copied_to(self, listener: Callable[[KeyChange], None]) -> Iterator[None]:
        for change in self.table.items():
            listener(change)
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def audit_for_ever(self) -> None:
        """For turns that ended without a release: in another runtime, or as their actor died."""
        while True:
            await asyncio.sleep(_AUDIT_EVERY)
            await self.audit_all()

    async def audit_all(self) -> None:
        for address in list(self.table):
            await self._audit(address)

    async def _audit(self, address: Address) -> None:
        """Drop the keys that the journal does not name.

        One that is dropped before its input is stored comes back, because the driver sends it again
        after the commit. If the table changes while the journal is read, it is read again.
        """
        with suppress(RayAgentError):
            while held := self.table.get(address):
                in_use = (await Journal(self._store, session_prefix(address)).load()).state.key_ids
                if self.table.get(address) is held:
                    return self.change((address, dict.fromkeys(held.keys() - in_use)))
        return None
