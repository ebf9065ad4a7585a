"""The two ways to reach a server: a child process, and streamable HTTP."""

import asyncio
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from rayagent.mcp import tether
from rayagent.mcp.server import Server
from rayagent.tools.output import MAX_OUTPUT_BYTES
from rayagent.tools.text import shorten

logger = logging.getLogger(__name__)

statuses: ContextVar[list[int]] = ContextVar("statuses")
"""Of the HTTP responses that this task caused. The library reports a 401 and a 502 alike."""


@asynccontextmanager
async def stdio(server: Server, last_words: deque[str]) -> AsyncIterator[Any]:
    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", tether.__file__, *server.command],
        env=dict(server.env),
        cwd=server.cwd,
    )
    reading, writing = os.pipe()
    listener = threading.Thread(target=_listen, args=(server, reading, last_words), daemon=True)
    listener.start()
    try:
        with os.fdopen(writing, "w") as errors:
            async with stdio_client(parameters, errors) as streams:
                yield streams
    finally:
        await asyncio.to_thread(listener.join, 1)


@asynccontextmanager
async def http(server: Server) -> AsyncIterator[Any]:
    client = httpx2.AsyncClient(
        headers=server.headers,
        # A call may be silent for as long as its tool's timeout allows.
        timeout=httpx2.Timeout(None, connect=server.connect_timeout),
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [_note_status]},
    )
    transport = streamable_http_client(
        server.url,
        http_client=client,
        max_sse_event_size=2 * MAX_OUTPUT_BYTES,  # A result comes as text and as structure.
        keep_open_on_network_error=True,  # Or one failed call would take its neighbours along.
    )
    async with client, transport as streams:
        yield streams


def _listen(server: Server, descriptor: int, last_words: deque[str]) -> None:
    with os.fdopen(descriptor, errors="replace") as errors:
        for line in errors:
            if said := shorten(server.redact(line).strip(), 500):
                logger.info("The %s says: %s", server, said)
                last_words.append(said)


async def _note_status(response: httpx2.Response) -> None:
    if not response.is_redirect:
        statuses.get([]).append(response.status_code)
