"""How long a caller is kept waiting for the store."""

import asyncio
from collections.abc import Awaitable

_IN_SILENCE = 8.0
_IN_A_QUEUE = 90.0


class StoreDeadline:
    """Shared by a process's sessions. While others get answers the store is busy and not down,
    so each answer moves every caller's deadline back."""

    def __init__(self) -> None:
        self._answered_at = 0.0

    def renew(self) -> None:
        self._answered_at = asyncio.get_running_loop().time()

    def left(self, since: float) -> float:
        """For a wait that began then, by the event loop's clock."""
        until = min(max(since, self._answered_at) + _IN_SILENCE, since + _IN_A_QUEUE)
        return until - asyncio.get_running_loop().time()

    async def wait_for(self, storing: Awaitable[None]) -> None:
        """Raises TimeoutError."""
        loop = asyncio.get_running_loop()
        since = loop.time()
        timer: asyncio.TimerHandle

        def look_again() -> None:
            nonlocal timer
            if (left := self.left(since)) > 0:
                timer = loop.call_later(left + 0.001, look_again)
            else:
                deadline.reschedule(loop.time())

        timer = loop.call_later(_IN_SILENCE, look_again)
        try:
            async with asyncio.timeout(None) as deadline:
                await storing
        finally:
            timer.cancel()
