"""RPC's messages as calls on a Ray actor."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RuntimeEnvSetupError

from rayagent.rpc import Died, Disconnected


class RayTransport:
    """To the actor whose handle `get_handle` gives.

    With `by_name`, that is asked again after a death, since another actor may take the name.
    """

    def __init__(self, get_handle: Callable[[], Any], *, by_name: bool = False) -> None:
        self._get_handle, self._by_name = get_handle, by_name
        self._handle: asyncio.Future[Any] | None = None

    async def exchange(
        self, channel: str, number: int, established: bool, requests: bytes
    ) -> bytes | None:
        if not ray.is_initialized():  # A remote call would quietly start another Ray.
            raise Disconnected("Ray has been shut down.")
        looking_up = self._look_up()
        try:
            actor = looking_up.result() if looking_up.done() else await asyncio.shield(looking_up)
            # By keyword: Ray refuses positional arguments for an actor whose class this process
            # cannot import, such as a write supervisor of an earlier release.
            sent = actor.exchange.remote(
                name=channel, number=number, established=established, orders=requests
            )
            answer: bytes | None = await result_of(sent)
        except (RayError, ValueError) as error:  # Ray raises ValueError for an unknown name.
            is_dead = isinstance(error, ActorDiedError | RuntimeEnvSetupError | ValueError)
            if self._handle is looking_up and (looking_up.exception() or self._by_name):
                self._handle = None
            raise (Died if is_dead else Disconnected)(str(error)) from self._explain(error)
        return answer

    async def until_in_cluster(self) -> None:
        with suppress(RayError):
            if ray.is_initialized():
                await asyncio.to_thread(ray.nodes)

    async def kill(self) -> None:
        with suppress(RayError, ValueError):
            if self._handle and ray.is_initialized():
                actor, self._handle = await self._handle, None if self._by_name else self._handle
                # To a process that was cut off, every healthy actor has seemed silent.
                if not await asyncio.to_thread(node_is_lost):
                    await asyncio.to_thread(ray.kill, actor, no_restart=False)

    def _look_up(self) -> asyncio.Future[Any]:
        self._handle = self._handle or asyncio.ensure_future(asyncio.to_thread(self._get_handle))
        return self._handle

    def _explain(self, error: Exception) -> Exception:
        return error


def result_of(reference: Any) -> asyncio.Future[Any]:
    return asyncio.wrap_future(reference.future())


def node_is_lost() -> bool:
    """Blocking, for as long as this node cannot reach the head."""
    here = ray.get_runtime_context().get_node_id()
    return any(node["NodeID"] == here and not node["Alive"] for node in ray.nodes())
