"""Writes `format-2-store`, with a tenant, claims, and a turn that waits for its secrets."""

import asyncio
import shutil
import sys
import tempfile

from rayagent import Agent, Runtime
from rayagent.testing import ScriptedModel, call
from tests.release.stored import FORMAT_2_STORE, close


async def main():
    steps = [each for order in (7, 7, 8) for each in (call("close", order=order), "Done.")]
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel(*steps, call("close", order=9)) as scripted,
    ):
        agent = Agent("shop", model=scripted.model(), tools=[close])
        async with Runtime(agent, store=folder, local=True) as runtime:
            for id in ("first", "repeat", "unknown"):
                session = runtime.session(agent, id, tenant="acme")
                turn = await session.send("Close it.", secrets={"crm": "old"})
                [pending] = (await turn.wait()).pending
                await session.approve(pending.call_id, secrets={"crm": "renewed"})
                await turn.wait()
            session = runtime.session(agent, "waiting", tenant="acme")
            state = await (await session.send("Close it.", secrets={"crm": "lost"})).wait()
        async with Runtime(agent, store=folder, local=True) as runtime:
            session = runtime.session(agent, "waiting", tenant="acme")
            await session.approve(state.pending[0].call_id)
            await session.turn(state.id).wait()
        shutil.copytree(folder, FORMAT_2_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if FORMAT_2_STORE.exists():
        sys.exit(f"{FORMAT_2_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
