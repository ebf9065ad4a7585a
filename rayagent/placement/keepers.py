"""How a session's actor reaches keepers: its node's for new writes, and any other for a result."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from rayagent.placement.interfaces import RETRY_PAUSE, Cluster
from rayagent.rpc import SILENCE, Client, Died, Disconnected
from rayagent.session.calls import Ending
from rayagent.session.keeper import FORGOTTEN, Keeper
from rayagent.session.work import Emit, ToolWork

_START_TIMEOUT = 60.0


class Ticket(NamedTuple):
    """It names its keeper, so any version of the application on this cluster can present it."""

    deployment: str
    keeper: str
    nonce: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "Ticket":
        return cls(*["", "", *text.split("/")][-3:])


class KeeperCalls:
    """A keeper as other processes call it, those of other releases included."""

    def __init__(self, keeper: Keeper, warm_up: Callable[[], Awaitable[None]]) -> None:
        self._keeper, self._warm_up = keeper, warm_up

    async def warm_up(self) -> None:
        await self._warm_up()

    async def issue(self) -> str:
        return await self._keeper.issue()

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        return await self._keeper.launch(work, emit)

    async def rejoin(self, ticket: str, halt: bool, emit: Emit) -> Ending:
        return await self._keeper.rejoin(ticket, halt, emit)

    async def forget(self, ticket: str) -> None:
        self._keeper.forget(ticket)


class Keepers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._own = Client[KeeperCalls](
            cluster.start_keeper(), kill_if_silent=True, start_timeout=_START_TIMEOUT
        )
        self._by_ticket: dict[tuple[str, str], Client[KeeperCalls]] = {}

    async def warm_up(self) -> None:
        with suppress(Disconnected):
            await self._own.call(KeeperCalls.warm_up)

    async def issue(self) -> str:
        while True:
            with suppress(Disconnected):
                return await self._own.call(KeeperCalls.issue)
            await asyncio.sleep(RETRY_PAUSE)

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        with suppress(Disconnected):
            return await self._own.call(KeeperCalls.launch, work, emit=emit)
        return await self.rejoin(work.ticket, False, emit)

    async def rejoin(self, ticket: str, halt: bool, emit: Emit) -> Ending:
        deployment, name, _ = Ticket.parse(ticket)
        if (deployment, name) not in self._by_ticket:
            # It has issued a ticket, so it has started, and its first answer is due like any other.
            self._by_ticket[deployment, name] = Client(
                self._cluster.find(name, deployment), kill_if_silent=True, start_timeout=SILENCE
            )
        keeper = self._by_ticket[deployment, name]
        for _ in range(round(SILENCE / RETRY_PAUSE)):
            try:
                return await keeper.call(KeeperCalls.rejoin, ticket, halt, emit=emit)
            except Died:
                break
            except Disconnected:
                await asyncio.sleep(RETRY_PAUSE)
        return FORGOTTEN

    def forget(self, ticket: str) -> None:
        self._by_ticket.get(Ticket.parse(ticket)[:2], self._own).tell(KeeperCalls.forget, ticket)
