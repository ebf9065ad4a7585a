"""What cancelled work held is freed at once, and not at the next garbage collection."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

import pytest

from rayagent import rpc
from rayagent.cluster.workers import SharedWorker
from rayagent.concurrency import SharedCalls, Tasks, first_of
from rayagent.execution.supervisor import WriteSupervisor
from rayagent.execution.work import ToolWork
from rayagent.serve.sse import with_heartbeats
from tests.support.waiting import until

PAYMENT = ToolWork("pay", {}, None, None, 1, 1, ticket="ticket")


class Conversation:
    pass


class Stalled:
    def __init__(self):
        self.held = weakref.WeakSet()

    async def call(self, *_):
        self.held.add(conversation := Conversation())
        async with asyncio.timeout(None) as deadline:
            await asyncio.Event().wait()
        return conversation, deadline


async def in_the_background(stalled):
    (tasks := Tasks()).start(stalled.call())
    try:
        await asyncio.Event().wait()
    finally:
        tasks.cancel()


async def shared_between_callers(stalled):
    await SharedCalls().call("key", stalled.call)


async def in_a_race(stalled):
    await first_of(stalled.call(), asyncio.Event().wait())


async def under_a_supervisor(stalled):
    supervisor = WriteSupervisor(stalled.call, lambda: PAYMENT.ticket)
    ticket = await supervisor.issue()
    try:
        await supervisor.launch(PAYMENT, print)
    finally:
        await supervisor.rejoin(ticket, cancel=True, emit=print)
        supervisor.forget(ticket)


async def over_rpc(stalled):
    await rpc.Client(SimpleNamespace(exchange=rpc.Server(stalled).exchange)).call(Stalled.call)


async def on_a_shared_worker(stalled):
    worker = SharedWorker("deployment", end_after=None)
    worker.perform = stalled.call
    await worker.perform_shared(PAYMENT, print)


async def behind_an_event_stream(stalled):
    async def frames():
        yield await stalled.call()

    async for _ in with_heartbeats(frames()):
        pass


@pytest.fixture
def no_garbage_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "run",
    [
        in_the_background,
        shared_between_callers,
        in_a_race,
        under_a_supervisor,
        over_rpc,
        on_a_shared_worker,
        behind_an_event_stream,
    ],
)
async def test_nothing_is_left_of_a_cancelled_call(run, no_garbage_collection):
    stalled = Stalled()
    caller = asyncio.create_task(run(stalled))
    await until(lambda: stalled.held)
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    await until(lambda: not stalled.held)
