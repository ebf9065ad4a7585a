import asyncio
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.protocols.support import Node, openai_client
from tests.serve.conftest import api, hold, no_key

__all__ = ["api", "hold", "no_key"]

HERE = Path(__file__).parent


@pytest.fixture
async def client(api):
    async with openai_client(api) as opened:
        yield opened


@pytest.fixture(scope="package")
async def node():
    if not (shutil.which("node") and (HERE / "node_modules").is_dir()):
        pytest.skip("Needs Node, and `npm install` in tests/protocols.")
    process = await asyncio.create_subprocess_exec(
        "node", HERE / "clients.mjs", stdin=PIPE, stdout=PIPE, limit=1 << 24
    )
    yield Node(process)
    process.kill()
    await process.wait()
