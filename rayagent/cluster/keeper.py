"""The keeper as a Ray actor, one a node."""

from typing import Any

import ray

from rayagent.cluster.actors import MANY_CALLERS, QUIET, RayCluster
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.runners import RayRunner
from rayagent.placement.interfaces import DirectoryClient
from rayagent.placement.keepers import KeeperCalls, Ticket
from rayagent.rpc import Server
from rayagent.session.calls import run_timed
from rayagent.session.keeper import Keeper
from rayagent.session.world import random_token


class KeeperActor(Server):
    """It owns the tasks of writes, since a task dies with its owner. It runs no user code."""

    def __init__(self, deployment: Deployment, name: str) -> None:
        self._runner = RayRunner(deployment, name, DirectoryClient(RayCluster(deployment)))
        self._keeper = Keeper(
            run=lambda work, emit: run_timed(self._runner, work, emit),
            new_ticket=lambda: str(Ticket(deployment.name, name, random_token())),
        )
        super().__init__(KeeperCalls(self._keeper, self._runner.warm_up))

    # Tasks call these two directly.

    async def hear(self, number: int, signals: bytes) -> None:
        self._runner.hear(number, signals)

    async def begin(self, ticket: str) -> bool:
        return await self._keeper.begin(ticket)


RayKeeper: Any = ray.remote(**QUIET | MANY_CALLERS)(KeeperActor)
