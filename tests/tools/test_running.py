import asyncio
import sqlite3
import subprocess
import sys
import threading

import httpx
import pytest
from ray import cloudpickle

from rayagent.core.results import ToolResult
from rayagent.errors import OutcomeUnknown
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import tool
from rayagent.tools.running import run_tool, run_verify
from rayagent.tools.user_code import call_user
from tests.support.waiting import until
from tests.tools.support import CONTEXT, go_ahead, run


def as_tool(function, kind, **options):
    async def awaited(ctx: ToolContext):
        return function(ctx)

    def called(ctx: ToolContext):
        return function(ctx)

    return tool(awaited if kind == "async" else called, **options)


both_kinds = pytest.mark.parametrize("kind", ["sync", "async"])


@both_kinds
async def test_setup_then_begin_then_the_function(kind):
    order = []

    async def begin():
        order.append("begin")
        return True

    def function(ctx):
        ctx.progress("halfway")
        return ctx.metadata

    def report(text):
        order.append((text, threading.current_thread()))

    made = as_tool(function, kind, setup=lambda: order.append("setup"))
    assert await run_tool(made, {}, CONTEXT, report, begin) == ToolResult(
        '{"tenant":"acme"}', structured=True
    )
    assert order == ["setup", "begin", ("halfway", threading.current_thread())]


async def test_a_refused_begin_runs_nothing():
    ran = []

    async def begin():
        return False

    assert await run_tool(as_tool(ran.append, "sync"), {}, CONTEXT, print, begin) is None
    assert ran == []


@both_kinds
@pytest.mark.parametrize(
    ("error", "text", "status"),
    [
        (ValueError("no such order \ud800"), "ValueError: no such order \ufffd", "error"),
        (SystemExit(3), "SystemExit: 3", "uncertain"),
        (MemoryError(), "MemoryError", "uncertain"),
        (StopIteration(), "RuntimeError: coroutine raised StopIteration", "error"),
        (TimeoutError(), "TimeoutError", "uncertain"),
        (asyncio.CancelledError(), "CancelledError", "uncertain"),
        (OutcomeUnknown("no receipt"), "OutcomeUnknown: no receipt", "uncertain"),
    ],
)
async def test_an_exception_becomes_a_result(kind, error, text, status):
    def function(ctx):
        raise error

    assert await run(as_tool(function, kind)) == ToolResult(text, status)


async def test_cancelling_stops_an_async_tool():
    started = asyncio.Event()

    @tool
    async def hang():
        started.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(run(hang))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running


async def test_500_sync_tools_run_at_once():
    everyone = threading.Barrier(500, timeout=60)
    meet = tool(lambda: everyone.wait(), name="meet")
    before = threading.active_count()
    results = await asyncio.gather(*(run(meet) for _ in range(500)))
    assert sorted(int(result.text) for result in results) == list(range(500))
    await until(lambda: threading.active_count() <= before)


