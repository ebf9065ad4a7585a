"""The two ways to reach a server: a child process, and streamable HTTP.

Both put what the server sends through `messages.read` before the library sees it.
"""

import json
import logging
import os
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteReceiveStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from rayagent.mcp import messages, watchdog
from rayagent.mcp.headers import NoHeaders
from rayagent.mcp.server import Server
from rayagent.tools.output import MAX_OUTPUT_BYTES
from rayagent.tools.text import shorten

logger = logging.getLogger(__name__)

statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The status of each HTTP response to this task. The library reports a 401 and a 502 alike."""

_MAX_EVENT_BYTES = 2 * MAX_OUTPUT_BYTES  # A result comes as text and as structure.
_EXIT_TIMEOUT = 3.0
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_SET_BY_THE_PROTOCOL = ("accept", "content-type", "mcp-protocol-version")


class NotSent(httpx2.RequestError):
    """A `RequestError` fails only its own request. Any other error would end the connection."""


@asynccontextmanager
async def stdio(server: Server, last_words: deque[str]) -> AsyncIterator[Any]:
    """Replaces the library's, which drops a line that it cannot read and leaves a call waiting."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    errors_ended = anyio.Event()

    def log(line: str) -> None:
        if said := shorten(server.redact(line).strip(), 500):
            logger.info("The %s says: %s", server, said)
            last_words.append(said)

    async def read_errors() -> None:
        async for line in _lines(process.stderr):
            log(line)
        errors_ended.set()

    async def read_output() -> None:
        with to_client:
            async for line in _lines(process.stdout):
                if not (found := _session_messages(line)):
                    log(line)
                for message in found:
                    # Reading goes on after the client has left, or a full pipe stalls the server.
                    with suppress(*_CLOSED):
                        await to_client.send(message)

    async def write_input() -> None:
        assert process.stdin
        # Closing `to_client` fails the requests that wait for an answer.
        with from_client, suppress(*_CLOSED), to_client:
            async for each in from_client:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await process.stdin.send(f"{line}\n".encode())

    with to_client, incoming, outgoing, from_client:
        process = await anyio.open_process(
            [sys.executable, "-I", "-S", watchdog.__file__, *server.command],
            env=get_default_environment() | dict(server.env),
            cwd=server.cwd,
            start_new_session=True,
        )
        async with process, anyio.create_task_group() as tasks:
            for task in (read_errors, read_output, write_input):
                tasks.start_soon(task)
            try:
                yield incoming, outgoing
            finally:
                incoming.close()
                await _stop(process, errors_ended)
                tasks.cancel_scope.cancel()


@asynccontextmanager
async def http(server: Server) -> AsyncIterator[Any]:
    client = _HTTPClient(server)
    transport = streamable_http_client(
        server.url,
        http_client=client,
        max_sse_event_size=None,  # `_Events` has applied the limit.
        keep_open_on_network_error=True,  # Or one failed call would take its neighbours along.
    )
    async with client, transport as streams:
        yield streams


async def _lines(stream: ByteReceiveStream | None) -> AsyncIterator[str]:
    assert stream
    buffered = BufferedByteReceiveStream(stream)
    with suppress(anyio.IncompleteRead, *_CLOSED):
        while True:
            line = await buffered.receive_until(b"\n", sys.maxsize)
            yield line.decode("utf-8-sig", "replace")
    yield buffered.buffer.decode("utf-8-sig", "replace")


def _session_messages(line: str) -> list[SessionMessage]:
    found = []
    for text in messages.read(line):
        with suppress(ValueError):
            found.append(SessionMessage(jsonrpc_message_adapter.validate_python(json.loads(text))))
    return found


async def _stop(process: Process, errors_ended: anyio.Event) -> None:
    """Closing its input tells the server to end, and has the watchdog end it otherwise."""
    assert process.stdin
    with anyio.move_on_after(_EXIT_TIMEOUT, shield=True):
        with suppress(*_CLOSED):
            await process.stdin.aclose()
        await process.wait()
        await errors_ended.wait()
    if process.returncode is None:  # A pipe with unsent bytes does not close.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


class _HTTPClient(httpx2.AsyncClient):
    def __init__(self, server: Server) -> None:
        super().__init__(
            headers=server.headers,
            # A call may be silent for as long as its tool's timeout allows.
            timeout=httpx2.Timeout(None, connect=server.connect_timeout),
            limits=httpx2.Limits(max_connections=None),
        )
        self._server = server

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await self._send_authorized(request, options)
        if response.is_redirect:
            return response
        statuses.get([]).append(response.status_code)
        return await _corrected(request, response)

    async def _send_authorized(
        self, request: httpx2.Request, options: dict[str, Any]
    ) -> httpx2.Response:
        if not (source := self._server.header_source):
            return await super().send(request, **options)
        timeout = self._server.connect_timeout
        try:
            headers = await source.get(timeout)
            response = await super().send(_with_headers(request, headers), **options)
            # A refused handshake tries a second request, which must not renew the headers again.
            if response.status_code != 401 or statuses.get([])[-1:] == [401]:
                return response
            await response.aclose()
            # The 401 shows that the request did not run, so even a write may be sent again.
            headers = await source.get(timeout, refused=headers)
            return await super().send(_with_headers(request, headers), **options)
        except NoHeaders as error:
            raise NotSent(str(error)) from None


class _Events(httpx2.AsyncByteStream):
    """A stream of server-sent events, with each message corrected and any other data left out."""

    def __init__(self, response: httpx2.Response, request_id: int | str | None) -> None:
        self._response = response
        self._request_id = request_id

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for event in httpx2.EventSource(self._response, _MAX_EVENT_BYTES):
            # The library needs these two to resume a broken stream.
            fields = {"id": event.id or None, "retry": event.retry}
            head = "".join(f"{name}: {each}\n" for name, each in fields.items() if each is not None)
            for message in messages.read(event.data, self._request_id) or [""]:
                yield f"{head}data: {message}\n\n".encode()

    async def aclose(self) -> None:
        await self._response.aclose()


def _with_headers(request: httpx2.Request, headers: dict[str, str]) -> httpx2.Request:
    merged = request.headers.copy()
    merged.update({k: v for k, v in headers.items() if k.lower() not in _SET_BY_THE_PROTOCOL})
    return httpx2.Request(
        request.method,
        request.url,
        headers=merged,
        content=request.read(),
        extensions=request.extensions,
    )


async def _corrected(request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
    sent = json.loads(request.read() or "{}")
    request_id = sent.get("id") if "method" in sent else None
    headers = response.headers.copy()
    for name in ("content-encoding", "content-length"):
        headers.pop(name, None)
    content_type = headers.get("content-type", "").lower()
    if response.is_success and content_type.startswith("text/event-stream"):
        headers["content-type"] = "text/event-stream"
        events = _Events(response, request_id)
        return httpx2.Response(200, headers=headers, stream=events, request=response.request)
    is_json = content_type.startswith("application/json")
    # A refusal is corrected too: the protocol lets it leave out the id, but the library does not.
    if request_id is None or not (response.is_success or is_json):
        return response
    try:
        body = (await response.aread()).decode("utf-8-sig", "replace")
    finally:
        await response.aclose()
    message = messages.read_response(body, request_id)
    if not message and body and is_json and response.is_success:
        message = messages.unreadable(body, request_id)
    if not message:
        return response
    headers["content-type"] = "application/json"
    status = 200 if response.is_success else response.status_code
    return httpx2.Response(status, headers=headers, text=message, request=response.request)
