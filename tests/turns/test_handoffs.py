import asyncio

import pytest

from rayagent import Agent, ConfigError, Limits, OutcomeUnknown, Runtime, ToolContext, tool
from rayagent.testing import call, say
from tests.support.waiting import until

THERE, BACK = call("transfer_to_billing"), call("transfer_to_desk")


@pytest.fixture
def start_team(start):
    async def start_team(*steps, billing=None, **desk):
        rig = await start(*steps)
        model = rig.scripted.model("second")
        rig.billing = Agent("billing", model=model, instructions="Bill.", **billing or {})
        await rig.restart(instructions="Greet.", handoffs=[rig.billing], **desk)
        return rig

    return start_team


def speakers(rig):
    return [each.messages[0]["content"] for each in rig.requests]


async def test_the_other_agent_answers_and_keeps_the_conversation_until_it_hands_back(start_team):
    rig = await start_team(THERE, "One.", "Two.", BACK, "Three.")
    first = await rig.ask()
    await rig.crash()
    await rig.ask()
    assert (await rig.session.status()).active_agent == "billing"
    last = await rig.ask()

    assert (first.output, first.active_agent, first.model) == ("One.", "billing", "second")
    assert (last.active_agent, last.model) == (None, "scripted")
    assert speakers(rig) == ["Greet.", "Bill.", "Bill.", "Bill.", "Greet."]
    assert [each.agent for each in await rig.events("agent.changed")] == ["billing", "desk"]


async def test_the_rest_of_the_step_is_the_old_agents_and_only_one_handoff_counts(start_team):
    @tool
    def note(ctx: ToolContext) -> str:
        return str(ctx.active_agent)

    rig = await start_team(say(THERE, call("note"), THERE), call("note"), "Done.", tools=[note])
    await rig.ask()
    assert await rig.outcomes() == ["ok", "ok", "error", "error"]
    assert (await rig.results())[1].content == "None"


async def test_a_loop_is_bounded(start_team):
    rig = await start_team(*[THERE, BACK] * 2, "Enough.", limits=Limits(max_handoffs=3))
    assert (await rig.ask()).active_agent == "billing"
    assert await rig.outcomes() == ["ok", "ok", "ok", "error"]


async def test_an_unknown_write_is_refused_for_the_other_agent_too(start_team, ledger):
    @tool
    def pay() -> str:
        ledger.append("paid")
        raise OutcomeUnknown("No reply.")

    steps = call("pay"), THERE, call("pay"), "Unsure."
    rig = await start_team(*steps, tools=[pay], billing={"tools": [pay]})
    await rig.ask()
    assert (ledger, await rig.outcomes()) == (["paid"], ["unknown", "ok", "error"])


@pytest.mark.parametrize("strict", ["desk", "billing"])
async def test_the_lower_budget_holds_and_what_was_used_counts(start_team, strict):
    limits = {each: Limits(max_steps=1 if each == strict else 50) for each in ("desk", "billing")}
    rig = await start_team(
        THERE, "Out.", limits=limits["desk"], billing={"limits": limits["billing"]}
    )
    assert (await rig.ask()).stop_reason == "max_steps"


async def test_the_sessions_own_guards_still_apply(start_team):
    billing = {"tools": [tool(lambda: "Paid.", name="pay")], "after_reply": lambda _, t: f"{t} b"}
    guards = {"after_reply": lambda _, t: f"{t} d", "before_turn": lambda _, text: text == "Go."}
    rig = await start_team(
        THERE, call("pay"), "Done", approve_writes=True, billing=billing, **guards
    )
    waiting = await rig.ask()
    await rig.session.approve(waiting.pending[0].call_id)
    assert (await rig.rest(waiting)).output == "Done b d"
    assert (await rig.ask("Other.")).stop_reason == "blocked"


async def test_a_background_call_ends_with_its_own_agents_hook(start_team):
    done = asyncio.Event()

    @tool(background_after=0)
    async def bake() -> str:
        await done.wait()
        return "Baked."

    billing = {"tools": [bake], "after_tool": lambda _, call, text: f"{text} Seen."}
    rig = await start_team(THERE, call("bake"), BACK, "Soon.", "Ready.", billing=billing)
    await rig.ask()
    done.set()
    await until(lambda: len(rig.requests) == 5)
    assert rig.last_words().endswith("Baked. Seen.")


async def test_a_fork_has_the_agent_of_its_moment(start_team):
    rig = await start_team(THERE, "One.")
    turn = await rig.ask()
    forks = await rig.session.fork(), await rig.session.fork(before=turn.id)
    assert [(await each.status()).active_agent for each in forks] == ["billing", None]


async def test_the_sessions_own_agent_takes_over_from_one_that_was_removed(start_team):
    rig = await start_team(THERE, "One.", "Two.")
    await rig.ask()
    await rig.restart(handoffs=[])
    assert ((await rig.ask()).active_agent, speakers(rig)[-1]) == (None, "Greet.")


async def test_other_sampling_carries_over_and_another_model_answers_all(start_team):
    rig = await start_team(THERE, "One.", "Two.")
    await rig.ask(model=rig.scripted.model(temperature=0.5))
    await rig.ask(model="third")
    asked = [(each.json["model"], each.json.get("temperature")) for each in rig.requests]
    assert asked == [("scripted", 0.5), ("second", 0.5), ("third", None)]


def test_a_tool_name_that_a_handoff_needs_is_refused(tmp_path):
    taken = tool(lambda: "", name="transfer_to_b")
    agent = Agent("a", model="ollama:x", tools=[taken], handoffs=[Agent("b", model="ollama:x")])
    with pytest.raises(ConfigError, match="transfer_to_b"):
        Runtime(agent, store=tmp_path)


def test_a_sub_agent_whose_handoff_writes_is_a_write(tmp_path):
    payer = Agent("payer", model="ollama:x", tools=[tool(lambda: "", name="pay")])
    child = Agent("child", model="ollama:x")
    parent = Agent("parent", model="ollama:x", tools=[child])
    child.handoffs.append(payer)
    assert child.as_tool().effect == "write"
    with pytest.raises(ConfigError, match="handoffs first"):
        Runtime(parent, store=tmp_path)
