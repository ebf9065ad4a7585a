"""What a user of a served application holds."""

import os
from collections.abc import AsyncIterator, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Self

from rayagent.client.connection import Connection
from rayagent.client.remote import Remote
from rayagent.core.api.schemas import SessionStatus
from rayagent.handles import Session

if TYPE_CHECKING:
    from rayagent.agent import Agent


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

    def session(self, agent: "Agent | str", id: str) -> Session:
        return Session(self._remote, _name_of(agent), id)

    async def agents(self) -> list[str]:
        """The names of the agents that this caller may send to."""
        return [name async for name in self._remote.agents()]

    async def sessions(self, agent: "Agent | str | None" = None) -> AsyncIterator[SessionStatus]:
        """The stored sessions of one agent, or of all in `agents()`. None is woken."""
        for name in [_name_of(agent)] if agent else await self.agents():
            async for status in self._remote.sessions(name):
                yield status


def _name_of(agent: "Agent | str") -> str:
    return agent if isinstance(agent, str) else agent.name
