"""A small HTTP server on loopback that can misbehave on purpose, in a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, cast

import orjson

_POLL_SECONDS = 0.005


@dataclass(eq=False)
class Request:
    """A request as the server received it."""

    method: str
    path: str
    headers: dict[str, str] = field(repr=False)
    """With names in lower case."""
    body: bytes
    connection: int
    """Which of the server's connections it came on, counted from 1."""
    abandoned: bool = False
    """The client hung up before the response was complete."""

    @cached_property
    def json(self) -> Any:
        return orjson.loads(self.body)

    @property
    def protocol(self) -> str:
        """`chat`, `messages` or `responses`."""
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        if endpoint == "messages" or endpoint.endswith(":streamRawPredict"):
            return "messages"
        return "responses" if endpoint == "responses" else "chat"

    @property
    def messages(self) -> list[dict[str, Any]]:
        """For Responses, which has none, its instructions and input in the form of Chat's."""
        if self.protocol == "responses":
            return _as_chat(self.json)
        return cast(list[dict[str, Any]], self.json["messages"])


def _as_chat(body: dict[str, Any]) -> list[dict[str, Any]]:
    instructions = body.get("instructions")
    messages: list[dict[str, Any]] = []
    messages += [{"role": "system", "content": instructions}] if instructions else []
    for item in body["input"]:
        match item:
            case {"role": "assistant", "content": list(parts)}:
                text = "".join(part["text"] for part in parts)
                messages.append({"role": "assistant", "content": text})
            case {"role": role, "content": content}:
                messages.append({"role": role, "content": content})
            case {"type": "function_call", "call_id": call_id}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case {"type": "function_call_output", "call_id": call_id, "output": output}:
                messages.append({"role": "tool", "tool_call_id": call_id, "content": output})
    return messages


class Break(Enum):
    HANG = auto()
    """Send nothing more, until the client hangs up."""
    DROP = auto()
    """Close the connection in the middle of the response."""


Part = bytes | float | threading.Event | Break
"""A chunk to send, seconds to wait, an event to wait for, or the end of good behaviour."""


@dataclass(frozen=True)
class Response:
    parts: Iterable[Part]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class Server:
    def __init__(self, handle: Callable[[Request], Response]) -> None:
        self.handle = handle
        self.connections: set[_Connection] = set()
        self.accepted = 0
        self._watchers: dict[threading.Event, asyncio.Task[None]] = {}
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.port: int = self._socket.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="scripted-model", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def wait_for(self, event: threading.Event) -> None:
        # One poller an event, however many streams it holds.
        async def watch() -> None:
            while not event.is_set():
                await asyncio.sleep(_POLL_SECONDS)
            del self._watchers[event]

        if event not in self._watchers:
            self._watchers[event] = asyncio.create_task(watch())
        await asyncio.shield(self._watchers[event])

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        listener = await self._loop.create_server(
            lambda: _Connection(self), sock=self._socket, backlog=socket.SOMAXCONN
        )
        await self._stopping.wait()
        listener.close()
        while self.connections:
            for connection in self.connections:
                connection.abort()
            await asyncio.sleep(0)


class _Connection(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._received = bytearray()
        self._answering: Request | None = None
        self._task: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server.connections.add(self)
        self._server.accepted += 1
        self._number = self._server.accepted

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        if self._answering:
            self._answering.abandoned = True
        if self._task:
            self._task.cancel()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def abort(self) -> None:
        self._answering = None
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received += data
        if request := self._take_request():
            self._answering = request
            self._task = asyncio.create_task(self._send(self._server.handle(request)))

    def _take_request(self) -> Request | None:
        head_end = self._received.find(b"\r\n\r\n")
        if head_end < 0:
            return None
        start_line, *lines = self._received[:head_end].decode("latin-1").split("\r\n")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        end = head_end + 4 + int(headers.get("content-length", 0))
        if len(self._received) < end:
            return None
        body = bytes(self._received[head_end + 4 : end])
        del self._received[:end]
        method, path, _ = start_line.split(" ")
        return Request(method, path, headers, body, self._number)

    async def _send(self, response: Response) -> None:
        headers = {**response.headers, "transfer-encoding": "chunked"}
        lines = [f"HTTP/1.1 {response.status} Scripted", *map(": ".join, headers.items())]
        self._transport.write("\r\n".join([*lines, "", ""]).encode())
        for part in response.parts:
            if part is Break.DROP:
                self._answering = None
                self._transport.close()
                return
            await self._play(part)
        self._answering = None
        self._transport.write(b"0\r\n\r\n")

    async def _play(self, part: Part) -> None:
        if isinstance(part, bytes):
            await asyncio.sleep(0)  # Lets an endless body notice that its client has gone.
            await self._writable.wait()
            if part:  # An empty chunk would end the body.
                self._transport.write(b"%x\r\n%b\r\n" % (len(part), part))
        elif isinstance(part, threading.Event):
            await self._server.wait_for(part)
        elif isinstance(part, Break):
            await asyncio.Future()
        else:
            await asyncio.sleep(part)
