"""WaitingCount work among tenants, and work that would never end."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from rayagent import Agent, Limits, timer_tools
from rayagent.core.fair_queue import FairQueue, Lane
from rayagent.execution.pacing import FairGate
from rayagent.testing import ScriptedModel, call, say, silence
from tests.support.waiting import until


@given(st.lists(st.builds(Lane, st.booleans(), st.sampled_from("abc"))))
def test_a_queue_serves_people_first_and_tenants_in_turn(lanes):
    queue = FairQueue()
    for number, lane in enumerate(lanes):
        queue.add(number, lane)
    foretold, served = list(queue), []
    while queue:
        served.append(next(iter(queue)))
        queue.serve(served[-1])
    assert served == foretold
    rounds = [(lanes[each].in_batch, lanes[:each].count(lanes[each])) for each in served]
    assert rounds == sorted(rounds)
    assert sorted(served) == list(range(len(lanes)))


async def test_a_waiter_who_is_cancelled_at_any_moment_leaves_the_gate_as_it_was():
    gate, inside = FairGate(1), []

    async def enter(name):
        async with gate.hold(Lane()):
            inside.append(name)

    async with gate.hold(Lane()):
        waiting, admitted, last = (asyncio.create_task(enter(name)) for name in "abc")
        await asyncio.sleep(0)
        waiting.cancel()
    admitted.cancel()
    await last
    async with gate.hold(Lane()):
        late = asyncio.create_task(enter("d"))
        await asyncio.sleep(0)
        assert inside == ["c"]
    await late


async def test_a_busy_model_serves_another_tenant_next_and_a_batch_last(start, script):
    runtime = await start(Agent("shop", model=script.model(max_concurrency=1)))
    script.add(silence())
    blocking = await runtime.session("shop", "first", tenant="acme").send("first")
    await until(lambda: script.requests)
    batch = asyncio.ensure_future(anext(rows := runtime.map("shop", ["row"])))
    await until(lambda: runtime.count(search="row"))
    senders = [("acme", "a1"), ("acme", "a2"), ("acme", "a3"), ("globex", "g1")]
    for tenant, text in senders:
        await runtime.session("shop", text, tenant=tenant).send(text)
    await blocking.cancel()
    await batch
    await rows.aclose()
    order = [each.messages[-1]["content"] for each in script.requests]
    assert order == ["first", "a1", "g1", "a2", "a3", "row"]


async def test_one_input_begins_only_so_many_sub_agents_at_all_levels(start):
    def delegate_for_ever(request):
        tools = [each["function"]["name"] for each in request.json.get("tools") or ()]
        refused = "sub-agents. Do without" in (request.messages[-1]["content"] or "")
        if refused or not tools:
            return "Done."
        return say(*(call(tools[0], task=f"{len(request.messages)}.{n}") for n in range(3)))

    with ScriptedModel(respond=delegate_for_ever) as script:
        leaf = Agent("leaf", model=script.model())
        middle = Agent("middle", model=script.model(), tools=[leaf])
        top = Agent("top", model=script.model(), tools=[middle], limits=Limits(max_sub_agents=14))
        runtime = await start(top)
        assert (await (await runtime.session(top, "a").send("Go")).wait(60)).output == "Done."
        assert await runtime.count() == 1 + 14


async def test_a_models_own_timers_stop_until_somebody_writes(start):
    def again(request):
        is_input = request.messages[-1]["role"] == "user"
        return call("timer_set", message="Again", delay=0) if is_input else "Done."

    with ScriptedModel(respond=again) as script:
        limits = Limits(max_timer_turns=3)
        runtime = await start(
            Agent("shop", model=script.model(), tools=timer_tools(), limits=limits)
        )
        session = runtime.session("shop", "a")
        for sent in (1, 2):
            await session.send("Go")

            async def has_stopped(sent=sent):
                refusals = [e for e in await session.messages() if "is the limit" in e.content]
                return len(refusals) == sent and (await session.status()).status == "idle"

            await until(has_stopped)
            assert sum(each.source == "timer" for each in await session.messages()) == 3 * sent
