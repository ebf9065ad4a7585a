"""Each model's catalog entry, fetched once it can be had."""

import asyncio

from rayagent.core.replies import Capacity
from rayagent.models.model import Model

ASK_AGAIN_AFTER = 60.0
"""Seconds for which a catalog that gave no answer is left alone."""
KEPT = 1000
"""Callers can name any model."""


class Catalog:
    def __init__(self) -> None:
        self._entries: dict[str, asyncio.Future[Capacity]] = {}

    async def capacity(self, model: Model) -> Capacity:
        if model.identity not in self._entries:
            if len(self._entries) >= KEPT:
                del self._entries[next(iter(self._entries))]
            self._entries[model.identity] = asyncio.ensure_future(self._fetch(model))
        return await asyncio.shield(self._entries[model.identity])

    async def _fetch(self, model: Model) -> Capacity:
        from rayagent.models.catalog import look_up  # Session actors need no HTTP client.

        listed = await look_up(model)
        if listed is None:
            loop = asyncio.get_running_loop()
            loop.call_later(ASK_AGAIN_AFTER, self._entries.pop, model.identity, None)
        return listed or Capacity()
