"""httpx's requests over aiohttp, which takes less than half the CPU of httpx's own transport."""

import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import aiohttp
import httpx
from yarl import URL

from rayagent.concurrency import take_error

KEEP_ALIVE_SECONDS = 30
CONNECT_SECONDS = 30
_MAX_HEADER_BYTES = 64 << 10
_STALE_SHOWS_WITHIN = 2.0


class DirectTransport:
    """For one event loop. It adds nothing to a request, and knows no proxy."""

    def __init__(self) -> None:
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS))
        self._unpooled = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def send(self, request: httpx.Request, certificates: ssl.SSLContext) -> httpx.Response:
        reused_at: list[float] = []

        def send_through(session: aiohttp.ClientSession) -> Awaitable[aiohttp.ClientResponse]:
            return session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                data=request.content or None,
                allow_redirects=False,
                ssl=certificates,
                trace_request_ctx=reused_at,
            )

        with _as_httpx_errors():
            try:
                response = await send_through(self._pooled)
            except aiohttp.ClientConnectionError:
                # The server had closed that connection, as llama.cpp does after each stream
                # without saying so. It never read the request.
                if not reused_at or time.monotonic() - reused_at[0] > _STALE_SHOWS_WITHIN:
                    raise
                response = await send_through(self._unpooled)
        return httpx.Response(
            response.status, headers=response.raw_headers, stream=_Body(response), request=request
        )

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(_note_reuse)
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
        trace_configs=[tracing],
    )


async def _note_reuse(_: object, trace: SimpleNamespace, __: object) -> None:
    trace.trace_request_ctx.append(time.monotonic())


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        # At broken framing aiohttp closes the connection, but does not tell the body's reader.
        protocol = response.connection.protocol if response.connection else None
        self._closed = None if protocol is None else protocol.closed
        if self._closed:
            self._closed.remove_done_callback(take_error)
            self._closed.add_done_callback(take_error)
            self._closed.add_done_callback(self._cut)

    def _cut(self, _: object) -> None:
        content = self._response.content
        if not (content.is_eof() or content.exception()):
            content.set_exception(aiohttp.ClientPayloadError("The response broke off."))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content = self._response.content
        with _as_httpx_errors():
            try:
                while chunk := await content.readany():
                    yield chunk
            except RuntimeError:  # What it raises for a read after such a close.
                raise aiohttp.ClientPayloadError("The response broke off.") from None
            except aiohttp.ClientError:
                # aiohttp raises ahead of the bytes that came before the cut, and those may be the
                # rest of the reply.
                content.set_exception(None)  # type: ignore[arg-type]
                yield content.read_nowait()
                raise

    async def aclose(self) -> None:
        if self._closed:
            self._closed.remove_done_callback(self._cut)
        self._response.release()  # This closes the connection unless the body was read.


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ConnectionTimeoutError:
        raise httpx.ConnectTimeout("") from None
    except aiohttp.ClientConnectorError as error:
        raise httpx.ConnectError(str(error.os_error)) from None
    except aiohttp.ClientResponseError as error:  # Its own text has the URL, with its query.
        raise httpx.RemoteProtocolError(error.message) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        raise httpx.ReadError(str(error.__cause__ or error).partition(" for http")[0]) from None
