"""Writes `rollouts-store`: samples with their tokens, a change of model, and scores."""

import asyncio
import shutil
import sys
import tempfile

from rayagent import Agent, Runtime
from tests.batches.token_server import TokenServer
from tests.release.stored import ROLLOUTS_STORE


async def main():
    answer = {"content": "Yes.", "reasoning_content": "Hm."}
    with tempfile.TemporaryDirectory() as folder, TokenServer(lambda _: answer).running() as server:
        agent = Agent("solver", model=server.model())
        async with Runtime(agent, store=folder, local=True) as runtime:
            row = {"id": "q", "turns": ["Is it?", "Sure?"], "instructions": "Agree."}
            batch = runtime.map(agent, [row], name="run", samples=2, score=lambda r: r.sample)
            await batch.resume(server.model(record_tokens=True, version="7"))
            await anext(batch.groups())
        shutil.copytree(folder, ROLLOUTS_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if ROLLOUTS_STORE.exists():
        sys.exit(f"{ROLLOUTS_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
