"""`local=True`: calls in the caller's own process, beside their sessions."""

import asyncio
import os
from typing import Any

from rayagent.core.replies import Capacity, Reply
from rayagent.models.credentials import Credentials
from rayagent.models.model import Model
from rayagent.session.calls import Ending, ask_model, run_timed
from rayagent.session.catalog import Catalog
from rayagent.session.in_process import InProcess
from rayagent.session.keeper import Keeper
from rayagent.session.registry import AgentRegistry
from rayagent.session.scaling import Scaling
from rayagent.session.work import Emit, ModelWork, ToolWork, Work, perform
from rayagent.session.world import Crew, Observer, World, random_token
from rayagent.storage.store import Store


class LocalCalls:
    def __init__(self, registry: AgentRegistry) -> None:
        self._registry = registry
        self._gates: dict[str, asyncio.Semaphore] = {}
        self._catalog = Catalog()
        self.keys: dict[str, Credentials] = {}
        self.keeper = Keeper(self.run, random_token)

    async def ask(self, work: ModelWork, emit: Emit) -> Reply:
        if (limit := work.model.max_concurrency) is None:
            return await ask_model(self._perform, work, emit)
        async with self._gates.setdefault(work.model.identity, asyncio.Semaphore(limit)):
            return await ask_model(self._perform, work, emit)

    async def run(self, work: ToolWork, emit: Emit) -> Ending:
        return await run_timed(self._perform, work, emit)

    async def capacity(self, model: Model) -> Capacity:
        return await self._catalog.capacity(model)

    async def key(self, key_id: str) -> Credentials | None:
        return self.keys.get(key_id)

    async def registry(self) -> AgentRegistry:
        return self._registry

    async def begin(self, ticket: str) -> bool:
        return await self.keeper.begin(ticket)

    async def _perform(self, work: Work, emit: Emit) -> Any:
        return await perform(work, emit, self)


class Local(InProcess):
    """`local=True`: the same driver, where a debugger can reach the tools."""

    def __init__(
        self,
        store: Store,
        registry: AgentRegistry,
        scaling: Scaling,
        observer: Observer,
        *,
        sweep: bool,
    ) -> None:
        self._calls = LocalCalls(registry)
        world = World(store, random_token(), Crew(registry, self._calls), observer=observer)
        super().__init__(world, scaling, sweep=sweep, pid=os.getpid())

    async def share_key(self, key_id: str, key: Credentials) -> None:
        self._calls.keys[key_id] = key

    async def close(self, hand_over: bool = False) -> None:
        await super().close()
        self._calls.keeper.close()