def test_an_abandoned_tool_does_not_block_exit():
    code = """
import asyncio, threading
from rayagent.tools.definition import tool
from tests.tools.support import run

async def main():
    started = threading.Event()
    asyncio.create_task(run(tool(lambda: (started.set(), threading.Event().wait()), name="hang")))
    await asyncio.to_thread(started.wait)

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@both_kinds
@pytest.mark.parametrize("setup_kind", ["sync", "async"])
async def test_setup_runs_once_however_often_the_tool_is_unpickled(kind, setup_kind, tmp_path):
    def make(label):
        def load():
            with (tmp_path / "loads").open("a") as loads:
                loads.write(label)
            return label

        async def load_async():
            return load()

        setup = load if setup_kind == "sync" else load_async
        return cloudpickle.dumps(as_tool(lambda ctx: ctx.state, kind, setup=setup))

    pickles = [make("a"), make("b")] * 3
    results = await asyncio.gather(*(run(cloudpickle.loads(pickled)) for pickled in pickles))
    assert [result.text for result in results] == list("ababab")
    assert sorted((tmp_path / "loads").read_text()) == ["a", "b"]


async def test_a_failed_setup_is_a_known_error_and_is_tried_again():
    failures = [TimeoutError("no database")]

    def connect():
        if failures:
            raise failures.pop()
        return "connected"

    made = as_tool(lambda ctx: ctx.state, "sync", setup=connect)
    text = "The tool did not run: its setup raised TimeoutError: no database"
    assert [await run(made), await run(made)] == [
        ToolResult(text, "error"),
        ToolResult("connected"),
    ]


def test_a_sqlite_connection_serves_every_call_and_verify_on_any_loop():
    def connect():
        database = sqlite3.connect(":memory:")
        database.execute("create table notes (n)")
        return database

    def count(ctx):
        return ctx.state.execute("select count(*) from notes").fetchone()[0]

    @tool(setup=connect, verify=count)
    def note(ctx: ToolContext):
        return ctx.state.execute("insert into notes values (1)").rowcount

    async def add_five():
        await asyncio.gather(*(run(note) for _ in range(5)))
        return (await run_verify(note, {}, CONTEXT)).text

    def on_a_new_loop():
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(add_five())

    assert [on_a_new_loop(), on_a_new_loop()] == ["5", "10"]


@pytest.mark.parametrize(("setup", "thread_safe"), [(httpx.Client, None), (dict, True)])
async def test_sync_calls_overlap_on_a_state_that_threads_may_share(setup, thread_safe):
    all_there = threading.Barrier(3, timeout=20)

    @tool(setup=setup, thread_safe=thread_safe)
    def meet(ctx: ToolContext):
        all_there.wait()
        return id(ctx.state)

    [result] = {each.text for each in await asyncio.gather(*(run(meet) for _ in range(3)))}
    assert result.isdigit()


@pytest.mark.parametrize(("setup", "thread_safe"), [(dict, None), (httpx.Client, False)])
async def test_sync_calls_keep_to_one_thread_on_any_other_state(setup, thread_safe):
    made = tool(setup=setup, thread_safe=thread_safe, name="where")(lambda: threading.get_ident())
    assert len({each.text for each in await asyncio.gather(*(run(made) for _ in range(5)))}) == 1


async def test_a_call_that_is_alone_runs_in_its_setups_thread_whatever_the_state():
    @tool(setup=lambda: str(threading.get_ident()))
    def where(ctx: ToolContext):
        return ctx.state == str(threading.get_ident())

    assert (await run(where)).text == "true"


async def test_a_hung_call_does_not_hold_its_setup_for_ever():
    release, started, begun, reports = threading.Event(), [], [], []

    async def begin():
        begun.append(True)
        return True

    @tool(setup=object)
    def work(ctx: ToolContext, hang: bool):
        started.append(ctx)
        return hang and release.wait()

    hung = asyncio.create_task(run_tool(work, {"hang": True}, CONTEXT, reports.append, go_ahead))
    waiting = asyncio.create_task(run_tool(work, {"hang": False}, CONTEXT, print, begin))
    await until(lambda: started)
    assert begun == []
    hung.cancel()
    assert await waiting == ToolResult("false", structured=True)
    started[0].progress("too late")
    assert reports == []
    release.set()


async def found_later(ctx: ToolContext, cents: int):
    return {"key": ctx.idempotency_key, "cents": cents}


@pytest.mark.parametrize(
    ("verify", "text"),
    [
        (found_later, '{"key":"key-1","cents":5}'),
        (lambda order_id: f"refunded {order_id}", "refunded 7"),
        (lambda **arguments: arguments, '{"order_id":"7","cents":5}'),
        (lambda ctx: True, "true"),
        (lambda: False, None),
        (lambda: None, None),
        (lambda: sys.exit(), None),
        (lambda: {"error": "the ledger is down"}, None),
        (None, None),
    ],
)
async def test_verify(verify, text):
    @tool(verify=verify)
    def refund(order_id: str, cents: int): ...

    result = await run_verify(refund, {"order_id": "7", "cents": 5}, CONTEXT)
    assert (result and (result.text, result.status)) == (text and (text, "ok"))


async def test_call_user():
    async def double(n):
        return n * 2

    assert await call_user(double, 2) == await call_user(lambda n: double(n), 2) == 4
    assert await call_user(threading.current_thread) is not threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        await call_user(divmod, 1, 0)
