"""A proxy between a client and a real server, which can spoil what comes back."""

import asyncio
from contextlib import asynccontextmanager, suppress

import httpx


class Relay:
    """`spoil` is given each request's line and whole answer, and returns the bytes to send."""

    def __init__(self, api, spoil):
        self._api, self._spoil = api, spoil
        self.url, self.requests = "", []

    async def handle(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, target, _ = line.split()
            headers = httpx.Headers([field.split(": ", 1) for field in fields])
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            answer = await self._api.http.request(method, target, headers=headers, content=body)
            self.requests.append(answer.request)
            writer.write(self._spoil(line, answer))
            await writer.drain()
        writer.close()


@asynccontextmanager
async def relaying(api, spoil):
    relay = Relay(api, spoil)
    async with await asyncio.start_server(relay.handle, "127.0.0.1", 0) as server:
        relay.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield relay


def on_the_wire(answer, body=None, *, broken=False):
    """`broken` promises more than it sends, as a connection does that is lost."""
    body = answer.content if body is None else body
    head = (
        f"HTTP/1.1 {answer.status_code} {answer.reason_phrase}\r\nconnection: close\r\n"
        f"content-type: {answer.headers.get('content-type', 'text/plain')}\r\n"
        f"content-length: {len(body) + broken}\r\n\r\n"
    )
    return head.encode() + body
