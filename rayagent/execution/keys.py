"""A turn's credentials and secrets. They are never stored, and are kept only while it lasts."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from rayagent.core.commands import Address


class Keys(Protocol):
    async def hold(self, address: Address, keys: Mapping[str, Any]) -> None:
        """Takes a command's `keys`. Returns once they would outlive the session's process."""

    async def get(self, address: Address, key_id: str, is_here: bool = True) -> Any:
        """None if it is lost. No copy is kept for a session that is not here to release it."""

    def release(self, address: Address, key_ids: Iterable[str]) -> None: ...


class LocalKeys:
    def __init__(self) -> None:
        self.held: dict[tuple[Address, str], Any] = {}

    async def hold(self, address: Address, keys: Mapping[str, Any]) -> None:
        self.held.update({(address, key_id): key for key_id, key in keys.items()})

    async def get(self, address: Address, key_id: str, is_here: bool = True) -> Any:
        return self.held.get((address, key_id))

    def release(self, address: Address, key_ids: Iterable[str]) -> None:
        for key_id in key_ids:
            self.held.pop((address, key_id), None)
