import asyncio

import pytest

from rayagent.session.store_deadline import StoreDeadline
from tests.simulation.loop import VirtualLoop


@pytest.mark.parametrize(("others_commit_for", "given_up_after"), [(0, 8), (20, 28), (500, 90)])
def test_a_busy_store_is_waited_for_longer_than_a_silent_one(others_commit_for, given_up_after):
    async def wait():
        loop, store_deadline = asyncio.get_running_loop(), StoreDeadline()
        for second in range(others_commit_for + 1):
            loop.call_later(second, store_deadline.renew)
        with pytest.raises(TimeoutError):
            await store_deadline.wait_for(asyncio.Event().wait())
        return loop.time()

    assert round(VirtualLoop().run(wait())) == given_up_after
