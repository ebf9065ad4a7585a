"""A worker notices the threads that its tools have given up on."""

import asyncio
import threading

from rayagent import ToolContext
from rayagent.cluster.recycling import Recycling
from rayagent.execution.work import Needs, ToolWork

WORK = ToolWork("tool", {}, ToolContext("agent", "s", "t", "c", "key", {}), Needs(), 1, 1)


def test_abandoned_threads_hold_up_no_later_call_and_end_the_worker():
    async def calls():
        recycling, released, verdicts = Recycling(), threading.Event(), []
        try:
            for _ in range(40):
                with recycling.watching(WORK):
                    began = threading.Event()
                    stuck = asyncio.ensure_future(asyncio.to_thread(hang, began, released))
                    assert await asyncio.wait_for(asyncio.to_thread(began.wait, 60), 60)
                    stuck.cancel()
                verdicts.append(recycling.is_due)
        finally:
            released.set()
        return verdicts

    def hang(began, released):
        began.set()
        released.wait()

    # With a factory, the runner leaves alone the event loop that the other tests share.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        assert runner.run(calls()) == [False] * 3 + [True] * 37
