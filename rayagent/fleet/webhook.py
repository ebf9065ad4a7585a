"""Delivering notifications, signed as Standard Webhooks specifies."""

import asyncio
import base64
import hmac
import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import orjson

from rayagent.core.api.notifications import Notification
from rayagent.errors import ConfigError, RayAgentError
from rayagent.storage import outbox
from rayagent.storage.store import Store

if TYPE_CHECKING:
    from aiohttp import ClientSession

logger = logging.getLogger(__name__)

SECRET_VARIABLE = "RAYAGENT_WEBHOOK_SECRET"
_SHORTEST_KEY = 24
_LOOK_EVERY = 1.0
_TIMEOUT = 15.0
_AT_ONCE = 32
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 3600.0


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    """Its path or query may be a secret too."""
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, url: str | None, environment: Mapping[str, str]) -> Self | None:
        if url is None:
            return None
        if not isinstance(url, str) or not re.match(r"https?://[^\s/?#]+\S*$", url):
            raise ConfigError("The webhook must be an http or https URL.")
        secret = environment.get(SECRET_VARIABLE, "").strip().removeprefix("whsec_")
        try:
            key = base64.b64decode(secret, validate=True)
        except ValueError:
            key = b""
        if len(key) < _SHORTEST_KEY:
            raise ConfigError(
                f"A webhook is signed with {SECRET_VARIABLE}, which must be at least "
                f"{_SHORTEST_KEY} bytes in base64. Make one: whsec_$(openssl rand -base64 32)"
            )
        return cls(url, key)

    def headers(self, id: str, body: bytes, now: float) -> dict[str, str]:
        signature = hmac.digest(self.key, f"{id}.{int(now)}.".encode() + body, "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now)),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }


class Deliverer:
    def __init__(self, webhook: Webhook, store: Store, token: Callable[[], str]) -> None:
        self._webhook, self._store, self._token = webhook, store, token
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def run(self) -> None:
        from aiohttp import ClientSession  # Not httpx, which would log the URL.

        async with ClientSession(trust_env=True) as client:
            while True:
                try:
                    keys = await outbox.due_keys(self._store, time.time())
                    await asyncio.gather(*(self._deliver(client, key) for key in keys))
                except RayAgentError as error:
                    logger.warning("The webhook's notifications wait for the store: %s", error)
                    keys = []
                await asyncio.sleep(0 if keys else _LOOK_EVERY)

    async def _deliver(self, client: "ClientSession", key: str) -> None:
        if (batch := await outbox.read(self._store, key)) is None:
            return
        problems = await asyncio.gather(*(self._post(client, each) for each in batch.notifications))
        if left := [each for each, bad in zip(batch.notifications, problems, strict=True) if bad]:
            pause = min(_FIRST_PAUSE * 2 ** min(batch.failures, 16), _LONGEST_PAUSE)
            text = "The webhook did not take %d notification(s) (%s). They are sent again in %g s."
            logger.warning(text, len(left), max(problems), pause)
            due = time.time() + pause
            await outbox.put(self._store, left, self._token(), due, batch.failures + 1)
        await self._store.delete(key)

    async def _post(self, client: "ClientSession", notification: Notification) -> str:
        """What went wrong, if anything."""
        from aiohttp import ClientError

        url, body = self._webhook.url, orjson.dumps(notification.payload)
        try:
            async with self._room, asyncio.timeout(_TIMEOUT):
                headers = self._webhook.headers(notification.id, body, time.time())
                request = client.post(url, data=body, headers=headers, allow_redirects=False)
                async with request as response:  # Its body is of no use, and may be endless.
                    return "" if 200 <= response.status < 300 else f"status {response.status}"
        except (ClientError, TimeoutError) as error:
            return type(error).__name__
