"""The write supervisor as a Ray actor, one a node."""

from typing import Any

import ray

from rayagent.cluster.actors import MANY_CALLERS, QUIET, RayCluster, exit_now
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.runners import MEMORY_FOR_A_WRITE, RayRunner
from rayagent.execution.calls import run_timed
from rayagent.execution.supervisor import WriteSupervisor
from rayagent.placement.interfaces import DirectoryClient
from rayagent.placement.supervisors import SupervisorCalls, Ticket
from rayagent.rpc import Server
from rayagent.session.dependencies import random_token


class SupervisorActor(Server):
    """It owns the tasks of writes, since a task dies with its owner. It runs no user code."""

    def __init__(self, deployment: Deployment, name: str) -> None:
        directory = DirectoryClient(RayCluster(deployment))
        self._runner = RayRunner(deployment, name, directory, MEMORY_FOR_A_WRITE)
        self._supervisor = WriteSupervisor(
            run=lambda work, emit: run_timed(self._runner, work, emit),
            new_ticket=lambda: str(Ticket(deployment.name, name, random_token())),
        )
        super().__init__(SupervisorCalls(self._supervisor, self._runner.warm_up, exit_now))

    # Tasks call these two directly.

    async def hear(self, number: int, signals: bytes) -> None:
        self._runner.tasks.hear(number, signals)

    async def begin(self, ticket: str) -> bool:
        return await self._supervisor.begin(ticket)


RaySupervisor: Any = ray.remote(**QUIET | MANY_CALLERS)(SupervisorActor)
