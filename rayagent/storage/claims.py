"""The records of one claim, as they are stored."""

from dataclasses import dataclass
from functools import cache

from pydantic import ConfigDict, TypeAdapter

from rayagent.core.claims import ClaimRecord
from rayagent.errors import JournalError
from rayagent.storage.formats import FORMAT
from rayagent.storage.layout import CLAIMS, tenant_prefix
from rayagent.storage.registers import Register
from rayagent.storage.store import Store

_CLAIM_FORMAT = 2


@dataclass(frozen=True)
class _Stored:
    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: int
    claim: ClaimRecord


class Claim:
    def __init__(self, store: Store, tenant: str, key: str) -> None:
        prefix = f"{tenant_prefix(tenant)}{CLAIMS}{key}/"
        self._register, self._where = Register(store, prefix), f"{store.url}/{prefix}"

    async def last(self) -> tuple[int, ClaimRecord | None]:
        number = await self._register.latest()
        return number, await self._read(number) if number else None

    async def last_about(self, call_id: str) -> tuple[int, ClaimRecord | None]:
        number, record = await self.last()
        while record and record.call != call_id:
            number -= 1
            record = await self._read(number) if number else None
        return number, record

    async def add(self, number: int, record: ClaimRecord) -> ClaimRecord:
        """The record of that number: this one, or another's that came first."""
        data = _adapter().dump_json(_Stored(_CLAIM_FORMAT, record), exclude_defaults=True)
        stored = await self._register.write(number, data)
        return record if stored == data else self._decode(stored)

    async def _read(self, number: int) -> ClaimRecord:
        return self._decode(await self._register.read(number) or b"")

    def _decode(self, data: bytes) -> ClaimRecord:
        try:
            stored = _adapter().validate_json(data)
        except ValueError:
            stored = None
        if stored is None or stored.format > FORMAT:
            raise JournalError(
                f"The claim at {self._where} is damaged, or is from a newer rayagent. Restore it, "
                "or upgrade."
            )
        return stored.claim


@cache
def _adapter() -> TypeAdapter[_Stored]:
    return TypeAdapter(_Stored)
