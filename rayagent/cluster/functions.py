"""Running a caller's own function as a Ray task, apart from any session."""

import asyncio
import pickle
import sys
from collections.abc import Awaitable, Callable
from functools import cache, cached_property
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError

from rayagent.cluster.deployment import own_folders, pack
from rayagent.errors import ConfigError
from rayagent.execution.work import WorkerLost
from rayagent.loop_thread import LoopThread

T = TypeVar("T")

_FOR_EACH_CPU = 4
"""Such a function often waits, as for a model, and each that runs takes a process."""


class Functions:
    def __init__(self, code: object) -> None:
        pack(code)  # If it cannot travel, that is said before any work.
        self._paths = own_folders()

    @cached_property
    def _at_once(self) -> asyncio.Semaphore:
        cpus = ray.cluster_resources().get("CPU", 1)
        return asyncio.Semaphore(max(1, int(_FOR_EACH_CPU * cpus)))

    async def __call__(self, function: Callable[[], Awaitable[T]]) -> T:
        async with self._at_once:
            running = _task.remote(self._paths, pack(function))
            try:
                outcome: T | ConfigError = await running
            except RayError:
                raise WorkerLost from None
            except asyncio.CancelledError:
                ray.cancel(running, force=True)
                raise
        if isinstance(outcome, ConfigError):
            raise outcome
        return outcome


def _call(paths: tuple[str, ...], pickled: bytes) -> Any:
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    try:
        function = pickle.loads(pickled)
    except Exception as error:
        return ConfigError(
            f"A Ray node cannot load the function: {error!r}. Install it and what it imports on "
            "every node, or ship it with Ray's runtime_env."
        )
    return _loop().wait(function())


@cache
def _loop() -> LoopThread:
    """One for all of a process's calls, so that the function may keep a client between them."""
    return LoopThread("rayagent-function")


_task: Any = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy="SPREAD")(_call)
