"""From the bytes of a response to its JSON events.

The content type is ignored: servers label event streams as JSON, and answer a request for a stream
with one JSON document.
"""

from collections.abc import Iterator

from rayagent.models.faults import malformed, not_a_reply, too_large
from rayagent.models.lenient_json import Json, parse

MAX_EVENT_BYTES = 16 << 20
DONE: Json = {"type": "[DONE]"}
"""Stands for `data: [DONE]`. Compare by identity."""

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_FIELDS = (b"data", b"event", b"id", b"retry", b"error", b"")


class EventParser:
    """Gives the same events however the bytes are divided."""

    def __init__(self) -> None:
        self.is_document = False
        """The body is bare JSON and no event stream."""
        self._recognised = False
        self._line = bytearray()
        self._after_cr = False
        self._held = bytearray()
        """JSON that spans lines, until its event or the body ends."""
        self._is_error = False

    def feed(self, chunk: bytes) -> Iterator[Json]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # Bytes split at CR and LF alone. Text would also split at U+2028, which JSON may hold.
        lines = chunk.splitlines()
        unfinished = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        for line in lines:
            yield from self._read_line(line)
        self._line += unfinished
        if len(self._line) + len(self._held) > MAX_EVENT_BYTES:
            raise too_large(f"a single event of more than {MAX_EVENT_BYTES >> 20} MiB")

    def close(self) -> Iterator[Json]:
        """The events left when the body has ended."""
        yield from self._read_line(bytes(self._line))
        yield from self._release()

    def _read_line(self, line: bytes) -> list[Json]:
        if self.is_document:
            return self._read_data(line)
        line = line.removeprefix(_BYTE_ORDER_MARK).strip()
        if not line:
            events = self._release()
            self._is_error = False
            return events
        name, _, value = line.partition(b":")
        if name == b"data":
            self._recognised = True
            return self._read_data(value.lstrip())
        if name == b"event":
            self._is_error = value.lstrip() == b"error"
        elif name == b"error":  # Older llama.cpp.
            self._is_error = True
            return self._read_data(value.lstrip())
        elif line.startswith((b"{", b"[")):
            self.is_document = not self._recognised
            return self._read_data(line)
        elif not self._recognised and name not in _FIELDS:
            raise not_a_reply(line.decode(errors="replace"))
        return []

    def _read_data(self, data: bytes) -> list[Json]:
        if not self._held:
            if data == b"[DONE]":
                return [DONE]
            if not data.startswith((b"{", b"[")):
                # Anything else is a keep-alive, in one of many spellings.
                return [{"error": data.decode(errors="replace")}] if self._is_error else []
            try:
                # Not waiting for the blank line, which some servers leave out.
                return self._decode(data)
            except ValueError:
                pass
        self._held += data + b"\n"
        return []

    def _release(self) -> list[Json]:
        if not self._held:
            return []
        data, self._held = self._held, bytearray()
        try:
            return self._decode(data)
        except ValueError:
            raise malformed(data.decode(errors="replace")) from None

    def _decode(self, data: bytes | bytearray) -> list[Json]:
        value = parse(data)
        items = value if isinstance(value, list) else [value]
        return [
            {"error": item} if self._is_error and "error" not in item else item
            for item in items
            if isinstance(item, dict)
        ]
