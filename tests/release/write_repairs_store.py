"""Writes `repairs-store`, with the fields that format 1 gained after its first release."""

import asyncio
import shutil
import sys
import tempfile

from rayagent import Agent, Image, Runtime
from rayagent.testing import ScriptedModel, http_error
from rayagent.testing.steps import Call
from tests.release.stored import REPAIRS_STORE, transfer


async def main():
    steps = (
        http_error(529, "Overloaded."),
        *[http_error(400, "The image could not be downloaded.")] * 2,
        "I cannot see it.",
        *[http_error(400, "content_filter")] * 2,
        "I cannot read that.",
        Call("transfer", '{"amount": 19.90, "tags": ["b", "a"]}'),
    )
    inputs = (Image(url="https://files.example/lamp.png"), "Something forbidden.", "Pay.")
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(*steps) as scripted:
        agent = Agent("shop", model=scripted.model(), tools=[transfer])
        async with Runtime(agent, store=folder, local=True) as runtime:
            for each in inputs:
                await (await runtime.session(agent, "repaired").send(each)).wait()
        shutil.copytree(folder, REPAIRS_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if REPAIRS_STORE.exists():
        sys.exit(f"{REPAIRS_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
