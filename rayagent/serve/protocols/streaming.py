"""A protocol's chunks as server-sent events."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, ClassVar

from starlette.responses import StreamingResponse

from rayagent.serve import sse
from rayagent.serve.protocols.stream_parts import StreamPart

Chunk = dict[str, Any]

RETRACTION = "\n\n[The reply broke off, and the text above is void. It starts again.]\n\n"
"""For a client that has no way to take text back."""


class Dialect:
    """Encodes the stream parts of one response as a protocol's chunks."""

    headers: ClassVar[dict[str, str]] = {}
    names_events: ClassVar[bool] = False
    """Whether each frame has an `event:` line with the chunk's type."""
    last_frame: ClassVar[bytes] = b""

    def opening(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def chunks(self, part: StreamPart) -> Iterator[Chunk]:
        raise NotImplementedError

    def wanted(self, chunk: Chunk) -> bool:
        return True

    def stream(self, parts: AsyncIterator[StreamPart]) -> StreamingResponse:
        """Unlike a native stream it has no byte limit: a segment ends, and few clients resume."""
        return sse.response(self._frames(parts), self.headers)

    async def _frames(self, parts: AsyncIterator[StreamPart]) -> AsyncIterator[bytes]:
        yield self._encode(self.opening())
        async for part in parts:
            yield self._encode(self.chunks(part))
        yield self.last_frame

    def _encode(self, chunks: Iterator[Chunk]) -> bytes:
        return "".join(
            (f"event: {chunk['type']}\n" if self.names_events else "")
            + f"data: {as_json(chunk)}\n\n"
            for chunk in chunks
            if self.wanted(chunk)
        ).encode()


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
