"""Bounds on the time and the memory that clients can take up by being slow."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from starlette.requests import ClientDisconnect
from starlette.types import Message, Send

from rayagent.errors import Unavailable

_UPLOAD_STALLS_AFTER = 20.0
_SLOWEST_BYTES_A_SECOND = 8 << 10
_DOWNLOAD_STALLS_AFTER, _WHEN_SHORT_OF_ROOM = 120.0, 5.0
_SLICE = 128 << 10


class Uploads:
    """Bodies on their way in. Past the limit, the one that has been quiet longest is given up.

    To refuse the newest instead would let a few stalled clients shut out all the others.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._held = max_bytes, 0
        self._sizes: dict[asyncio.Timeout, int] = {}
        """The quietest comes first."""

    async def read(self, stream: AsyncIterator[bytes], check: Callable[[int], None]) -> bytes:
        """`check` is given the size so far, and may raise."""
        clock = asyncio.get_running_loop().time
        began, chunks, size = clock(), [], 0
        try:
            async with asyncio.timeout(_UPLOAD_STALLS_AFTER) as timeout:
                async for chunk in stream:
                    if size and timeout not in self._sizes:  # It was given up as this arrived.
                        raise TimeoutError
                    check(size := size + len(chunk))
                    chunks.append(chunk)
                    # The rate is for a client that sends a byte now and then.
                    earned = min(clock(), began + size / _SLOWEST_BYTES_A_SECOND)
                    timeout.reschedule(earned + _UPLOAD_STALLS_AFTER)
                    self._hold(timeout, size)
            return b"".join(chunks)
        except TimeoutError:
            raise Unavailable(
                "The request's body stalled, or too many large ones arrived at once. Nothing was "
                "stored; send it again.",
                code="request_timeout",
            ) from None
        finally:
            self._release(timeout)
            chunks.clear()  # An exception's traceback would keep them until the next collection.

    def _hold(self, timeout: asyncio.Timeout, size: int) -> None:
        self._release(timeout)
        while self._sizes and self._held + size > self._max_bytes:
            self._release(quietest := next(iter(self._sizes)))
            if not quietest.expired():
                quietest.reschedule(0)
        self._sizes[timeout] = size
        self._held += size

    def _release(self, timeout: asyncio.Timeout) -> None:
        self._held -= self._sizes.pop(timeout, 0)


class Downloads:
    """Bodies on their way out. Past the limit, a reader that stalls is soon cut off."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._held = max_bytes, 0

    async def send(self, send: Send, message: Message) -> None:
        """In slices, since a server takes any one message whole, and only then waits for room."""
        body, has_more = message.get("body", b""), message.get("more_body", False)
        if not body:
            return await send(message)
        self._held += len(body)
        try:
            for start in range(0, len(body), _SLICE):
                is_short = self._held > self._max_bytes
                more = has_more or start + _SLICE < len(body)
                piece = {**message, "body": body[start : start + _SLICE], "more_body": more}
                async with asyncio.timeout(
                    _WHEN_SHORT_OF_ROOM if is_short else _DOWNLOAD_STALLS_AFTER
                ):
                    await send(piece)
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            self._held -= len(body)
        return None


class TokenBucket:
    """Bytes that all responses share, and that come back at a steady rate."""

    def __init__(self, most: int, a_second: int) -> None:
        self._most, self._a_second = most, a_second
        self._left, self._counted_at = float(most), time.monotonic()

    def take(self, size: int) -> bool:
        """False, taking nothing, once it is used up."""
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._counted_at) * self._a_second)
        self._counted_at = now
        if has_some := self._left > 0:
            self._left -= size
        return has_some
