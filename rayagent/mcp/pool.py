"""The connections of this process, one for each server. All of it runs on the bridge's loop."""

import asyncio
from typing import Any

from rayagent.mcp.connection import Connection
from rayagent.mcp.server import Server

_current: dict[Server, Connection] = {}
_closing: set[asyncio.Task[None]] = set()


async def connect(server: Server) -> Connection:
    """A connection that has just answered. Raises `Unreachable`."""
    known = _current.get(server)
    # While we asked, another call may have replaced it.
    if known and await known.is_broken() and _current.get(server) is known:
        _retire(_current.pop(server))
    if server not in _current:
        _current[server] = Connection(server)
    return await _current[server].opened()


async def list_tools(server: Server) -> list[Any]:
    """On a connection that is closed again: the process that defines tools seldom calls them."""
    connection = Connection(server)
    try:
        await connection.opened()
    finally:
        await connection.retire()
    return connection.tools


async def disconnect() -> None:
    while _current:
        _retire(_current.popitem()[1])
    await asyncio.gather(*_closing)


def _retire(connection: Connection) -> None:
    closing = connection.retire()
    _closing.add(closing)
    closing.add_done_callback(_closing.discard)
