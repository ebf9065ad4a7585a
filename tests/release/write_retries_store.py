"""Writes `retries-store`: an OpenAI client's first attempt, which its retries are to join."""

import asyncio
import shutil
import sys
import tempfile

from rayagent.testing import ScriptedModel
from tests.release.stored import RETRIES_STORE, attempt_a_response


async def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel("Paid.") as scripted:
        await attempt_a_response(folder, scripted, 0)
        shutil.copytree(folder, RETRIES_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if RETRIES_STORE.exists():
        sys.exit(f"{RETRIES_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
