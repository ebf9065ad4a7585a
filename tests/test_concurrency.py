import asyncio
import gc

from rayagent.concurrency import SharedCalls


async def test_a_call_that_fails_as_its_last_caller_leaves_logs_nothing(caplog):
    began, ended = asyncio.Event(), asyncio.Event()

    async def work():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()
            raise OSError("The store is down.")

    caller = asyncio.create_task(SharedCalls().call("key", work))
    await began.wait()
    caller.cancel()
    await ended.wait()
    await asyncio.gather(caller, return_exceptions=True)
    del caller
    await asyncio.sleep(0)  # The loop lets go of what it ran last.
    gc.collect()
    assert caplog.text == ""
