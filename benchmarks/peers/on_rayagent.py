"""rayagent, through its Python API or its HTTP front."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from benchmarks.peers.common import Peer, add, setting
from benchmarks.servers import answers, child, free_port, wait_until
from rayagent import Agent, Model, Runtime, Scaling, tool

DENSITY = {"sessions_per_actor": 500, "calls_per_worker": 500} if setting("DENSE") else {}

agent = Agent(
    "bench",
    model=Model("mock", base_url=setting("MODEL_URL"), api_key="none"),
    tools=[tool(effect="write" if setting("WRITE") else "read")(add)],
)


@asynccontextmanager
async def connect() -> AsyncIterator[Peer]:
    async with (over_http if setting("HTTP") else in_python)() as peer:
        yield peer


@asynccontextmanager
async def in_python() -> AsyncIterator[Peer]:
    async with Runtime(agent, store=setting("STORE"), scaling=Scaling(**DENSITY)) as runtime:

        async def turn(session: str, number: int, text: str) -> str:
            sent = await runtime.session(agent, session).send(text, request_id=str(number))
            return (await sent.wait()).output

        yield Peer(turn)


@asynccontextmanager
async def over_http() -> AsyncIterator[Peer]:
    async with served() as client:

        async def turn(session: str, number: int, text: str) -> str:
            path, key = f"{session}/turns?wait=true", {"Idempotency-Key": str(number)}
            async with client.post(path, json={"input": text}, headers=key) as response:
                return str((await response.json())["output"])

        yield Peer(turn)


@asynccontextmanager
async def served(*more_flags: str) -> AsyncIterator[aiohttp.ClientSession]:
    """A client for the agent's sessions. aiohttp, because httpx would be what gets measured."""
    port, program = free_port(), Path(sys.executable).with_name("rayagent")
    flags = ("--store", setting("STORE"), "--port", port)
    density = [f"--{name.replace('_', '-')}={value}" for name, value in DENSITY.items()]
    with child(program, "serve", f"{__name__}:agent", *flags, *density, *more_flags):
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/readyz"))
        base, unlimited = (
            f"http://127.0.0.1:{port}/v1/agents/bench/sessions/",
            aiohttp.TCPConnector(limit=0),
        )
        async with aiohttp.ClientSession(
            base, connector=unlimited, raise_for_status=True
        ) as client:
            yield client
