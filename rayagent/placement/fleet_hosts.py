"""The directory's way to what its actors have yet to store, so that all of it shares one PUT."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rayagent.core.api.overviews import PoolUse
from rayagent.core.commands import Address, Command
from rayagent.index.pending import Updates
from rayagent.placement.pool import ActorClient, Pool
from rayagent.placement.session_actor import SessionActor
from rayagent.rpc import Disconnected
from rayagent.session.dependencies import Dependencies

_ANSWER_WITHIN = 2.0


class PoolHosts:
    """The `Hosts` of a `Fleet` on a cluster."""

    def __init__(
        self, pool: Pool, deps: Dependencies, post: Callable[[Address, Command], Awaitable[None]]
    ) -> None:
        self._pool, self._deps, self._post = pool, deps, post

    async def unstored(self, tenant: str | None) -> Updates:
        parts = await asyncio.gather(*(_ask(each, tenant) for each in self._pool.hosts))
        return Updates.joined([*parts, self._deps.updates.peek(tenant)])

    async def store_updates(self) -> bool:
        hosts = self._pool.hosts
        parts = await asyncio.gather(*(_ask(each, None) for each in hosts))
        await Updates.joined(parts).put(self._deps.store, self._deps.token)
        for host, part in zip(hosts, parts, strict=True):
            if any(part):
                host.tell(SessionActor.stored, part.receipt)
        return any(map(any, parts))

    async def submit_without_waking(self, address: Address, command: Command) -> None:
        await self._post(address, command)

    def pool_use(self) -> PoolUse:
        pool = self._pool.state
        return PoolUse(
            awake_sessions=len(pool.bound),
            max_sessions=pool.scaling.max_actors * pool.places_per_actor,
            queued_sessions=len(pool.queue),
            actors=len(pool.counted),
            max_actors=pool.scaling.max_actors,
        )


async def _ask(actor: ActorClient, tenant: str | None) -> Updates:
    with suppress(Disconnected, TimeoutError):
        async with asyncio.timeout(_ANSWER_WITHIN):
            return await actor.call(SessionActor.unstored, tenant)
    return Updates([], [])
