"""One stream of events, over as many responses as it takes."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import httpx

from rayagent.client import decoding
from rayagent.client.connection import Backoff, Connection
from rayagent.client.failures import by_code, not_our_api
from rayagent.core.api.events import AnyEvent
from rayagent.errors import Unavailable

_MEDIA_TYPE = "text/event-stream"
_HEALTHY_SECONDS = 1.0

IsOver = Callable[[str | None], Awaitable[bool]]
"""Given the type of a response's last event, if it had any. A proxy can end a response as neatly
as the server does, so its end alone proves nothing."""


async def resuming(
    connection: Connection, path: str, query: dict[str, Any], after: str | None, is_over: IsOver
) -> AsyncIterator[AnyEvent]:
    backoff = Backoff(connection.max_wait)
    while True:
        last: str | None = None
        opened_at: float | None = None
        params = query | ({"after": after} if after else {})
        try:
            attempt = connection.attempt(
                "GET", path, params=params, headers={"accept": _MEDIA_TYPE}
            )
            async with attempt as response, aclosing(_frames(response, connection.url)) as frames:
                opened_at = time.monotonic()
                async for frame in frames:
                    if frame["type"] == "stream.interrupted":
                        raise _interruption(frame)
                    after, last = frame["cursor"], frame["type"]
                    if event := decoding.event(frame):
                        yield event
            trouble = Unavailable(f"{connection.url} keeps ending a stream.", code="unreachable")
        except Unavailable as error:
            trouble = error
        else:
            if await is_over(last):
                return
        # A quiet stream that was open for a while shows too that the last outage had ended.
        lasted = opened_at is not None and time.monotonic() - opened_at > _HEALTHY_SECONDS
        if last or (lasted and trouble.code != "store_unavailable"):
            backoff.reset()
        if not last:
            await backoff.pause(trouble)


async def _frames(response: httpx.Response, url: str) -> AsyncGenerator[dict[str, Any]]:
    """Only whole lines count, so an event that is cut in half comes again after the resume."""
    if not response.headers.get("content-type", "").startswith(_MEDIA_TYPE):
        raise not_our_api(url, "something other than events")
    # Bytes, because text would also be split at U+2028, which JSON may hold.
    unfinished = bytearray()
    async for chunk in response.aiter_bytes():
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    yield json.loads(line.removeprefix(b"data:"))


def _interruption(frame: dict[str, Any]) -> Exception:
    code, message = frame["error"]["code"], frame["error"]["message"]
    return Unavailable(message, code=code) if frame["resume"] else by_code(code, message)
