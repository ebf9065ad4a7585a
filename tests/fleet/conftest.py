from contextlib import AsyncExitStack

import pytest

from rayagent import Runtime
from rayagent.testing import ScriptedModel
from tests.fleet.support import respond, shop


@pytest.fixture
def script():
    with ScriptedModel(respond=respond) as scripted:
        yield scripted


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
async def start(script, store):
    """Starts a local runtime on the test's store."""
    async with AsyncExitStack() as stack:

        async def start(*agents, **options):
            runtime = Runtime(*agents or [shop(script)], store=store, local=True, **options)
            return await stack.enter_async_context(runtime)

        yield start
