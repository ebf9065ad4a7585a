import pytest

from rayagent import Client
from tests.serve.conftest import api, hold, no_key

__all__ = ["api", "hold", "no_key"]


@pytest.fixture
async def client(api):
    async with Client(api.url) as opened:
        yield opened
