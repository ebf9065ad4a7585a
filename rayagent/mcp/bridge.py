"""Runs work on the one thread and event loop that hold all connections.

A connection belongs to one event loop, but its users have many or none: a module being imported,
a notebook, each `rayagent.run`, a worker.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from rayagent.errors import ConfigError
from rayagent.mcp.server import Server

if TYPE_CHECKING:
    from rayagent.mcp.connection import Connection

T = TypeVar("T")

_starting = threading.Lock()


def require_extra() -> None:
    if find_spec("mcp") is None or find_spec("mcp_types") is None:
        raise ConfigError(
            "MCP tools need version 2 of the mcp package, on every node. "
            "Install it with: pip install 'rayagent[mcp]'"
        )


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop())


async def connect(server: Server) -> "Connection":
    """Run this with `submit`, so that the slow import of `mcp` holds up no other loop."""
    require_extra()
    from rayagent.mcp import pool

    return await pool.connect(server)


def list_tools(server: Server) -> list[Any]:
    from rayagent.mcp import pool

    return submit(pool.list_tools(server)).result()


def disconnect() -> None:
    """Close this process's connections, once their calls have ended. A later call opens anew."""
    require_extra()
    from rayagent.mcp import pool

    submit(pool.disconnect()).result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rayagent.mcp", daemon=True).start()
    return loop
