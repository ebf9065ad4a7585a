"""The notifications that the webhook has yet to accept, in objects that sort by due time."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from rayagent.core.api.notifications import Notification
from rayagent.storage.layout import WEBHOOKS
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)

_PAGE = 32


class Batch(NamedTuple):
    notifications: list[Notification]
    failures: int
    """How often they have been tried."""


async def put(
    store: Store,
    notifications: Sequence[Notification],
    token: str,
    due: float = 0,
    failures: int = 0,
) -> None:
    body = {"format": 2, "failures": failures, "notifications": list(notifications)}
    await store.put(f"{WEBHOOKS}{int(due * 1000):015d}-{token}", orjson.dumps(body, default=tuple))


async def due_keys(store: Store, now: float) -> list[str]:
    later = f"{WEBHOOKS}{int(now * 1000) + 1:015d}"
    return [key for key in await store.keys(WEBHOOKS, limit=_PAGE) if key < later]


async def read(store: Store, key: str) -> Batch | None:
    """None if another deployment has just delivered it, or if it is damaged."""
    if (data := await store.get(key)) is None:
        return None
    try:
        body = orjson.loads(data)
        return Batch([Notification(*each) for each in body["notifications"]], int(body["failures"]))
    except (ValueError, LookupError, TypeError):
        # Under a name that is never due, or it would stay first in line and hold up the rest.
        aside = key.replace(WEBHOOKS, f"{WEBHOOKS}damaged-")
        logger.error("The notifications in %s cannot be read, and are moved to %s.", key, aside)
        await store.put(aside, data)
        await store.delete(key)
        return None
