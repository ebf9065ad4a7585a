"""An HTTP client as an application would write one: it repeats what fails, for a while."""

import asyncio
import json
import uuid
from collections import Counter

import httpx

TIMEOUT = 300
"""Seconds. Several times what the longest faults take to heal."""
PAUSE = 0.5
SILENCE = 12
"""Seconds. Just over the time between a stream's heartbeats."""


class Refused(Exception):
    """An answer that says not to try again."""


class _TryAgain(Exception):
    pass


class Client:
    """Each method raises TimeoutError after `TIMEOUT`."""

    def __init__(self, port):
        self.http = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}/v1/agents/teller/sessions/",
            timeout=SILENCE,
            trust_env=False,
            verify=False,
        )
        self.retries = Counter()

    async def send_once(self, session, text, metadata, request_id):
        """One attempt at sending, and its bare response."""
        body, headers = {"input": text, "metadata": metadata}, {"idempotency-key": request_id}
        return await self.http.post(f"{session}/turns", json=body, headers=headers)

    async def send(self, session, text, metadata, request_id=None):
        request_id = request_id or uuid.uuid4().hex

        async def attempt():
            return _accepted(await self.send_once(session, text, metadata, request_id)).json()["id"]

        return await self._retry(attempt)

    async def status(self, session):
        return await self._request("GET", session)

    async def wait(self, session, turn):
        return await self._request("GET", f"{session}/turns/{turn}?wait=true")

    async def approve(self, session, call):
        await self._request("POST", f"{session}/calls/{call}/decision", json={"approve": True})

    async def deny(self, session, call):
        await self._request("POST", f"{session}/calls/{call}/decision", json={"approve": False})

    async def cancel(self, session, turn):
        await self._request("POST", f"{session}/turns/{turn}/cancel")

    async def follow(self, session, turn):
        """A turn's events to its end, over as many connections as that takes."""
        events = []

        async def attempt():
            resume = {"last-event-id": events[-1]["cursor"]} if events else {}
            await self._read(f"{session}/turns/{turn}/events", resume, events)
            if not events or events[-1]["type"] != "turn.finished":
                raise _TryAgain("stream ended early")
            return events

        return await self._retry(attempt)

    async def history(self, session):
        async def attempt():
            await self._read(f"{session}/events?follow=false", {}, events := [])
            return events

        return await self._retry(attempt)

    async def _request(self, method, path, **options):
        async def attempt():
            return _accepted(await self.http.request(method, path, **options)).json()

        return await self._retry(attempt)

    async def _read(self, path, headers, events):
        async with self.http.stream("GET", path, headers=headers) as response:
            if not response.is_success:
                await response.aread()
            async for line in _accepted(response).aiter_lines():
                if line.startswith("data: "):
                    event = json.loads(line.removeprefix("data: "))
                    if event["type"] == "stream.interrupted":
                        raise (_TryAgain if event["resume"] else Refused)(event["error"]["code"])
                    events.append(event)

    async def _retry(self, attempt):
        async with asyncio.timeout(TIMEOUT):
            while True:
                try:
                    return await attempt()
                except _TryAgain as reason:
                    self.retries[str(reason)] += 1
                except httpx.TransportError as error:
                    self.retries[type(error).__name__] += 1
                await asyncio.sleep(PAUSE)


def _accepted(response):
    if response.is_success:
        return response
    if response.is_client_error and response.status_code != 429:
        raise Refused(f"{response.status_code} {response.text}")
    is_ours = response.text.startswith('{"error"')
    cause = response.json()["error"]["code"] if is_ours else "from Serve's proxy"
    raise _TryAgain(f"{response.status_code} {cause}")
