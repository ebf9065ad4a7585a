"""Guards, instructions, lifespans, handoffs, fallbacks, files and history, with actors killed."""

import os
import signal
from contextlib import asynccontextmanager
from functools import partial

import pytest

from rayagent import Agent, Document, Prices, Runtime, Scaling, ToolContext, Usage, tool
from rayagent.testing import ScriptedModel, call, http_error, say, stall
from tests.cluster.conftest import kill_actor
from tests.support.bank import Ledger, ledger_of
from tests.support.waiting import until

PRICES = Prices(input=1000, output=0)


@asynccontextmanager
async def open_pool(folder):
    Ledger(folder).add("opened", "")
    yield os.getpid()
    Ledger(folder).add("closed", "")


def die_once(ctx, moment):
    if not ledger_of(ctx).lines("died", moment):
        ledger_of(ctx).add("died", moment)
        os.kill(os.getpid(), signal.SIGKILL)


def before_turn(ctx, text):
    die_once(ctx, "before_turn")
    return "Not that." if "bomb" in text else None


def after_reply(ctx, text):
    die_once(ctx, "after_reply")
    return text.replace("hush", "****")


@tool
async def copy(ctx: ToolContext[int]) -> str:
    ledger_of(ctx).add("copy", "", pool=ctx.deps)
    await ctx.files.awrite("copy.csv", await ctx.files.aread("a.csv"))
    await ledger_of(ctx).pass_gate("go")
    return "Copied."


@tool(effect="read")
def size(ctx: ToolContext[int]) -> int:
    ledger_of(ctx).add("size", "", pool=ctx.deps)
    return len(ctx.files.read("copy.csv"))


def desk(scripted, ledger):
    lifespan = partial(open_pool, ledger.folder)
    billing = Agent(
        "billing",
        model=scripted.model("billing", prices=PRICES),
        fallback_models=[scripted.model("spare", prices=PRICES)],
        instructions=lambda ctx: f"Bill, in process {ctx.deps}.",
        tools=[copy, size],
        lifespan=lifespan,
    )
    guards = {"before_turn": before_turn, "after_reply": after_reply}
    return Agent("desk", model=scripted.model(prices=PRICES), handoffs=[billing], **guards)


@pytest.mark.timeout(600)
async def test_one_turn_with_every_feature_outlives_four_kills(shared_ray, ledger):
    steps = [call("transfer_to_billing"), http_error(401), stall(), call("copy"), call("size")]
    steps += ["It is hush.", "It is hush."]
    spent = Usage(1000, 0)
    steps = [each if callable(each) else say(each, usage=spent) for each in steps]
    store, scaling = ledger.folder / "store", Scaling(spare_actors=0)
    with ScriptedModel(*steps) as scripted:
        async with Runtime(desk(scripted, ledger), store=store, scaling=scaling) as runtime:
            session = runtime.session("desk", "one")
            await session.import_messages([{"role": "user", "content": "Earlier."}])
            document = Document(b"a,b", name="a.csv")
            turn = await session.send(["Copy.", document], metadata=ledger.metadata)
            await until(lambda: len(scripted.requests) == 3)
            await kill_actor(session)
            await until(lambda: ledger.lines("copy"))
            await kill_actor(session)
            ledger.open("go")
            state = await turn.wait()
            blocked = await (await session.send("A bomb.", metadata=ledger.metadata)).wait()
            edited = await session.fork(before=turn.id)

            assert (state.output, state.active_agent) == ("It is ****.", "billing")
            assert (state.usage.cost, blocked.stop_reason) == (4, "blocked")
            assert await session.file("copy.csv") == b"a,b"
            assert [each.content for each in await edited.messages()] == ["Earlier."]

    asked = [each.json["model"] for each in scripted.requests]
    assert asked == ["scripted", "billing", *["spare"] * 5]
    assert scripted.requests[2].body == scripted.requests[3].body
    assert scripted.requests[-1].messages[-1]["content"] == "3"
    assert not any(b"is hush" in each.read_bytes() for each in store.rglob("*.json"))
    calls = [*ledger.lines("copy"), *ledger.lines("size")]
    assert [each["pool"] == each["pid"] for each in calls] == [True, True]

    opened = [each["pid"] for each in ledger.lines("opened")]
    assert len(opened) == len(set(opened))
    workers = {each["pid"] for each in calls}
    await until(lambda: workers <= {each["pid"] for each in ledger.lines("closed")})
