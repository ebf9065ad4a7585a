"""What rayagent needs of an object store."""

from typing import Protocol


class Store(Protocol):
    """Bytes under slash-separated keys, durable once a call returns.

    A store travels to other processes by pickle, with its credentials. Trouble that may pass
    raises `Unavailable`, and a write that raised may still have landed, or land later. Trouble
    that will not pass (no bucket, no permission) raises `ConfigError`.
    """

    @property
    def url(self) -> str:
        """Names this store from any working directory, and holds no secret."""

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, data: bytes) -> None:
        """Write or replace the object, all at once."""

    async def create(self, key: str, data: bytes) -> bool:
        """Write the object unless the key is taken. False may mean taken by this very call."""

    async def copy(self, source: str, target: str) -> None:
        """Inside the store, if there is such an object. Only for objects that never change."""

    async def delete(self, key: str) -> None:
        """Remove the object, if there is one."""

    async def keys(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        """Whole keys under `prefix`, which ends in a slash, that sort after `after`, in order."""

    async def folders(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        """The bare names one level under `prefix` that follow the name `after`, in key order."""
