import pytest

from tests.shell.support import needs_bubblewrap, own_cache
from tests.turns.conftest import start

__all__ = ["start"]


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    with own_cache() as folder:
        monkeypatch.setenv("RAYAGENT_SHELL_CACHE", str(folder))
        yield folder


@pytest.fixture(params=["bashkit", pytest.param("bubblewrap", marks=needs_bubblewrap)])
def sandbox(request):
    return request.param
