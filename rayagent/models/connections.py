"""Reused HTTP connections.

A request that needs a proxy or an `httpx.Auth` goes through an httpx client, and any other takes
the cheaper `DirectTransport`. httpcore scans its whole pool for each request, which is quadratic in
the number of open streams. So each client serves one at a time, and the idle ones wait on a stack.
"""

import asyncio
import logging
import os
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from urllib.request import getproxies

import httpx

from rayagent.models.authentication import Authenticator
from rayagent.models.faults import Fault
from rayagent.models.model import credentials_of
from rayagent.models.transport import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, DirectTransport

_Route = tuple[str | None, ssl.SSLContext]
"""A base URL, and the certificates that are used with it."""
_sending: ContextVar[Authenticator | None] = ContextVar("sending", default=None)
_HTTPCORE_LOGGERS = ("connection", "http11", "http2", "proxy", "socks")
_PROXY_VARIABLES = [
    case(f"{scheme}_proxy")
    for scheme in ("http", "https", "all")
    for case in (str.lower, str.upper)
]


@asynccontextmanager
async def request(
    authenticator: Authenticator,
    method: str,
    url: str,
    headers: dict[str, str],
    body: bytes | None = None,
) -> AsyncIterator[httpx.Response]:
    """Send an authenticated request to the model's server. The response's body is yet unread."""
    model = authenticator.model
    # Built apart from the client, whose cookies could otherwise pin a session to a stuck route.
    message = await authenticator.request(method, url, headers, body)
    route = model.base_url, _ssl_context_for(credentials_of(model).client_cert)
    pool = _pools.get(asyncio.get_running_loop()) or await _Pool.open()
    if not (authenticator.auth or _has_proxy(*map(os.environ.get, _PROXY_VARIABLES))):
        async with aclosing(await pool.direct.send(message, route[1])) as response:
            yield response
        return
    client = await pool.take(route)
    try:
        async with aclosing(await _send(client, message, authenticator)) as response:
            yield response
    finally:
        pool.put_back(route, client)


async def warm_up() -> None:
    _ssl_context()


async def read_at_most(response: httpx.Response, limit: int, seconds: float) -> bytes:
    """As much of the body as arrives within both bounds."""
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) >= limit:
                    break
    except (TimeoutError, httpx.RequestError):
        pass
    return bytes(body[:limit])


@lru_cache(maxsize=1)
def _has_proxy(*variables: str | None) -> bool:
    """Asking the system is slow, so it is asked again only when these have changed."""
    return not getproxies().keys().isdisjoint(("http", "https", "all"))


async def _send(
    client: httpx.AsyncClient, message: httpx.Request, authenticator: Authenticator
) -> httpx.Response:
    before = _sending.set(authenticator)
    try:
        return await client.send(message, stream=True, auth=authenticator.auth)
    finally:
        _sending.reset(before)


def _without_secrets(record: logging.LogRecord) -> bool:
    """httpx logs each request's whole URL, and a query may hold a key.

    httpcore logs each response's headers, in which a redirect repeats that query.
    """
    if authenticator := _sending.get():
        if isinstance(record.args, tuple):
            record.args = tuple(
                each.copy_with(query=None) if isinstance(each, httpx.URL) else each
                for each in record.args
            )
        record.msg, record.args = authenticator.redact(record.getMessage()), ()
    return True


# A logger's filter does not apply to its children, so each is named.
for _name in ("httpx", *(f"httpcore.{each}" for each in _HTTPCORE_LOGGERS)):
    logging.getLogger(_name).addFilter(_without_secrets)


class _Pool:
    """One event loop's idle clients, by route, the most recently used last."""

    def __init__(self) -> None:
        self._idle: dict[_Route, deque[tuple[float, httpx.AsyncClient]]] = defaultdict(deque)
        self.direct = DirectTransport()
        self._lifetime = self._live()

    @classmethod
    async def open(cls) -> "_Pool":
        pool = cls()
        await anext(pool._lifetime)
        return pool

    async def _live(self) -> AsyncIterator[None]:
        # A loop that shuts down closes its suspended generators, and offers no other hook.
        loop = asyncio.get_running_loop()
        _pools[loop] = self
        try:
            yield
        finally:
            del _pools[loop]
            await self.direct.close()
            for _, client in [entry for idle in self._idle.values() for entry in idle]:
                await client.aclose()

    async def take(self, route: _Route) -> httpx.AsyncClient:
        idle = self._idle[route]
        while idle and idle[0][0] < time.monotonic():
            await idle.popleft()[1].aclose()
        if idle:
            return idle.pop()[1]
        return httpx.AsyncClient(
            verify=route[1],
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
        )

    def put_back(self, route: _Route, client: httpx.AsyncClient) -> None:
        self._idle[route].append((time.monotonic() + KEEP_ALIVE_SECONDS, client))


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _ssl_context_for(client_cert: tuple[str, ...] | None) -> ssl.SSLContext:
    if client_cert is None:
        return _ssl_context()
    try:
        # A certificate that has been renewed in place is loaded again.
        versions = tuple(Path(each).stat().st_mtime_ns for each in client_cert[:2])
        return _ssl_context_with(client_cert, versions)
    except OSError as error:
        advice = "Check that every node has its files in PEM format, and any password."
        what = "has a client_cert that cannot be loaded"
        raise Fault("fatal", "bad_key", what, str(error.strerror), advice) from None


@lru_cache(maxsize=64)
def _ssl_context_with(client_cert: tuple[str, ...], versions: tuple[int, ...]) -> ssl.SSLContext:
    certificate, key, password = (*client_cert, "", "")[:3]
    context = httpx.create_ssl_context()
    # With no password at all, OpenSSL would ask for one on the terminal.
    context.load_cert_chain(certificate, key or None, password)
    return context
