"""A value that many writers change in turn, with nothing but the conditional PUT."""

from rayagent.errors import Unavailable
from rayagent.storage.store import Store

_LAST = 999_999_999_999


class Register:
    """Each version is an object. They are named in falling order, so the latest is listed first."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix

    async def latest(self) -> int:
        """Versions count from 1, so this is 0 while there is none."""
        keys = await self._store.keys(self._prefix, limit=1)
        return _LAST - int(keys[0].removeprefix(self._prefix).removesuffix(".json")) if keys else 0

    async def read(self, version: int) -> bytes | None:
        return await self._store.get(self._key(version)) if version else None

    async def write(self, version: int, data: bytes) -> bytes:
        """What that version is: this data, or that of a writer who came first."""
        if await self._store.create(self._key(version), data):
            return data
        if (stored := await self.read(version)) is None:
            raise Unavailable("Another write to the store is still on its way. Try again.")
        return stored

    def _key(self, version: int) -> str:
        return f"{self._prefix}{_LAST - version:012d}.json"
