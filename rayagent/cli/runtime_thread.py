"""A runtime or client on a thread of its own. The main thread keeps input() and Ctrl-C."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rayagent.agent import Agent
from rayagent.cli.terminal import progress
from rayagent.client import Client
from rayagent.errors import NotFound
from rayagent.loop_thread import LoopThread
from rayagent.one_turn import ONE_SHOT
from rayagent.runtime import Runtime


class RuntimeThread(LoopThread):
    def __init__(self, runtime: Runtime | Client) -> None:
        super().__init__("rayagent.cli")
        self.runtime = runtime

    def stop(self) -> None:
        self.wait(self.runtime.close())
        super().stop()


@contextmanager
def running(agent: Agent, store: str, local: bool) -> Iterator[RuntimeThread]:
    """A runtime that touches only the sessions that it is asked about."""
    runtime = Runtime(agent, store=store, scaling=ONE_SHOT, local=local, sweep=False)
    thread = RuntimeThread(runtime)
    try:
        with nullcontext() if local else progress("Starting Ray…"):
            thread.wait(runtime.start())
        yield thread
    finally:
        thread.stop()


@contextmanager
def connected(url: str, agent: str) -> Iterator[RuntimeThread]:
    """A client of a server that is known to be up, and to have this agent."""
    if agent not in (names := served_agents(url)):
        raise NotFound(
            f"With --url or RAYAGENT_URL, TARGET is the name of a served agent. The server has no "
            f"{agent!r}. It has {', '.join(names)}."
        )
    thread = RuntimeThread(Client(url))
    try:
        yield thread
    finally:
        thread.stop()


def served_agents(url: str) -> list[str]:
    """Asked once, since a server that is away from the start is most likely a mistyped address."""

    async def ask() -> list[str]:
        async with Client(url, max_wait=0) as client:
            return await client.agents()

    return asyncio.run(ask())
