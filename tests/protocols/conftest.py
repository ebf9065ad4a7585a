import asyncio
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.protocols.support import Clients, openai_client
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
    async with running("node", HERE / "clients.mjs") as clients:
        yield clients


@pytest.fixture(scope="package")
async def python():
    interpreter = HERE.parents[1] / ".tools/clients/bin/python"
    if not interpreter.exists():
        pytest.skip("Needs tests/protocols/requirements.txt, installed in .tools/clients.")
    # With no environment, a developer's own keys, proxies and tracing cannot reach the clients.
    async with running(interpreter, "-I", HERE / "clients.py", env={}) as clients:
        yield clients


@asynccontextmanager
async def running(*command, env=None):
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, env=env, limit=1 << 24
    )
    yield Clients(process)
    process.kill()
    await process.wait()
