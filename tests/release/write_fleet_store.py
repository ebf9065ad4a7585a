"""Writes `fleet-store`: an index, a notification for a webhook, and a file with its own blob."""

import asyncio
import os
import shutil
import sys
import tempfile

from rayagent import Runtime
from rayagent.testing import ScriptedModel
from tests.fleet.support import ask, respond, shop
from tests.release.stored import FLEET_STORE
from tests.support.waiting import free_port


async def main():
    os.environ["RAYAGENT_WEBHOOK_SECRET"] = "A" * 32
    nobody = f"http://127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(respond=respond) as scripted:
        options = {"store": folder, "local": True, "sweep": False, "webhook": nobody}
        async with Runtime(shop(scripted), **options) as runtime:
            await ask(runtime, "waits", "refund it", tenant="acme", metadata={"user": "u7"})
            await ask(runtime, "failed", "fail")
            await runtime.session("shop", "failed").put_file("notes.txt", b"Kept.")
        shutil.copytree(folder, FLEET_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if FLEET_STORE.exists():
        sys.exit(f"{FLEET_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
