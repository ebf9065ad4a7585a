"""Writes `open-agent-store`: an import, guards, an edit, a document, a retry and a handoff."""

import asyncio
import shutil
import sys
import tempfile

from rayagent import Document, Runtime
from rayagent.session.service import forking
from rayagent.testing import ScriptedModel, call, http_error
from tests.release.stored import OPEN_AGENT_STORE, triage


async def main():
    steps = ["Dropped.", http_error(401), http_error(401), call("transfer_to_billing")]
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel(*steps, call("refund", order=7, cents=100)) as scripted,
    ):
        async with Runtime(triage(scripted), store=folder, local=True) as runtime:
            session = runtime.session("triage", "one")
            await session.import_messages([{"role": "user", "content": "Imported."}])
            for text in ("Bad.", "Edited away."):
                await (await session.send(text, request_id=text)).wait()
            address, service = session._address, runtime._service
            await service.submit(
                address, await forking.prepare_rewind(service.store, address, text)
            )
            await (await session.send(["Refund.", Document(b"7,100", name="a.csv")])).wait()
            await (await session.retry()).wait()
        shutil.copytree(folder, OPEN_AGENT_STORE, ignore=shutil.ignore_patterns("leases"))


if __name__ == "__main__":
    if OPEN_AGENT_STORE.exists():
        sys.exit(f"{OPEN_AGENT_STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
