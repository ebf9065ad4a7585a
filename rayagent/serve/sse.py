"""Server-sent events, with heartbeats and a bound on what a slow reader can make us hold."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any, Literal

from starlette.responses import StreamingResponse

from rayagent.concurrency import abandon
from rayagent.core.api.events import AnyEvent, Event
from rayagent.errors import RayAgentError, Unavailable
from rayagent.serve.context import AppState
from rayagent.serve.failures import ErrorDetail

MEDIA_TYPE = "text/event-stream"
HEARTBEAT_SECONDS = 10.0
MAX_STREAM_BYTES = 4 << 20
"""Serve takes whatever a replica sends, and keeps it until the client reads. It never pushes
back, so the one bound there is on a slow reader is how much a single response may carry."""
_ASSURED_BYTES = 512 << 10
"""Past this, a response goes on only while the server's shared allowance lasts. A reader that is
keeping up then connects again, and one that has stalled does not."""

_FRAMES_AHEAD = 256
_HEARTBEAT = b": keep-alive\n\n"
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class StreamInterrupted(Event):
    """The last word of a response that ends before its events do."""

    type: Literal["stream.interrupted"] = "stream.interrupted"
    resume: bool
    """Whether to connect again, and read after `cursor`."""
    error: ErrorDetail


DOCUMENTED: dict[str, Any] = {
    "description": "Events. Each `data` is an Event as JSON, and each `id` is its cursor.",
    "content": {
        MEDIA_TYPE: {
            "itemSchema": {
                "type": "object",
                "properties": {
                    "id": {"type": "string"},
                    "data": {
                        "type": "string",
                        "contentMediaType": "application/json",
                        "contentSchema": {"$ref": "#/components/schemas/Event"},
                    },
                },
            }
        }
    },
}


def event_stream(
    events: AsyncIterator[AnyEvent], after: str | None, app_state: AppState
) -> StreamingResponse:
    return response(_frames(events, after or "", app_state), {})


def response(frames: AsyncIterator[bytes], headers: dict[str, str]) -> StreamingResponse:
    chunks = with_heartbeats(frames)
    return StreamingResponse(chunks, headers=_HEADERS | headers, media_type=MEDIA_TYPE)


async def with_heartbeats(frames: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Whatever frames are ready as one chunk, and a comment whenever it has been quiet."""
    ready: asyncio.Queue[bytes] = asyncio.Queue(_FRAMES_AHEAD)

    async def pump() -> None:
        async for frame in frames:
            await ready.put(frame)

    def wake_the_reader(_: object) -> None:
        if ready.empty():
            ready.put_nowait(b"")

    pumping = asyncio.create_task(pump())
    pumping.add_done_callback(wake_the_reader)
    try:
        yield _HEARTBEAT  # Some proxies hold the headers back until a body begins.
        while not (pumping.done() and ready.empty()):
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    first = await ready.get()
            except TimeoutError:
                first = _HEARTBEAT
            yield b"".join([first, *(ready.get_nowait() for _ in range(ready.qsize()))])
        pumping.result()
    finally:
        abandon(pumping)


async def _frames(
    events: AsyncIterator[AnyEvent], cursor: str, app_state: AppState
) -> AsyncIterator[bytes]:
    sent = 0
    try:
        while True:
            async with app_state.closing.interrupts():
                event = await anext(events, None)
            if event is None:
                return
            frame = f"id: {event.cursor}\ndata: {event.model_dump_json()}\n\n".encode()
            if sent >= MAX_STREAM_BYTES or (
                sent >= _ASSURED_BYTES and not app_state.long_streams.take(len(frame))
            ):
                raise Unavailable("This response is full. Connect again.", code="stream_full")
            cursor, sent = event.cursor, sent + len(frame)
            yield frame
    except RayAgentError as error:
        last_word = StreamInterrupted(
            cursor=cursor,
            turn_id="",
            at=datetime.now(UTC),
            resume=isinstance(error, Unavailable),
            error=ErrorDetail(code=error.code, message=error.message),
        )
        yield f"data: {last_word.model_dump_json()}\n\n".encode()
