"""The directory as a Ray actor."""

import os
from typing import Any

import ray

from rayagent.cluster.actors import MANY_CALLERS, QUIET, RayCluster
from rayagent.cluster.deployment import Deployment
from rayagent.cluster.metrics import report_waiting
from rayagent.concurrency import Tasks
from rayagent.index.pending import PendingUpdates
from rayagent.placement.directory import Directory
from rayagent.rpc import Server
from rayagent.session.dependencies import Dependencies


class DirectoryActor(Server):
    def __init__(self, deployment: Deployment, name: str) -> None:
        updates = PendingUpdates(notifies=deployment.notifies)
        deps = Dependencies(deployment.store, deployment.name, None, updates=updates)
        self._deployment = deployment
        self._directory = Directory(
            RayCluster(deployment),
            deps,
            deployment.agents,
            deployment.scaling,
            os.getpid(),
            deployment.fleet,
        )
        self._tasks = Tasks()
        self._tasks.keep_running(
            lambda: report_waiting(deployment.agents, lambda: self._directory.waiting)
        )
        super().__init__(self._directory)

    async def deployment(self) -> Deployment:
        """For workers, which are started with only its name."""
        return self._deployment

    async def shut_down(self) -> None:
        """For a process that is exiting, and has no event loop left."""
        await self._directory.shut_down()


RayDirectory: Any = ray.remote(**QUIET | MANY_CALLERS, max_restarts=-1)(DirectoryActor)
