"""A protocol's chunks as server-sent events."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, ClassVar

from starlette.responses import StreamingResponse

from rayagent.serve import sse
from rayagent.serve.protocols.beats import Beat

Chunk = dict[str, Any]

RETRACTION = "\n\n[The reply broke off, and the text above is void. It starts again.]\n\n"
"""For a client that has no way to take text back."""


class Dialect:
    """One response in the making: a protocol's words for each beat."""

    headers: ClassVar[dict[str, str]] = {}
    names_events: ClassVar[bool] = False
    last_frame: ClassVar[bytes] = b""

    def opening(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def chunks(self, beat: Beat) -> Iterator[Chunk]:
        raise NotImplementedError

    def wanted(self, chunk: Chunk) -> bool:
        return True

    def stream(self, beats: AsyncIterator[Beat]) -> StreamingResponse:
        """It has no bound in bytes, as native streams have: a leg ends, and few clients resume."""
        return sse.response(self._frames(beats), self.headers)

    async def _frames(self, beats: AsyncIterator[Beat]) -> AsyncIterator[bytes]:
        yield self._encode(self.opening())
        async for beat in beats:
            yield self._encode(self.chunks(beat))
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
