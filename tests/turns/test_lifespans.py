import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from rayagent import Agent, ToolContext, tool
from rayagent.testing import call, say


@pytest.fixture(params=["async", "sync", "undecorated"])
def lifespan(request, ledger):
    def sync():
        ledger.append(opened := threading.get_ident())
        yield "pool"
        ledger.append(opened == threading.get_ident())

    async def undecorated():
        ledger.append(opened := asyncio.current_task())
        await asyncio.sleep(0.01)
        yield "pool"
        ledger.append(opened is asyncio.current_task())

    kinds = {"sync": contextmanager(sync), "async": asynccontextmanager(undecorated)}
    return kinds.get(request.param, undecorated)


@tool(effect="read")
def one(ctx: ToolContext[str]) -> str:
    return ctx.deps


@tool(effect="read", approval=lambda ctx, _: ctx.deps != "pool")
async def other(ctx: ToolContext[str] | None) -> str:
    return ctx.deps


async def test_tools_and_hooks_share_one_which_is_left_where_it_was_entered(
    start, lifespan, ledger
):
    rig = await start(
        say(call("one"), call("other")),
        "Done:",
        tools=[one, other],
        lifespan=lifespan,
        instructions=lambda ctx: ctx.deps,
        after_tool=lambda ctx, _, text: f"{text} {ctx.deps}",
        after_reply=lambda ctx, text: f"{text} {ctx.deps}",
    )
    assert ((await rig.ask()).output, rig.sent()[0][1]) == ("Done: pool", "pool")
    assert [each.content for each in await rig.results()] == ["pool pool"] * 2
    assert len(ledger) == 1
    await rig.close()
    assert ledger[1:] == [True]


async def test_one_that_fails_runs_no_tool_and_is_tried_again(start):
    attempts = iter([ConnectionResetError("No database."), None])

    @contextmanager
    def lifespan():
        if error := next(attempts):
            raise error
        yield "pool"

    write = tool(one.function, name="write")
    rig = await start(call("write"), call("write"), "Done.", tools=[write], lifespan=lifespan)
    await rig.ask()
    assert await rig.outcomes() == ["error", "ok"]
    assert "did not run" in (await rig.results())[0].content and b"No database" not in rig.stored()


async def test_each_agent_has_its_own_and_the_last_opened_closes_first(start, ledger):
    def named(name):
        yield name
        ledger.append(name)

    rig = await start(call("one"), call("transfer_to_b"), call("one"), "Done.")
    b = Agent(
        "b", model=rig.scripted.model(), tools=[one], lifespan=lambda: contextmanager(named)("b")
    )
    await rig.restart(
        tools=[one],
        handoffs=[b],
        lifespan=lambda: contextmanager(named)("a"),
        deps=lambda ctx: f"{ctx.deps} for {ctx.metadata['user']}",
    )
    await rig.ask(metadata={"user": "u7"})
    assert [each.content for each in await rig.results()][::2] == ["a for u7", "b"]
    await rig.close()
    assert ledger == ["b", "a"]
