"""Writes `shell-store`: files of every kind, a shell's state, a sub-agent's copy and a fork."""

import asyncio
import shutil
import sys
import tempfile

from rayagent import Runtime
from rayagent.testing import ScriptedModel, call
from tests.release.stored import SHELL_STORE, coder

COMMAND = "mkdir -p a/empty; cd a; echo 'echo $A' > go; chmod +x go; ln -s go link; export A=1"


async def main():
    steps = [call("shell", command=COMMAND), call("reviewer", task="Look."), "Fine.", "Done."]
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(*steps) as scripted:
        async with Runtime(coder(scripted), store=folder, local=True) as runtime:
            session = runtime.session("coder", "one")
            await (await session.send("Go.")).wait()
            await session.fork("two")
        shutil.copytree(folder, SHELL_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if SHELL_STORE.exists():
        sys.exit(f"{SHELL_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
