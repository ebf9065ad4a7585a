"""Reaching write supervisors: this node's for a new write, and any other for a result."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from rayagent.concurrency import Tasks
from rayagent.execution.calls import Ending
from rayagent.execution.supervisor import FORGOTTEN, WriteSupervisor
from rayagent.execution.work import Emit, ToolWork
from rayagent.placement.interfaces import RETRY_PAUSE, Cluster, HostsWrites
from rayagent.rpc import SILENCE, Client, Died, Disconnected

SUPERVISOR = "supervisor-"
"""Begins the name of its actor."""
_START_TIMEOUT = 60.0
_LAST_RESULTS_KEPT = 30
"""Seconds, after its deployment has left. The next version wakes a session within a few."""


def supervisor_on(node: str) -> str:
    return SUPERVISOR + node_suffix(node)


def node_suffix(node: str) -> str:
    # The last digits, since the nodes of Ray's test clusters differ only in those.
    return node[-8:]


class Ticket(NamedTuple):
    """It names its supervisor, so any version of the application on the cluster can present it."""

    deployment: str
    supervisor: str
    nonce: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "Ticket":
        return cls(*["", "", *text.split("/")][-3:])


class SupervisorCalls(HostsWrites):
    """A supervisor as other processes call it, those of other releases included."""

    def __init__(
        self,
        supervisor: WriteSupervisor,
        warm_up: Callable[[], Awaitable[None]],
        exit: Callable[[], None],
    ) -> None:
        self._supervisor, self._warm_up, self._exit = supervisor, warm_up, exit
        self._retiring = Tasks()

    async def warm_up(self) -> None:
        await self._warm_up()

    async def issue(self) -> str:
        self._retiring.cancel()  # The deployment has been started again.
        return await self._supervisor.issue()

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        return await self._supervisor.launch(work, emit)

    async def rejoin(self, ticket: str, cancel: bool, emit: Emit) -> Ending:
        return await self._supervisor.rejoin(ticket, cancel, emit)

    async def forget(self, ticket: str) -> None:
        self._supervisor.forget(ticket)

    async def retire_if_idle(self) -> None:
        # The process ends at once, so no ticket can be issued between the check and the end.
        if self._supervisor.is_idle:
            self._exit()

    async def retire_when_done(self) -> None:
        """The deployment is leaving. Running writes finish, for the next version to collect."""

        async def retire() -> None:
            quiet_for = 0
            while not self._supervisor.is_idle and quiet_for < _LAST_RESULTS_KEPT:
                await asyncio.sleep(1)
                quiet_for = 0 if self._supervisor.has_calls else quiet_for + 1
            self._exit()

        self._retiring.start(retire())


class Supervisors:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._own = Client[SupervisorCalls](
            cluster.start_supervisor(), kill_if_silent=True, start_timeout=_START_TIMEOUT
        )
        self._others: dict[tuple[str, str], Client[SupervisorCalls]] = {}
        self._rejoined: dict[str, Client[SupervisorCalls]] = {}

    async def warm_up(self) -> None:
        with suppress(Disconnected):
            await self._own.call(SupervisorCalls.warm_up)

    async def issue(self) -> str:
        while True:
            with suppress(Disconnected):
                return await self._own.call(SupervisorCalls.issue)
            await asyncio.sleep(RETRY_PAUSE)

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        with suppress(Disconnected):
            return await self._own.call(SupervisorCalls.launch, work, emit=emit)
        return await self.rejoin(work.ticket, False, emit)

    async def rejoin(self, ticket: str, cancel: bool, emit: Emit) -> Ending:
        deployment, name, _ = Ticket.parse(ticket)
        if (deployment, name) not in self._others:
            # It has issued a ticket, so it has started, and its first answer is due like any other.
            self._others[deployment, name] = Client(
                self._cluster.find(name, deployment), kill_if_silent=True, start_timeout=SILENCE
            )
        supervisor = self._rejoined[ticket] = self._others[deployment, name]
        deaths = 0
        for _ in range(round(SILENCE / RETRY_PAUSE)):
            try:
                return await supervisor.call(SupervisorCalls.rejoin, ticket, cancel, emit=emit)
            except Died:
                # The first may be that of an earlier supervisor, whose name another now has.
                if (deaths := deaths + 1) > 1:
                    break
            except Disconnected:
                await asyncio.sleep(RETRY_PAUSE)
        return FORGOTTEN

    def forget(self, ticket: str) -> None:
        """By the connection that gave its ending, which is known to lead to the right process."""
        self._rejoined.pop(ticket, self._own).tell(SupervisorCalls.forget, ticket)
