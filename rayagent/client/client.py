"""What a user of a served application holds."""

import os
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from itertools import chain
from types import TracebackType
from typing import TYPE_CHECKING, Self, Unpack

from rayagent.batches.export import Export
from rayagent.batches.export import Format as ExportFormat
from rayagent.client import routes
from rayagent.client.connection import Connection
from rayagent.client.remote import Remote
from rayagent.core.api import inputs
from rayagent.core.api.filters import Conditions, Moment, Order
from rayagent.core.api.schemas import SessionStatus, Totals
from rayagent.handles import Session

if TYPE_CHECKING:
    from rayagent.agent import Agent

_ALL_TENANTS = {"all_tenants": True}


class Client:
    """The sessions of `rayagent serve`. Use it with `async with`, or `close()` it.

    Args:
        url: Where the application is served, such as `http://127.0.0.1:8000`.
        api_key: Sent as a bearer token. The default is RAYAGENT_API_KEY.
        headers: Sent with every request, such as for an `authorize` hook.
        max_wait: For how many seconds a request or a stream tries again while the server is away,
            before it raises `Unavailable`.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_wait: float = 60,
    ) -> None:
        key = os.environ.get("RAYAGENT_API_KEY", "") if api_key is None else api_key
        self._connection = Connection(url, key.strip(), headers or {}, max_wait)
        self._remote = Remote(self._connection)

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    @property
    def url(self) -> str:
        return self._connection.url

    async def close(self) -> None:
        """Cancels nothing: turns run on."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self.close()

    def session(self, agent: "Agent | str", id: str, *, tenant: str | None = None) -> Session:
        """The server tells the tenant from the credentials. Only staff need to name one."""
        named = inputs.tenant(tenant)
        remote = Remote(self._connection.for_tenant(named)) if named else self._remote
        return Session(remote, _name_of(agent), id, tenant=tenant)

    async def agents(self) -> list[str]:
        """The names of the agents that this caller may send to."""
        return [name async for name in self._remote.agents()]

    async def sessions(
        self,
        agent: "Agent | str | None" = None,
        *,
        tenant: str | None = None,
        order: Order = "id",
        **conditions: Unpack[Conditions],
    ) -> AsyncIterator[SessionStatus]:
        """As `Runtime.sessions`, among the agents and tenants that the caller may see."""
        params = routes.listing_parameters(tenant, conditions) | {"order": order} | _ALL_TENANTS
        listings = [self._remote.sessions(name, params) for name in await self._names(agent)]
        next_of = {each: status for each in listings if (status := await anext(each, None))}
        while next_of:
            source = next(iter(next_of))
            if order == "recent":
                source = max(next_of, key=lambda each: next_of[each].updated_at or datetime.min)
            # To the route, needs_input=false has always meant no condition.
            status = next_of[source]
            if conditions.get("needs_input") is not False or not _needs_input(status):
                yield status
            if following := await anext(source, None):
                next_of[source] = following
            else:
                del next_of[source]

    def export(
        self, batch: str, *, format: ExportFormat = "chat", agent: "Agent | str | None" = None
    ) -> Export:
        """A batch's completed rollouts, as `chat` messages or as `tokens`."""
        return Export(
            batch,
            format,
            lambda: self.sessions(agent, batch=batch),
            lambda each: self.session(each.agent, each.id, tenant=each.tenant),
        )

    async def count(
        self,
        agent: "Agent | str | None" = None,
        *,
        tenant: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> int:
        """How many `sessions()` would give."""
        params = routes.listing_parameters(tenant, conditions) | _ALL_TENANTS
        names = await self._names(agent)
        count = sum([await self._remote.count(name, params) for name in names])
        if conditions.get("needs_input") is False:
            waiting = params | {"needs_input": True}
            count -= sum([await self._remote.count(name, waiting) for name in names])
        return count

    async def totals(
        self,
        agent: "Agent | str | None" = None,
        *,
        tenant: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> list[Totals]:
        """As `Runtime.totals`."""
        params = routes.listing_parameters(tenant, {"since": since, "until": until})
        parts = [await self._remote.totals(name, params) for name in await self._names(agent)]
        return sorted(chain(*parts), key=lambda each: each.hour, reverse=True)

    async def _names(self, agent: "Agent | str | None") -> list[str]:
        return [_name_of(agent)] if agent else await self.agents()


def _needs_input(status: SessionStatus) -> bool:
    return bool(status.pending or status.unknown_effects)


def _name_of(agent: "Agent | str") -> str:
    return agent if isinstance(agent, str) else agent.name
