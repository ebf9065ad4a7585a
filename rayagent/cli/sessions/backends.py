"""Finding and using sessions: in a store, through a runtime with no agent, or on a server."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from rayagent.batches.export import Export
from rayagent.batches.export import Format as ExportFormat
from rayagent.cli.runtime_thread import served_agents
from rayagent.cli.sessions.transcripts import transcript
from rayagent.cli.terminal import as_json, note
from rayagent.client import Client
from rayagent.core.api import filters, inputs
from rayagent.core.api.filters import Conditions, Moment
from rayagent.core.api.schemas import SessionStatus, Totals
from rayagent.core.commands import Address
from rayagent.errors import InvalidInput, NotFound, RayAgentError
from rayagent.fleet.fleet import Fleet
from rayagent.handles import Session
from rayagent.runtime import Runtime
from rayagent.session.service.commands import Service
from rayagent.storage.folder import FolderStore
from rayagent.storage.journal import Journal
from rayagent.storage.layout import SESSIONS, folder_name, session_prefix, tenant_prefix
from rayagent.storage.opening import open_store

T = TypeVar("T")
Report = Callable[[int], None]


def sessions_at(store: str, url: str | None, tenant: str | None) -> "Sessions":
    named = inputs.tenant(tenant)
    return _OnServer(url, named) if url else InStore(store, named)


class Sessions(ABC):
    place: str
    tenant = ""

    def find(self, session_id: str, agent: str | None) -> Address:
        """The session with this id. The agent's name is needed only if several have one."""
        agents = asyncio.run(self._agents_with(inputs.identifier(session_id, "session id"), agent))
        if not agents:
            whose = f" of the agent {agent!r}" if agent else ""
            raise NotFound(
                f"There is no session {session_id!r}{whose} {self.place}. "
                "`rayagent sessions list` shows those there are. A tenant's needs --tenant."
            )
        if len(agents) > 1:
            raise InvalidInput(
                f"Several agents have a session {session_id!r}: {', '.join(agents)}. "
                "Choose one with --agent."
            )
        return Address(agents[0], session_id, self.tenant)

    def statuses(self, agent: str | None) -> list[SessionStatus]:
        async def collect(sessions: Runtime | Client) -> list[SessionStatus]:
            return [each async for each in sessions.sessions(agent, tenant=self.tenant or None)]

        return self._run(collect)

    def latest(
        self, agent: str | None, conditions: Conditions, limit: int | None
    ) -> list[SessionStatus]:
        async def collect(sessions: Runtime | Client) -> list[SessionStatus]:
            found, tenant = [], self.tenant or None
            async for each in sessions.sessions(agent, tenant=tenant, order="recent", **conditions):
                found.append(each)
                if len(found) == limit:
                    break
            return found

        return self._run(collect)

    def count(self, agent: str | None, conditions: Conditions) -> int:
        return self._run(lambda each: each.count(agent, tenant=self.tenant or None, **conditions))

    def totals(self, agent: str | None, since: Moment | None, until: Moment | None) -> list[Totals]:
        tenant = self.tenant or None
        return self._run(lambda each: each.totals(agent, tenant=tenant, since=since, until=until))

    def export(
        self, batch: str, agent: str | None, format: ExportFormat, output: Path | None
    ) -> Export:
        """To standard output, unless a file is given."""

        async def write(sessions: Runtime | Client) -> Export:
            records = sessions.export(batch, format=format, agent=agent)
            if output:
                note(f"Wrote {await records.write(output):,} records to {output}.")
            else:
                async for record in records:
                    print(as_json(record))
            return records

        return self._run(write)

    def ask(self, address: Address, request: Callable[[Session], Awaitable[T]]) -> T:
        agent, id, tenant = address.agent, address.session, address.tenant or None
        return self._run(lambda sessions: request(sessions.session(agent, id, tenant=tenant)))

    def _run(self, request: Callable[[Runtime | Client], Awaitable[T]]) -> T:
        async def work() -> T:
            async with self._open() as sessions:
                return await request(sessions)

        return asyncio.run(work())

    @abstractmethod
    async def transcript(self, session: Session) -> dict[str, Any]: ...

    @abstractmethod
    def _open(self) -> Runtime | Client: ...

    @abstractmethod
    async def _agents_with(self, session_id: str, agent: str | None) -> list[str]: ...


class InStore(Sessions):
    def __init__(self, url: str, tenant: str) -> None:
        self._url, self._store, self.tenant = url, open_store(url), tenant
        self.place = f"in {self._store.url}"
        if isinstance(self._store, FolderStore) and not self._store.path.is_dir():
            raise NotFound(
                f"There is no store at {self._store.url}. Name one with --store, or run an agent "
                "here first."
            )

    async def transcript(self, session: Session) -> dict[str, Any]:
        address = Address(session.agent, session.id, session.tenant or "")
        return await transcript(session, Journal(self._store, session_prefix(address)).blob)

    def erase(self, agent: str | None, metadata: dict[str, Any], report: Report) -> int:
        wanted = filters.checked(agent, self.tenant or None, {"metadata": metadata}, time.time())
        return self._run(lambda runtime: _service_of(runtime).erase(wanted, report))

    def build_index(self, from_scratch: bool, report: Report) -> None:
        self._run(
            lambda runtime: _service_of(runtime).hosting.fleet(Fleet.rebuild, from_scratch, report)
        )

    def _open(self) -> Runtime:
        return Runtime(store=self._url)

    async def _agents_with(self, session_id: str, agent: str | None) -> list[str]:
        # One look for each agent, where a listing would load every session.
        root = tenant_prefix(self.tenant) + SESSIONS
        folders = [folder_name(agent)] if agent else await self._store.folders(root)
        prefixes = (f"{root}{folder}/{folder_name(session_id)}/" for folder in folders)
        found = await asyncio.gather(*(Journal(self._store, prefix).load() for prefix in prefixes))
        return [each.state.agent for each in found if each.state.session]


def _service_of(runtime: Runtime | Client) -> Service:
    assert isinstance(runtime, Runtime)
    return runtime._service


class _OnServer(Sessions):
    def __init__(self, url: str, tenant: str) -> None:
        self._client, self._agents, self.tenant = Client(url), served_agents(url), tenant
        self.place = f"at {self._client.url}"

    async def transcript(self, session: Session) -> dict[str, Any]:
        async def read(blob: str) -> bytes | None:
            try:
                return (await session.image(blob)).data
            except NotFound:
                note(f"A document of {session.id!r} is left out. --store exports it.", "yellow")
                return None

        return await transcript(session, read)

    def _open(self) -> Client:
        return self._client

    async def _agents_with(self, session_id: str, agent: str | None) -> list[str]:
        found = []
        async with self._client as client:
            for name in [agent] if agent else self._agents:
                try:
                    session = client.session(name, session_id, tenant=self.tenant or None)
                    if (await session.status()).created_at:
                        found.append(name)
                except RayAgentError as error:
                    # The id may be ours under one agent and someone else's under another.
                    if agent or error.code != "forbidden":
                        raise
        return found
