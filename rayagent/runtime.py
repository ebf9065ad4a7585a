"""The runtime: a set of agents, a store, and somewhere to run them."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping
from datetime import timedelta
from types import TracebackType
from typing import Any, Self, Unpack

from rayagent.agent import Agent
from rayagent.batches import scoring
from rayagent.batches.export import Export
from rayagent.batches.export import Format as ExportFormat
from rayagent.batches.running import Batch, Settings
from rayagent.batches.scoring import ScoreFunction, Scorer
from rayagent.batches.sources import GivenRows, checked
from rayagent.core.api import filters, inputs
from rayagent.core.api.filters import Conditions, Filter, Moment, Order
from rayagent.core.api.schemas import SessionStatus, Totals
from rayagent.errors import ConfigError, InvalidInput
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import FleetOptions, Quotas
from rayagent.handles import Session
from rayagent.index import scan
from rayagent.session.dependencies import random_token
from rayagent.session.in_process import Local, store_only
from rayagent.session.interfaces import Hosting
from rayagent.session.scaling import Scaling, places_per_actor
from rayagent.session.service import listing
from rayagent.session.service.commands import Service
from rayagent.storage.opening import open_store, probe
from rayagent.telemetry.observer import Telemetry

logger = logging.getLogger(__name__)

_FIRST_PAGE = 64


class Runtime:
    """Runs the sessions of some agents. Use it with `async with`, or `start()` and `close()`.

    With no agents it needs only the store: it reads sessions, and records answers and deletions
    for whichever runtime serves them.

    Args:
        store: A folder or a bucket's URL. The default is RAYAGENT_STORE, or `.rayagent`.
        local: Run everything in this process, without Ray, so that `breakpoint()` works.
        sweep: Resume these agents' interrupted sessions without being asked, and keep the index.
        retention: Erase these agents' sessions once they have waited for nothing for this long.
        completions_retention: The same, for those that Chat Completions makes for one request.
        quotas: What each tenant may use.
        webhook: A URL that is told when a turn ends, needs input or has an unknown effect. Requests
            are signed with RAYAGENT_WEBHOOK_SECRET.
    """

    def __init__(
        self,
        *agents: Agent,
        store: str | os.PathLike[str] | None = None,
        scaling: Scaling | None = None,
        local: bool = False,
        sweep: bool = True,
        retention: timedelta | None = None,
        completions_retention: timedelta | None = None,
        quotas: Quotas | None = None,
        webhook: str | None = None,
    ) -> None:
        self._store = open_store(store)
        self._registry = AgentRegistry(agents, os.environ)
        self._registry.warn_of_unused_settings()
        self._scaling = scaling or Scaling()
        options = FleetOptions(retention, completions_retention, quotas, webhook)
        self._fleet, self._quotas = options.checked(self._registry, os.environ), quotas
        if (retention or completions_retention) and not sweep:
            raise ConfigError("Retention is the sweep's work. Leave out sweep=False.")
        self._local, self._sweep = local, sweep
        self._started: Service | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def start(self) -> Self:
        """Check the store, then join the current Ray or start one."""
        if self._started is None or self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            hosting = await self._open_hosting()
            self._started = Service(
                self._store, hosting, self._registry, self._scaling.max_wait, self._quotas
            )
        return self

    async def close(self) -> None:
        """Cancels nothing. Turns on Ray run on; local ones wait for the next runtime."""
        if service := self._started:
            self._started = None
            if self._loop is asyncio.get_running_loop():
                await service.hosting.close()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self.close()

    def session(self, agent: Agent | str, id: str, *, tenant: str | None = None) -> Session:
        """Each tenant has session ids of its own, apart from those of sessions with none."""
        return Session(self._service, self._name_of(agent), id, tenant=tenant)

    async def sessions(
        self,
        agent: Agent | str | None = None,
        *,
        tenant: str | None = None,
        order: Order = "id",
        **conditions: Unpack[Conditions],
    ) -> AsyncIterator[SessionStatus]:
        """The stored sessions of one agent or all, and of one tenant or all. None is woken.

        Args:
            order: `recent` puts those first that changed last.
            conditions: `status`, `outcome`, `needs_input`, `metadata`, `batch`, `since`, `until`
                and `search`.
        """
        service, wanted = self._service, self._filter(agent, tenant, conditions)
        is_by_id = filters.one_of(Order, "order", order) == "id"
        if is_by_id and wanted == Filter(wanted.agent, wanted.tenant):
            async for each in listing.from_the_journals(service.store, wanted.agent, wanted.tenant):
                yield each
            return
        async for page in listing.pages(service.hosting, wanted, order, None, _FIRST_PAGE):
            for found in page:
                if status := await listing.status_of(service.store, found):
                    yield status

    async def count(
        self,
        agent: Agent | str | None = None,
        *,
        tenant: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> int:
        """How many `sessions()` would give."""
        return await self._service.hosting.fleet(
            Fleet.count, self._filter(agent, tenant, conditions)
        )

    async def totals(
        self,
        agent: Agent | str | None = None,
        *,
        tenant: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> list[Totals]:
        """Turns, failures, tokens, dollars and waiting approvals, the latest hour first."""
        wanted = self._filter(agent, tenant, {"since": since, "until": until})
        return await self._service.hosting.fleet(Fleet.totals, wanted)

    async def erase(
        self,
        agent: Agent | str | None = None,
        *,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> int:
        """Delete all sessions of a tenant, or with some metadata, and return how many there were.

        If it is interrupted, call it again.
        """
        if tenant is None and not metadata:
            raise InvalidInput("Say whose sessions to erase, by tenant or by metadata.")
        wanted = self._filter(agent, tenant, {"metadata": metadata})
        return await self._service.erase(wanted, lambda _: None)

    def map(
        self,
        agent: Agent | str,
        rows: GivenRows,
        *,
        name: str | None = None,
        concurrency: int = 32,
        attempts: int = 1,
        samples: int = 1,
        seed: int | None = None,
        columns: Mapping[str, str] | None = None,
        score: ScoreFunction | None = None,
        score_name: str | None = None,
        score_timeout: float = 600,
    ) -> Batch:
        """Run each row as a session of its own, and give the results as they come.

        A row is a string, or a dict with `input` or `turns`, and perhaps `id`, `metadata` and more.
        One that fails or waits for a person is a result too. Stopping cancels no turn.

        Args:
            rows: Any iterable of rows, the `Path` of a file, or a Ray Dataset.
            name: Under the same name, the same rows carry on from what the store has of them.
            concurrency: How many sessions are under way, and so how far ahead `rows` is read.
            attempts: How often a turn that fails is sent, in the same session.
            samples: How often each row is run, each time with another seed.
            seed: Those seeds follow from this and the row.
            columns: For a dataset's own records, as in `{"input": "question"}`. The other columns
                become metadata.
            score: Called on a worker with each completed `Rollout`. What it returns is stored.
            score_name: A row is scored once under each. Unless given, it follows from the code.
        """
        if not self._registry.agents:
            raise ConfigError("This runtime has no agent to run rows with. Use Runtime(agent).")
        scorer = None if score is None else self._scorer(score, score_name, score_timeout)
        settings = Settings(name, concurrency, attempts, samples, seed, scorer)
        served = self._registry.agents[self._name_of(agent)]
        batch = Batch(
            lambda: self._service, served.name, served.model.name, checked(rows, columns), settings
        )
        if not self._local and places_per_actor(self._scaling) == 1:
            logger.warning(
                "Each row will take a process of its own, which is slow. Leave sessions_per_actor "
                "out of the Runtime's scaling."
            )
        return batch

    def export(
        self, batch: str, *, format: ExportFormat = "chat", agent: Agent | str | None = None
    ) -> Export:
        """A batch's completed rollouts, as `chat` messages or as `tokens`.

        `agent` is needed only if several have run a batch of that name.
        """
        return Export(
            batch,
            format,
            lambda: self.sessions(agent, batch=batch),
            lambda each: Session(self._service, each.agent, each.id, tenant=each.tenant),
        )

    def _scorer(self, score: ScoreFunction, name: str | None, timeout: float) -> Scorer:
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InvalidInput("score_timeout is a number of seconds, above zero.")
        name = scoring.checked_name(score, name)
        if self._local:
            return Scorer(name, score, timeout, self._store, scoring.in_this_process)
        from rayagent.cluster.functions import Functions

        return Scorer(name, score, timeout, self._store, Functions(score))

    @property
    def _service(self) -> Service:
        if self._started is None or (self._loop and self._loop.is_closed()):
            raise ConfigError(
                "The runtime is not running. Use `async with`, or `await start()`, in the same "
                "event loop as what follows: each asyncio.run() makes a new one."
            )
        return self._started

    def _filter(self, agent: Agent | str | None, tenant: str | None, given: Conditions) -> Filter:
        name = self._name_of(agent) if agent else None
        return filters.checked(name, inputs.tenant(tenant) or None, given, time.time())

    def _name_of(self, agent: Agent | str) -> str:
        name = agent.name if isinstance(agent, Agent) else agent
        return self._registry.resolve(name).agent.name if self._registry.agents else name

    async def _open_hosting(self) -> Hosting:
        if not self._registry.agents:
            return store_only(self._store)
        await probe(self._store)
        await self._registry.check_sandboxes()
        if not self._sweep:
            await scan.begin_if_empty(self._store, random_token())
        if self._local:
            return Local(
                self._store,
                self._registry,
                self._scaling,
                Telemetry(),
                sweep=self._sweep,
                settings=self._fleet,
            )
        # Importing Ray takes a while, and the two cases above do without it.
        from rayagent.cluster.client import join

        return await join(
            self._store, self._registry, self._scaling, self._fleet, sweep=self._sweep
        )
