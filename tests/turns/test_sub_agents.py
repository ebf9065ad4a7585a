import pytest

from rayagent import Agent, Conflict, Limits, NotFound, OutcomeUnknown, ToolContext, tool
from rayagent.testing import Usage, call, http_error, say
from tests.support.waiting import until
from tests.turns.support import forever


@pytest.fixture
def agents(start, ledger):
    @tool(approval=True)
    def refund(ctx: ToolContext) -> str:
        ledger.append(ctx.metadata)
        return "Refunded."

    @tool
    def pay() -> str:
        ledger.append("paid")
        raise OutcomeUnknown("No answer.")

    @tool(effect="read")
    async def ponder() -> str:
        ledger.append("pondering")
        await forever()

    async def agents(*steps, **definition):
        rig = await start(*steps)
        model = rig.scripted.model()
        junior = Agent("junior", model=model, tools=[refund, pay, ponder])
        senior = Agent("senior", model=model, tools=[junior])
        await rig.restart(tools=[senior, junior, pay], **definition)
        return rig

    return agents


async def child_of(rig, session=None):
    events = (session or rig.session).events(follow=False)
    [child] = [each.child async for each in events if each.type == "tool.started" and each.child]
    return rig.runtime.session(child.agent, child.id)


async def test_a_grandchilds_approval_is_answered_at_the_top_after_a_restart(agents, ledger):
    down = call("senior", task="Sort it."), call("junior", task="Refund."), call("refund")
    rig = await agents(*down, "Refunded it.", "Sorted.", "All done.")
    state = await rig.ask(metadata={"tenant": "acme"})
    [pending] = state.pending
    assert (state.status, pending.tool, ledger) == ("waiting", "refund", [])
    await rig.restart()
    await rig.session.approve(pending.call_id)
    assert (await rig.rest(state)).output == "All done."
    assert (rig.sent(1), rig.last_words()) == ([("user", "Sort it.")], "Sorted.")
    assert ledger == [{"tenant": "acme"}]


async def test_cancel_and_deletion_reach_a_grandchild(agents, ledger):
    rig = await agents(call("senior", task="A"), call("junior", task="B"), call("ponder"))
    turn = await rig.session.send("Go.")
    await until(lambda: ledger)
    await turn.cancel()
    assert (await rig.rest(turn)).status == "cancelled"
    grandchild = await child_of(rig, await child_of(rig))
    assert [each.outcome for each in await grandchild.messages()][-1] == "cancelled"
    await rig.session.delete()
    assert await grandchild.messages() == []
    assert b"ponder" not in rig.stored()


async def test_an_unknown_write_is_refused_in_parent_and_child(agents, ledger):
    by_child = call("junior", task="Pay."), call("pay"), "Unsure."
    rig = await agents(*by_child, call("pay"), *by_child, "Unsure.")
    await rig.ask()
    assert ledger == ["paid"]
    [effect] = (await rig.session.status()).unknown_effects
    assert effect.tool == "pay"


async def test_a_childs_failure_and_usage_reach_its_parent(agents):
    spend = say(call("nothing"), usage=Usage(input_tokens=9000, output_tokens=1))
    rig = await agents(call("junior", task="A"), spend, http_error(401, "Bad key."), "Sorry.")
    state = await rig.ask()
    assert (state.output, await rig.outcomes()) == ("Sorry.", ["error"])
    assert "The sub-agent failed" in rig.last_words()
    assert state.usage.input_tokens > 9000


async def test_a_child_cannot_outspend_its_parent(agents, ledger):
    steps = call("junior", task="A"), call("pay"), "No calls left.", "Sorry."
    rig = await agents(*steps, limits=Limits(max_tool_calls=1))
    assert ((await rig.ask()).stop_reason, ledger) == ("max_tool_calls", [])


async def test_depth_is_limited(agents):
    steps = call("senior", task="A"), call("junior", task="B"), "Alone.", "Done."
    rig = await agents(*steps, limits=Limits(max_depth=1))
    await rig.ask()
    assert "may not be nested any deeper" in rig.last_words(2)


async def test_a_child_takes_no_input_and_is_deleted_only_once_it_has_reported(agents, ledger):
    rig = await agents(call("junior", task="A"), call("ponder"), "Gone.")
    turn = await rig.session.send("Go.")
    await until(lambda: ledger)
    child = await child_of(rig)
    assert (await child.status()).parent.id == rig.session.id
    with pytest.raises(Conflict, match="only a sub-agent"):
        await child.send("Psst.")
    with pytest.raises(NotFound):
        await child.approve("call_1")
    with pytest.raises(Conflict, match="still works for"):
        await child.delete()
    await child.turn((await child.status()).turn.id).cancel()
    assert (await rig.rest(turn)).output == "Gone."
    assert await rig.outcomes() == ["cancelled"]


async def test_a_renamed_sub_agent_does_not_leave_its_parent_stuck(agents):
    rig = await agents(call("junior", task="A"), call("refund"), "Unsure.")
    state = await rig.ask()
    await rig.restart(tools=[Agent("other", model=rig.scripted.model()).as_tool(name="junior")])
    await rig.session.resume()
    await rig.until_event("turn.finished")
    assert ((await rig.rest(state)).output, await rig.outcomes()) == ("Unsure.", ["unknown"])


async def test_a_write_in_the_background_is_refused_in_a_child_and_a_fork(start, ledger):
    @tool(background_after=0)
    async def deploy() -> str:
        ledger.append("deployed")
        await forever()

    by_child = call("junior", task="A"), call("deploy"), "Refused."
    rig = await start(call("deploy"), *by_child, "Under way.", call("deploy"), "Refused.")
    await rig.restart(tools=[deploy, Agent("junior", model=rig.scripted.model(), tools=[deploy])])
    await rig.ask()
    rig.session = await rig.session.fork()
    await rig.ask()
    assert (ledger, len((await rig.session.status()).unknown_effects)) == (["deployed"], 1)
