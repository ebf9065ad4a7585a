"""A runtime or client on a thread of its own. The main thread keeps input() and Ctrl-C."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from rayagent.agent import Agent
from rayagent.blocking import ONE_SHOT
from rayagent.cli.terminal import progress
from rayagent.client import Client
from rayagent.errors import NotFound
from rayagent.runtime import Runtime

T = TypeVar("T")


class Background:
    def __init__(self, runtime: Runtime | Client) -> None:
        self.runtime = runtime
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="rayagent.cli", daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def stop(self) -> None:
        self.wait(self.runtime.close())
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())


@contextmanager
def running(agent: Agent, store: str, local: bool) -> Iterator[Background]:
    """A runtime that touches only the sessions that it is asked about."""
    runtime = Runtime(agent, store=store, scaling=ONE_SHOT, local=local, sweep=False)
    background = Background(runtime)
    try:
        with nullcontext() if local else progress("Starting Ray…"):
            background.wait(runtime.start())
        yield background
    finally:
        background.stop()


@contextmanager
def connected(url: str, agent: str) -> Iterator[Background]:
    """A client of a server that is known to be up, and to have this agent."""
    if agent not in (names := served_agents(url)):
        raise NotFound(
            f"With --url or RAYAGENT_URL, TARGET is the name of a served agent. The server has no "
            f"{agent!r}. It has {', '.join(names)}."
        )
    background = Background(Client(url))
    try:
        yield background
    finally:
        background.stop()


def served_agents(url: str) -> list[str]:
    """Asked once, since a server that is away from the start is most likely a mistyped address."""

    async def ask() -> list[str]:
        async with Client(url, max_wait=0) as client:
            return await client.agents()

    return asyncio.run(ask())
