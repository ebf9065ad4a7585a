"""Reaching a deployment's actors by name."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayError

from rayagent.cluster.deployment import DIRECTORY
from rayagent.cluster.link import Link, LinkLost
from rayagent.cluster.slots import Slots

RETRY_PAUSE = 0.1
QUIET: dict[str, Any] = {"num_cpus": 0, "enable_task_events": False}
"""Our processes mostly wait, so they leave the CPUs to tools. The journal is their event log."""
MANY_LINKS: dict[str, Any] = {"max_concurrency": 100_000}
"""Each link keeps a call open, and by default Ray lets an actor have 1,000."""


def named_actor(actor_class: Any, deployment: str, name: str, **options: Any) -> Any:
    """The class, set to give the deployment's actor of that name, started if there is none."""
    return actor_class.options(
        name=name, namespace=deployment, lifetime="detached", get_if_exists=True, **options
    )


async def find_actor(deployment: str, name: str) -> Any:
    """Its handle, or None. In a thread, since Ray's head may take long to answer."""
    with suppress(ValueError, RayError):
        return await asyncio.to_thread(ray.get_actor, name, deployment)
    return None


def actor_names(deployment: str) -> list[str]:
    everyone: list[Any] = ray.util.list_named_actors(all_namespaces=True)
    return [each["name"] for each in everyone if each["namespace"] == deployment]


class DirectoryLink:
    """For the deployment's own actors. All that they ask of it is safe to ask again."""

    def __init__(self, deployment: str) -> None:
        self._deployment = deployment
        self._link: Link | None = None

    async def call(
        self, method: str, *arguments: Any, emit: Callable[[Any], None] | None = None
    ) -> Any:
        while True:
            if self._link is None and (actor := await find_actor(self._deployment, DIRECTORY)):
                self._link = self._link or Link(actor)
            if self._link:
                with suppress(LinkLost):
                    return await self._link.call(method, *arguments, emit=emit)
                self._link = None
            await asyncio.sleep(RETRY_PAUSE)

    @asynccontextmanager
    async def slot(self, slots: Slots, after: int = -1) -> AsyncIterator[int]:
        granted: asyncio.Queue[int] = asyncio.Queue()
        holding = asyncio.create_task(self.call("hold", slots, after, emit=granted.put_nowait))
        try:
            yield await granted.get()
        finally:
            holding.cancel()
