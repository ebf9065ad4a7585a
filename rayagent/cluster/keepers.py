"""The keeper as an actor, one a node, and how a session's actor reaches it."""

import asyncio
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayagent.cluster.link import SILENCE, Link, LinkLost
from rayagent.cluster.lookup import (
    MANY_LINKS,
    QUIET,
    RETRY_PAUSE,
    DirectoryLink,
    find_actor,
    named_actor,
)
from rayagent.cluster.runners import RayRunner
from rayagent.cluster.switchboard import Switchboard
from rayagent.cluster.workers import Ticket
from rayagent.session.calls import Ending, run_timed
from rayagent.session.keeper import FORGOTTEN, Keeper
from rayagent.session.work import Emit, ToolWork
from rayagent.session.world import random_token


class KeeperActor(Switchboard):
    """It owns the tasks of writes, since a task dies with its owner. It runs no user code."""

    def __init__(self, deployment: str, name: str, calls_per_worker: int) -> None:
        super().__init__()
        self._runner = RayRunner(deployment, name, DirectoryLink(deployment), calls_per_worker)
        self._keeper = Keeper(
            run=lambda work, emit: run_timed(self._runner, work, emit),
            new_ticket=lambda: str(Ticket(deployment, name, random_token())),
        )

    async def hear(self, number: int, signals: bytes) -> None:
        self._runner.hear(number, signals)

    async def warm_up(self) -> None:
        await self._runner.warm_up()

    async def issue(self) -> str:
        return await self._keeper.issue()

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        return await self._keeper.launch(work, emit)

    async def rejoin(self, ticket: str, halt: bool, emit: Emit) -> Ending:
        return await self._keeper.rejoin(ticket, halt, emit)

    async def begin(self, ticket: str) -> bool:
        return await self._keeper.begin(ticket)

    async def forget(self, ticket: str) -> None:
        self._keeper.forget(ticket)


_Keeper: Any = ray.remote(**QUIET | MANY_LINKS)(KeeperActor)


class Keepers:
    def __init__(self, deployment: str, calls_per_worker: int) -> None:
        self._deployment, self._calls_per_worker = deployment, calls_per_worker
        self._node = ray.get_runtime_context().get_node_id()
        self._name = f"keeper-{self._node[:8]}"
        self._links: dict[tuple[str, str], Link] = {}

    async def warm_up(self) -> None:
        with suppress(LinkLost):
            await self._ask(self._own(), "warm_up")

    async def issue(self) -> str:
        while True:
            with suppress(LinkLost):
                return str(await self._ask(self._own(), "issue"))
            await asyncio.sleep(RETRY_PAUSE)

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        try:
            ending: Ending = await self._ask(
                Ticket.parse(work.ticket)[:2], "launch", work, emit=emit
            )
        except LinkLost:
            return await self.rejoin(work.ticket, False, emit)
        return ending

    async def rejoin(self, ticket: str, halt: bool, emit: Emit) -> Ending:
        for _ in range(2):  # A link can break while its actor lives.
            with suppress(LinkLost):
                ending: Ending = await self._ask(
                    Ticket.parse(ticket)[:2], "rejoin", ticket, halt, emit=emit
                )
                return ending
        return FORGOTTEN

    def forget(self, ticket: str) -> None:
        if link := self._links.get(Ticket.parse(ticket)[:2]):
            link.tell("forget", ticket)

    def _own(self) -> tuple[str, str]:
        key = self._deployment, self._name
        if key not in self._links:
            here = NodeAffinitySchedulingStrategy(self._node, soft=False)
            options = named_actor(_Keeper, *key, scheduling_strategy=here)
            self._links[key] = Link(options.remote(*key, self._calls_per_worker), SILENCE)
        return key

    async def _ask(
        self, key: tuple[str, str], method: str, *arguments: Any, emit: Emit | None = None
    ) -> Any:
        if key not in self._links:
            if (actor := await find_actor(*key)) is None:
                raise LinkLost("there is no such keeper on this cluster")
            self._links.setdefault(key, Link(actor, SILENCE))
        link = self._links[key]
        try:
            return await link.call(method, *arguments, emit=emit)
        except LinkLost:
            if self._links.get(key) is link:
                del self._links[key]
            raise
