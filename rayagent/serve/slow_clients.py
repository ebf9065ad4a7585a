"""Bounds on the time and the memory that clients can take up by being slow."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

_STALLED_AFTER = 20.0
_SLOWEST_BYTES_A_SECOND = 8 << 10


class CutOff(Exception):
    """The transfer was too slow, or had to make room."""


@dataclass(eq=False)
class Transfer:
    _all: "Transfers"
    timeout: asyncio.Timeout
    began: float
    held: int = 0
    moved: int = 0

    def hold(self, size: int) -> None:
        self._all.add(self, size)

    def progress(self, size: int) -> None:
        self.moved += size
        now = asyncio.get_running_loop().time()
        # The second bound is for a client that sends a byte now and then.
        earned = min(now, self.began + self.moved / _SLOWEST_BYTES_A_SECOND)
        self._all.postpone(self, earned + _STALLED_AFTER)


class Transfers:
    """Bodies on their way in or out. Past the limit, those that began first are cut off.

    To refuse the newest instead would let a few stalled clients shut out all the others.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._held = max_bytes, 0
        self._open: dict[Transfer, None] = {}

    @asynccontextmanager
    async def one(self) -> AsyncIterator[Transfer]:
        try:
            async with asyncio.timeout(_STALLED_AFTER) as timeout:
                transfer = Transfer(self, timeout, asyncio.get_running_loop().time())
                self._open[transfer] = None
                try:
                    yield transfer
                finally:
                    self._close(transfer)
        except TimeoutError:
            raise CutOff from None

    def add(self, transfer: Transfer, size: int) -> None:
        if transfer not in self._open:
            raise CutOff
        transfer.held += size
        self._held += size
        while self._held > self._max_bytes and self._held > transfer.held:
            oldest = next(each for each in self._open if each.held)
            self.postpone(oldest, 0)
            self._close(oldest)

    def postpone(self, transfer: Transfer, until: float) -> None:
        if transfer in self._open and not transfer.timeout.expired():
            transfer.timeout.reschedule(until)

    def _close(self, transfer: Transfer) -> None:
        if transfer in self._open:
            del self._open[transfer]
            self._held -= transfer.held
