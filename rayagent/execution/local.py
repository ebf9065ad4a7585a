"""`local=True`: calls in the caller's own process."""

from collections.abc import Callable
from typing import Any

from rayagent.core.fair_queue import Lane
from rayagent.core.replies import Capacity, Reply
from rayagent.execution.calls import Ending, ask_model, run_timed
from rayagent.execution.catalog import Catalog
from rayagent.execution.pacing import FairGate
from rayagent.execution.registry import AgentRegistry
from rayagent.execution.supervisor import WriteSupervisor
from rayagent.execution.work import Emit, ModelWork, ToolWork, Work, perform
from rayagent.models.model import Model, served_as
from rayagent.storage.store import Store


class LocalCalls:
    def __init__(
        self, registry: AgentRegistry, store: Store, new_ticket: Callable[[], str]
    ) -> None:
        self._registry, self._store = registry, store
        self._gates: dict[str, FairGate] = {}
        self._catalog = Catalog()
        self.supervisor = WriteSupervisor(self.run, new_ticket)

    async def ask(self, work: ModelWork, emit: Emit, lane: Lane) -> Reply:
        if (limit := work.model.max_concurrency) is None:
            return await ask_model(self._perform, work, emit)
        async with self._gates.setdefault(served_as(work.model), FairGate(limit)).hold(lane):
            return await ask_model(self._perform, work, emit)

    async def run(self, work: ToolWork, emit: Emit) -> Ending:
        return await run_timed(self._perform, work, emit)

    async def capacity(self, model: Model) -> Capacity:
        return await self._catalog.capacity(model)

    async def registry(self) -> AgentRegistry:
        return self._registry

    async def store(self) -> Store:
        return self._store

    async def begin(self, ticket: str) -> bool:
        return await self.supervisor.begin(ticket)

    async def _perform(self, work: Work, emit: Emit) -> Any:
        return await perform(work, emit, self)
