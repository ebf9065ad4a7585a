"""Credentials that came with a turn. They are never stored, and are kept only while it lasts."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from rayagent.core.commands import Address
from rayagent.models.credentials import Credentials


class Keys(Protocol):
    async def hold(self, address: Address, keys: Mapping[str, Any]) -> None:
        """Takes `Send.keys`. Returns once they would outlive the session's process."""

    async def get(self, address: Address, key_id: str) -> Credentials | None: ...

    def release(self, address: Address, key_ids: Iterable[str]) -> None: ...


class LocalKeys:
    def __init__(self) -> None:
        self.held: dict[tuple[Address, str], Credentials] = {}

    async def hold(self, address: Address, keys: Mapping[str, Credentials]) -> None:
        self.held.update({(address, key_id): key for key_id, key in keys.items()})

    async def get(self, address: Address, key_id: str) -> Credentials | None:
        return self.held.get((address, key_id))

    def release(self, address: Address, key_ids: Iterable[str]) -> None:
        for key_id in key_ids:
            self.held.pop((address, key_id), None)
