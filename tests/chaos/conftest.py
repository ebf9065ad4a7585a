from contextlib import ExitStack

import pytest

from tests.chaos.network import NoPrivateNetwork, private_network
from tests.chaos.testbed import DENSE, open_testbed


@pytest.fixture(scope="module")
async def testbed(tmp_path_factory):
    """Shared, because a cluster is slow to start. A test may kill it: the next gets a new one."""
    async with open_testbed(tmp_path_factory.mktemp("chaos"), DENSE) as shared:
        yield shared
    assert shared.model.rejected == []


@pytest.fixture
def network():
    """For tests that are not async, since the shared event loop's threads are outside it."""
    with ExitStack() as stack:
        try:
            entered = stack.enter_context(private_network())
        except NoPrivateNetwork as reason:
            pytest.skip(str(reason))
        yield entered
