import pytest

from rayagent.mcp import disconnect
from tests.mcp.support import OddServer, Shop
from tests.turns.conftest import start  # noqa: F401


@pytest.fixture(scope="session")
def shops(tmp_path_factory):
    """A server takes seconds to start, so the tests share them."""
    shops = {each: Shop(tmp_path_factory.mktemp(each), each) for each in ("stdio", "http")}
    yield shops
    disconnect()
    shops["http"].close()


@pytest.fixture(params=["stdio", "http"])
async def shop(request, shops):
    shop = shops[request.param]
    await shop.open()
    yield shop
    for name in ("ledger", "legacy", "status", "token", "next-token"):
        (shop.folder / name).unlink(missing_ok=True)


@pytest.fixture(params=["stdio", "json", "events"])
def odd(request, tmp_path):
    server = OddServer(tmp_path, request.param)
    yield server
    disconnect()
    server.close()
