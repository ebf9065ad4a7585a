"""Requests to one server. Each is safe to repeat, and is repeated while the server is away."""

import asyncio
import random
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from copy import copy
from typing import IO, Any, TypeVar
from urllib.parse import quote

import httpx

from rayagent.client.failures import refusal
from rayagent.errors import ConfigError, Unavailable

T = TypeVar("T")

# Far above a stream's heartbeat and a long poll, so only a dead connection is silent for that long.
_TIMEOUT = httpx.Timeout(45, connect=10)
# A stream holds a connection for as long as it is read, so a cap would starve other requests. And
# uvicorn closes an idle one after 5 s.
_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: ([!-~]([ -~]*[!-~])?)?", re.ASCII)


class Backoff:
    """The pauses of one outage, which is timed from its first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._since: float | None = None
        self._pause = _FIRST_PAUSE

    async def pause(self, trouble: Unavailable) -> None:
        """Returns when it is time to try again, or raises `trouble` if that has no more point."""
        self._since = self._since or time.monotonic()
        left = self._since + self._seconds - time.monotonic()
        # A full queue or a quota is an answer, and a Runtime would raise it at once too.
        if left <= 0 or trouble.code in ("queue_full", "over_quota"):
            raise trouble
        # At random, or all whom a restart cut off would come back at the same moment.
        await asyncio.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


class Connection:
    def __init__(self, url: str, key: str, headers: Mapping[str, str], max_wait: float) -> None:
        if not isinstance(max_wait, int | float) or not max_wait >= 0:
            raise ConfigError("max_wait is a number of seconds, zero or more.")
        self.url, self.max_wait = _checked_url(url), max_wait
        self._headers, self._pool = _checked_headers(key, headers), _Pool()

    def for_tenant(self, tenant: str) -> "Connection":
        """One that shares these sockets, and names the tenant in each request."""
        other = copy(self)
        other._headers = self._headers | {"rayagent-tenant": quote(tenant, safe="")}
        return other

    async def request(
        self, method: str, path: str, *, max_wait: float | None = None, **options: Any
    ) -> bytes:
        return await self._repeated(httpx.Response.aread, method, path, max_wait, options)

    async def download(self, path: str, file: IO[bytes], **options: Any) -> None:
        """Leaves the file at its start."""

        async def save(response: httpx.Response) -> None:
            file.truncate(file.seek(0))
            async for chunk in response.aiter_bytes():
                file.write(chunk)
            file.seek(0)

        await self._repeated(save, "GET", path, None, options)

    async def _repeated(
        self,
        read: Callable[[httpx.Response], Awaitable[T]],
        method: str,
        path: str,
        max_wait: float | None,
        options: dict[str, Any],
    ) -> T:
        backoff = Backoff(self.max_wait if max_wait is None else max_wait)
        while True:
            try:
                async with self.attempt(method, path, **options) as response:
                    return await read(response)
            except Unavailable as trouble:
                await backoff.pause(trouble)

    @asynccontextmanager
    async def attempt(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """A successful response, yet unread. Losing it within the block raises `Unavailable`."""
        http, headers = self._pool.client(), self._headers | options.pop("headers", {})
        request = http.build_request(method, self.url + path, headers=headers, **options)
        try:
            async with aclosing(await http.send(request, stream=True)) as response:
                if not response.is_success:
                    await response.aread()
                    raise refusal(response, self.url)
                yield response
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            if _is_untrusted(error):
                raise ConfigError(
                    f"The certificate of {self.url} is not trusted ({cause}). SSL_CERT_FILE names "
                    "other authorities."
                ) from None
            raise Unavailable(
                f"The server at {self.url} does not answer ({cause}). Check that it runs.",
                code="unreachable",
            ) from None

    async def close(self) -> None:
        await self._pool.close()


class _Pool:
    """Sockets belong to the loop that made them, and each asyncio.run() has its own."""

    _opened: tuple[asyncio.AbstractEventLoop, httpx.AsyncClient] | None = None

    def client(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        if self._opened is None or self._opened[0] is not loop:
            self._opened = loop, httpx.AsyncClient(timeout=_TIMEOUT, limits=_POOL)
        return self._opened[1]

    async def close(self) -> None:
        opened, self._opened = self._opened, None
        if opened and opened[0] is asyncio.get_running_loop():
            await opened[1].aclose()


def _checked_url(url: str) -> str:
    try:
        parts = httpx.URL(url)
        is_plain = not (parts.userinfo or "?" in url or "#" in url) and (parts.port or 0) < 1 << 16
        if parts.scheme in ("http", "https") and parts.host and is_plain:
            # OpenAI's clients take the same address with /v1, so people will paste that.
            return url.rstrip("/").removesuffix("/v1")
    except (httpx.InvalidURL, TypeError):
        pass
    # Not quoted, since it may hold a password.
    raise ConfigError(
        "A server's URL looks like http://127.0.0.1:8000. It may have a path, but no query and no "
        "credentials."
    )


def _checked_headers(key: str, given: Mapping[str, str]) -> dict[str, str]:
    headers = {"user-agent": "rayagent"} | ({"authorization": f"Bearer {key}"} if key else {})
    headers |= {name.lower(): value for name, value in given.items()}
    for name, value in headers.items():
        # httpx would refuse it on every attempt, with the secret in its message.
        if not isinstance(value, str) or not _HEADER.fullmatch(f"{name}: {value}"):
            raise ConfigError(f"The header {name!r} must be one line of printable ASCII.")
    return headers


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
