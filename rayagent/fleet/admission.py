"""Counting each tenant's use against its quotas, in one place for all replicas."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from rayagent.core.api.filters import Filter
from rayagent.core.api.overviews import QuotaUse
from rayagent.core.rules import quotas
from rayagent.core.rules.quotas import Allowance, Request, Use
from rayagent.errors import Unavailable
from rayagent.index.database import Database
from rayagent.index.reader import Index

_GOOD_FOR = 2.0
_RECOUNT_EVERY = 0.1
"""A turn that has just ended must make room at once, but a flood must not keep the actors busy."""


@dataclass(slots=True)
class _Tenant:
    use: Use = field(default_factory=Use)
    measured_at: float = -math.inf
    counted_at: float = -math.inf
    """When the last count of its running sessions began."""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Admission:
    def __init__(
        self, index: Index, now: Callable[[], float], collect: Callable[[str], Awaitable[None]]
    ) -> None:
        """`collect` gives the index a tenant's rows that are not stored yet."""
        self._index, self._now, self._collect = index, now, collect
        self._clock = asyncio.get_running_loop().time
        self._tenants = defaultdict[str, _Tenant](_Tenant)
        self._refreshed_at = -math.inf

    async def admit(self, name: str, allowed: Allowance, request: Request) -> None:
        """Count the request, or raise.

        A refusal's detail `may_repeat` says that the session may exist. The caller must then look
        in its journal, since a request that was taken before is never refused.
        """
        tenant, asked_at = self._tenants[name], self._clock()
        if allowed._replace(turns_per_minute=None) != Allowance():
            await self._measure(name, tenant, allowed)
        refusal = self._refusal(tenant, allowed, request)
        if refusal and refusal.details["quota"] == "concurrent_turns":
            async with tenant.reading:
                if tenant.counted_at < asked_at:
                    await asyncio.sleep(tenant.counted_at + _RECOUNT_EVERY - self._clock())
                    await self._count(name, tenant)
            refusal = self._refusal(tenant, allowed, request)
        if refusal is None:
            quotas.admit(tenant.use, request, self._now())
            return
        refusal.retry_after = quotas.time_to_retry(tenant.use, refusal.retry_after, self._now())
        await self._refresh()
        refusal.details["may_repeat"] = (
            request.key in tenant.use.admitted
            or not self._index.progress.done
            or bool(await self._index.use(Database.changed_at, [request.key]))
        )
        raise refusal

    def give_back(self, name: str, request: Request) -> None:
        quotas.give_back(self._tenants[name].use, request)

    async def use_of(self, name: str, allowed: Allowance) -> list[QuotaUse]:
        use = self._tenants[name].use
        use.forget_the_past(self._now())
        midnight, starts = self._midnight(), len(use.starts)
        measures: dict[str, Callable[[Database], float]] = {
            "concurrent_turns": lambda database: len(database.running(name)),
            "turns_per_minute": lambda _: starts,
            "cost_per_day": lambda database: database.cost_since(name, midnight),
            "stored_bytes": lambda database: database.size_of(name),
        }
        return [
            QuotaUse(
                tenant=name or None,
                quota=quota,
                used=await self._index.use(measures[quota]),
                limit=limit,
            )
            for quota, limit in allowed._asdict().items()
            if limit is not None
        ]

    def forget_the_quiet(self) -> None:
        for name, tenant in list(self._tenants.items()):
            tenant.use.forget_the_past(self._now())
            if not (tenant.use.starts or tenant.reading.locked()):
                del self._tenants[name]

    def _midnight(self) -> int:
        return int(self._now() // quotas.DAY) * quotas.DAY

    def _refusal(self, tenant: _Tenant, allowed: Allowance, request: Request) -> Unavailable | None:
        tenant.use.forget_the_past(now := self._now())
        return quotas.refusal(tenant.use, allowed, request, now)

    async def _measure(self, name: str, tenant: _Tenant, allowed: Allowance) -> None:
        if self._clock() - tenant.measured_at < _GOOD_FOR:
            return
        async with tenant.reading:
            if self._clock() - tenant.measured_at < _GOOD_FOR:
                return
            await self._count(name, tenant)
            # What is old cannot be running, but it may be large, or have been used today.
            if allowed.cost_per_day is not None or allowed.stored_bytes is not None:
                await self._index.scan_missing(Filter(tenant=name))
            tenant.use.cost = await self._index.use(Database.cost_since, name, self._midnight())
            if allowed.stored_bytes is not None:
                tenant.use.size = await self._index.use(Database.size_of, name)
                tenant.use.sized_at = self._now()
            tenant.measured_at = self._clock()

    async def _count(self, name: str, tenant: _Tenant) -> None:
        tenant.counted_at = self._clock()
        await self._collect(name)
        await self._refresh()
        admitted = list(tenant.use.admitted)
        counted = await self._index.use(lambda db: (db.running(name), db.changed_at(admitted)))
        tenant.use.note_running(*counted)

    async def _refresh(self) -> None:
        if self._clock() - self._refreshed_at > _GOOD_FOR:
            await self._index.refresh()
            self._refreshed_at = self._clock()
