"""One connection to a server, from its handshake to its end."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from contextvars import Context
from functools import cache
from importlib import metadata
from typing import Any, Self

import anyio
from mcp import Client, ConnectionClosedError, MCPError
from mcp_types import METHOD_NOT_FOUND, Implementation
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from rayagent.core.results import ToolResult
from rayagent.mcp import failures, logs, messages, results, transports
from rayagent.mcp.server import Server, Unreachable

_CLOSE_TIMEOUT = 5.0
_PING_TIMEOUT = 2.0
_KEY = "rayagent/idempotency_key"


class Connection:
    """A task of its own holds it open, because the library's scopes must end where they began."""

    def __init__(self, server: Server) -> None:
        self.tools: list[Any] = []
        """As the server wrote them."""
        self._server = server
        self._client: Client | None = None
        self._problem = "It was disconnected."
        self._last_words = deque[str](maxlen=3)
        self._calls = 0
        self._outdated = self._retired = False
        self._settled, self._unused = asyncio.Event(), asyncio.Event()
        self._holder = asyncio.create_task(self._hold(), context=Context())

    async def opened(self) -> Self:
        await self._settled.wait()
        if self._client is None:
            raise Unreachable(f"The {self._server} cannot be reached. {self._problem}")
        return self

    async def is_broken(self) -> bool:
        """Asked before a call, since a failure after it is sent leaves its outcome unknown.

        Raises `Unreachable` where a new connection would not help.
        """
        if self._outdated:
            return True
        if (client := self._client) is None:
            return self._settled.is_set()
        server = self._server
        logs.guard(server)
        transports.statuses.set([])
        try:
            async with asyncio.timeout(server.connect_timeout):
                if not await _answers_ping(client, min(_PING_TIMEOUT, server.connect_timeout / 2)):
                    # Some servers fail or ignore every ping, but all of them list their tools.
                    await client.list_tools()
        except Exception as error:
            if isinstance(error.__cause__, transports.NotSent):
                raise Unreachable(f"The {server} cannot be reached. {error.__cause__}") from None
            return True
        return False

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        *,
        key: str,
        report: Callable[[str], None],
        convert: Callable[[dict[str, Any]], ToolResult],
    ) -> ToolResult:
        """Send the call once, and have `convert` read the result as the server wrote it."""

        async def relay(progress: float, total: float | None, message: str | None) -> None:
            report(self._server.redact(results.progress_text(progress, total, message)))

        if self._client is None:
            return ToolResult(f"The tool did not run. The {self._server} has gone.", "error")
        logs.guard(self._server)
        transports.statuses.set(statuses := list[int]())
        meta: Any = {_KEY: key}
        self._calls += 1
        try:
            # Not `Client.call_tool`, which sends a call again after some answers.
            answer = await self._client.session.call_tool(
                name, arguments, progress_callback=relay, meta=meta
            )
        except Exception as error:
            self._outdated |= failures.needs_new_connection(error)
            return failures.of_call(self._server, error, statuses)
        finally:
            self._calls -= 1
            self._close_if_unused()
        return convert(answer.structured_content)  # Where `pass_checks` put it.

    def retire(self) -> asyncio.Task[None]:
        """Close once the calls under way have ended."""
        self._retired = True
        self._close_if_unused()
        return self._holder

    def _close_if_unused(self) -> None:
        if self._retired and not self._calls:
            self._client = None
            self._unused.set()

    async def _hold(self) -> None:
        server = self._server
        logs.guard(server)
        transports.statuses.set(statuses := list[int]())
        try:
            if server.header_source:
                # Before the deadline starts, or a slow function would be blamed on the server.
                await server.header_source.get(server.connect_timeout)
            with anyio.fail_after(server.connect_timeout) as scope:
                async with AsyncExitStack() as stack:
                    client = await self._shake_hands(stack)
                    # Also in a worker: the list tells which arguments must be sent as headers.
                    self.tools = await _list_tools(client)
                    scope.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    await self._unused.wait()
                    scope.deadline = anyio.current_time() + _CLOSE_TIMEOUT
        except Exception as error:
            self._problem = failures.of_opening(server, error, statuses, self._last_words)
        finally:
            self._client = None
            self._settled.set()

    async def _shake_hands(self, stack: AsyncExitStack) -> Client:
        """Try the newest protocol first, and then the older ones that begin with `initialize`."""
        try:
            return await stack.enter_async_context(self._new_client("auto"))
        except* ConnectionClosedError:
            if self._server.url:
                raise
        # Some older servers exit over any other first request, so the library cannot fall back.
        return await stack.enter_async_context(self._new_client("legacy"))

    def _new_client(self, mode: str) -> Client:
        server = self._server
        transport = (
            transports.http(server) if server.url else transports.stdio(server, self._last_words)
        )
        return Client(
            transport,
            mode=mode,
            client_info=_client_info(),
            cache=None,
            # A result that breaks its own schema still tells what became of a write.
            validate_tool_results=False,
            middleware=[messages.pass_checks],
        )


@cache
def _client_info() -> Implementation:
    try:
        version = metadata.version("rayagent")
    except metadata.PackageNotFoundError:  # Ray can ship a package to a worker as plain files.
        version = "unknown"
    return Implementation(name="rayagent", version=version)


async def _answers_ping(client: Client, timeout: float) -> bool:
    session, version = client.session, client.protocol_version
    modern = version in MODERN_PROTOCOL_VERSIONS  # Those versions have no ping.
    try:
        async with asyncio.timeout(timeout):
            await (session.send_discover(version) if modern else session.send_ping())
    except TimeoutError:
        return False
    except MCPError as error:
        if error.__cause__:  # The request failed on its way, which says nothing of pings.
            raise
        return error.code == METHOD_NOT_FOUND
    return True


async def _list_tools(client: Client) -> list[Any]:
    tools: list[Any] = []
    cursors: list[str | None] = [None]
    while True:
        # An empty cursor is valid, but some servers send it to mean that there are no more pages.
        # Given it back, those refuse it or start over.
        may_have_ended = cursors[-1] == ""
        try:
            page = await client.list_tools(cursor=cursors[-1])
        except MCPError as error:
            if may_have_ended and not isinstance(error, ConnectionClosedError):
                return tools
            raise
        # The library leaves out, with a warning, a tool whose headers the protocol forbids.
        kept = {tool.name for tool in page.tools}
        for tool in (page.meta or {})[messages.LISTED]:
            name = tool.get("name") if isinstance(tool, dict) else None
            if not isinstance(name, str) or name in kept:
                tools.append(tool)
        if page.next_cursor is None or (may_have_ended and page.next_cursor in cursors):
            return tools
        if page.next_cursor in cursors:
            raise ValueError("Its pages of tools go round in a circle.")
        cursors.append(page.next_cursor)
