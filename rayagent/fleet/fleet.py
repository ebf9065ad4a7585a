"""The questions that callers ask about many sessions."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from rayagent.concurrency import Tasks
from rayagent.core.api.filters import Filter, IndexOrder
from rayagent.core.api.overviews import PoolUse, QuotaUse
from rayagent.core.api.schemas import Totals
from rayagent.core.rules.quotas import Allowance, Request
from rayagent.fleet.admission import Admission
from rayagent.fleet.hosts import Hosts
from rayagent.fleet.settings import FleetSettings
from rayagent.fleet.upkeep import Upkeep
from rayagent.fleet.webhook import Deliverer
from rayagent.index import sums
from rayagent.index.database import Database, Found, SortKey
from rayagent.index.reader import Index
from rayagent.storage.store import Store

R = TypeVar("R")

_FORGET_EVERY = 60.0


class Fleet:
    def __init__(
        self,
        store: Store,
        settings: FleetSettings,
        agents: Collection[str],
        hosts: Hosts,
        now: Callable[[], float],
        token: Callable[[], str],
    ) -> None:
        self._settings, self._hosts = settings, hosts
        self._index = Index(store, token)
        self._admission = Admission(self._index, now, self._collect)
        self._tasks = Tasks()
        self.upkeep = Upkeep(self._index, settings, agents, hosts, now)

    def start(self, is_sweeping: Callable[[], bool]) -> None:
        self.upkeep.start(self._tasks, is_sweeping)
        self._tasks.keep_running(self._forget_quiet_tenants)
        if webhook := self._settings.webhook:
            self._tasks.keep_running(Deliverer(webhook, self._index.store, self._index.token).run)

    def close(self) -> None:
        self._tasks.cancel()
        self._index.close()

    async def find(
        self, wanted: Filter, order: IndexOrder, after: SortKey | None, limit: int, catch_up: bool
    ) -> list[Found]:
        if catch_up or not self._index.progress.done:
            await self._catch_up(wanted.tenant)
        return await self._index.find(wanted, order, after, limit)

    async def ask(self, question: Callable[..., R], wanted: Filter, *arguments: Any) -> R:
        """`question(database, wanted, *arguments)`, once the index has all that may match."""
        await self._catch_up(wanted.tenant)
        await self._index.scan_missing(wanted)
        return await self._index.use(question, wanted, *arguments)

    async def count(self, wanted: Filter) -> int:
        return await self.ask(Database.count, wanted)

    async def totals(self, wanted: Filter) -> list[Totals]:
        return await self.ask(sums.totals, wanted)

    async def pool_use(self) -> PoolUse:
        return self._hosts.pool_use()

    async def quota_use(self, allowances: dict[str, Allowance]) -> list[QuotaUse]:
        """By the index as it was last read."""
        return [
            each
            for tenant, allowed in allowances.items()
            for each in await self._admission.use_of(tenant, allowed)
        ]

    async def unfinished(self, but_for: Collection[str]) -> list[Found]:
        return await self.upkeep.unfinished(but_for)

    async def admit(self, tenant: str, allowed: Allowance, request: Request) -> None:
        await self._admission.admit(tenant, allowed, request)

    async def give_back(self, tenant: str, request: Request) -> None:
        self._admission.give_back(tenant, request)

    async def purge(self) -> None:
        await self.upkeep.purge()

    async def rebuild(self, from_scratch: bool, report: Callable[[int], None]) -> None:
        await self.upkeep.rebuild(from_scratch, report)

    async def _catch_up(self, tenant: str | None) -> None:
        await self._index.catch_up((await self._hosts.unstored(tenant)).rows)
        self.upkeep.build_if_incomplete()

    async def _collect(self, tenant: str) -> None:
        await self._index.use(Database.add, (await self._hosts.unstored(tenant)).rows)

    async def _forget_quiet_tenants(self) -> None:
        while True:
            await asyncio.sleep(_FORGET_EVERY)
            self._admission.forget_the_quiet()
