"""The values of tools' `setup` functions, kept for the life of the process."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from rayagent.tools.threads import Captured, UserThread

_THREAD_SAFE = {
    *(f"builtins.{each}" for each in ("bytes", "float", "int", "str")),
    "botocore.client.BaseClient",
    "httpx.Client",
    "openai.OpenAI",
    "anthropic.Anthropic",
    "psycopg_pool.pool.ConnectionPool",
    "pymongo.synchronous.mongo_client.MongoClient",
    "redis.client.Redis",
}
"""Values that cannot change, and clients whose makers say that threads may share them."""

_lock = threading.Lock()
_warm: dict[str, "Warm"] = {}
_lines: WeakValueDictionary[tuple[str, asyncio.AbstractEventLoop], asyncio.Lock] = (
    WeakValueDictionary()
)


class Warm:
    """One run of `setup`, and the thread it ran in: a sqlite3 connection works in no other."""

    def __init__(self, setup: Callable[[], Any]) -> None:
        self.thread = UserThread()
        self._loop = asyncio.get_running_loop()
        self._needs_loop = True
        # A task of its own, so that a cancelled call leaves the work done for the next one.
        self._captured = asyncio.run_coroutine_threadsafe(self._set_up(setup), self._loop)

    @property
    def is_usable(self) -> bool:
        failed = self._captured.done() and (
            self._captured.cancelled() or self._captured.result().error is not None
        )
        orphaned = self._needs_loop and self._loop.is_closed()
        return not (failed or orphaned or self.thread.is_stuck)

    async def state(self) -> Any:
        return (await asyncio.shield(asyncio.wrap_future(self._captured))).unwrap()

    async def _set_up(self, setup: Callable[[], Any]) -> Captured:
        try:
            value = await self.thread.run(setup)
            self._needs_loop = inspect.isawaitable(value)
            return Captured(await value if self._needs_loop else value)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            return Captured(error=error)


def warm_up(setup_id: str, setup: Callable[[], Any]) -> Warm:
    """The run of `setup` that this process already has, or a new one if that is of no use."""
    with _lock:
        if setup_id not in _warm or not _warm[setup_id].is_usable:
            _warm[setup_id] = Warm(setup)
        return _warm[setup_id]


def is_thread_safe(state: object) -> bool:
    kinds = type(state).__mro__
    return any(f"{each.__module__}.{each.__qualname__}" in _THREAD_SAFE for each in kinds)


def lock_for(setup_id: str) -> asyncio.Lock:
    """Held while a call uses the setup's thread. A lock serves one event loop, so each has one."""
    return _lines.setdefault((setup_id, asyncio.get_running_loop()), asyncio.Lock())
