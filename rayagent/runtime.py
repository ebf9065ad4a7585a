"""The runtime: a set of agents, a store, and somewhere to run them."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator
from types import TracebackType
from typing import Self

from rayagent.agent import Agent
from rayagent.batches.conversation import RowSession
from rayagent.batches.results import RowResult
from rayagent.batches.rows import GivenRows, checked
from rayagent.batches.running import Batch
from rayagent.core.api import inputs
from rayagent.core.api.schemas import SessionStatus
from rayagent.errors import ConfigError
from rayagent.execution.registry import AgentRegistry
from rayagent.handles import Session
from rayagent.session.hosting import Hosting
from rayagent.session.in_process import Local, store_only
from rayagent.session.scaling import Scaling, places_per_actor
from rayagent.session.service import Service
from rayagent.storage.opening import open_store, probe
from rayagent.telemetry.observer import Telemetry

logger = logging.getLogger(__name__)

DEFAULT_STORE = ".rayagent"
_PAGE = 32


class Runtime:
    """Runs the sessions of some agents. Use it with `async with`, or `start()` and `close()`.

    With no agents it needs only the store: it reads sessions, and records answers and deletions
    for whichever runtime serves them.

    Args:
        store: A folder or `s3://bucket/prefix`. The default is RAYAGENT_STORE, or `.rayagent`.
        local: Run everything in this process, without Ray, so that `breakpoint()` works.
        sweep: Resume these agents' interrupted sessions without being asked.
    """

    def __init__(
        self,
        *agents: Agent,
        store: str | os.PathLike[str] | None = None,
        scaling: Scaling | None = None,
        local: bool = False,
        sweep: bool = True,
    ) -> None:
        default = os.environ.get("RAYAGENT_STORE") or DEFAULT_STORE
        self._store = open_store(default if store is None else store)
        self._registry = AgentRegistry(agents, os.environ)
        self._registry.warn_of_unused_settings()
        self._scaling = scaling or Scaling()
        self._local, self._sweep = local, sweep
        self._started: Service | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def start(self) -> Self:
        """Check the store, then join the current Ray or start one."""
        if self._started is None or self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            hosting = await self._open_hosting()
            self._started = Service(self._store, hosting, self._registry, self._scaling.max_wait)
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
        self, agent: Agent | str | None = None, *, tenant: str | None = None
    ) -> AsyncIterator[SessionStatus]:
        """The stored sessions of one agent or all, and of one tenant or all. None is woken."""
        service, name = self._service, self._name_of(agent) if agent else None
        async for prefix in service.agent_prefixes(name, inputs.tenant(tenant) or None):
            after: str | None = ""
            while after is not None:
                page, after = await service.sessions(prefix, after, _PAGE)
                for status in page:
                    yield status

    def map(
        self,
        agent: Agent | str,
        rows: GivenRows,
        *,
        name: str | None = None,
        concurrency: int = 32,
        attempts: int = 1,
    ) -> AsyncGenerator[RowResult]:
        """Run each row as a session of its own, and give the results as they come.

        A row is a string, or a dict with `input` or `turns`, and perhaps `id`, `metadata` and
        `context`. One that fails or waits for a person is a result too. Stopping cancels no turn.

        Args:
            name: Under the same name, the same rows carry on from what the store has of them.
            concurrency: How many rows are under way, and so how far ahead `rows` is read.
            attempts: How often a turn that fails is sent, in the same session.
        """
        agent_name = self._name_of(agent)
        batch = Batch(
            lambda id: RowSession(self._service, agent_name, id), name, concurrency, attempts
        )
        if not self._registry.agents:
            raise ConfigError("This runtime has no agent to run rows with. Use Runtime(agent).")
        if not self._local and places_per_actor(self._scaling) == 1:
            logger.warning(
                "Each row will take a process of its own, which is slow. Leave sessions_per_actor "
                "out of the Runtime's scaling."
            )
        return batch.run(checked(rows))

    @property
    def _service(self) -> Service:
        if self._started is None or (self._loop and self._loop.is_closed()):
            raise ConfigError(
                "The runtime is not running. Use `async with`, or `await start()`, in the same "
                "event loop as what follows: each asyncio.run() makes a new one."
            )
        return self._started

    def _name_of(self, agent: Agent | str) -> str:
        name = agent.name if isinstance(agent, Agent) else agent
        return self._registry.resolve(name).agent.name if self._registry.agents else name

    async def _open_hosting(self) -> Hosting:
        if not self._registry.agents:
            return store_only(self._store)
        await probe(self._store)
        if self._local:
            return Local(self._store, self._registry, self._scaling, Telemetry(), sweep=self._sweep)
        # Importing Ray takes a while, and the two cases above do without it.
        from rayagent.cluster.client import join

        return await join(self._store, self._registry, self._scaling, sweep=self._sweep)
