"""Secrets reach tools, hooks and sub-agents, and nothing that lasts."""

import json
import logging

import pytest

from rayagent import Agent, ConfigError, Deferred, InvalidInput, Runtime, ToolContext, tool
from rayagent.testing import call
from tests.support.waiting import until
from tests.turns.support import forever

TOKEN, RENEWED = {"crm": "planted/secret+1"}, {"crm": "planted/secret+2"}


@pytest.fixture
def crm(ledger):
    def crm(ctx: ToolContext) -> str:
        ledger.append(dict(ctx.secrets))
        return "Done."

    return crm


async def approve(rig, state, **options):
    await rig.session.approve(state.pending[0].call_id, **options)
    return await rig.rest(state)


async def test_they_reach_the_tools_and_hooks_of_their_turn_alone(start, crm, ledger):
    def hook(ctx, *_):
        ledger.append(dict(ctx.secrets))

    tools = [tool(crm, approval=hook)]
    rig = await start(*[call("crm"), "Ok."] * 2, tools=tools, before_tool=hook, after_tool=hook)
    await rig.ask(secrets=TOKEN)
    await rig.ask()
    assert ledger == [TOKEN] * 4 + [{}] * 4


async def test_an_answer_adds_to_them_and_renews_them(start, crm, ledger):
    rig = await start(call("crm"), "Ok.", tools=[tool(crm, approval=True)])
    state = await rig.ask(secrets=TOKEN | {"mail": "kept"})
    await approve(rig, state, secrets=RENEWED | {"bank": "added"})
    assert ledger == [RENEWED | {"mail": "kept", "bank": "added"}]


async def test_the_turn_that_a_background_result_starts_has_them(start, crm, ledger):
    def job():
        return Deferred("job")

    rig = await start(call("job"), "Started.", call("crm"), "Ok.", tools=[job, crm])
    await rig.ask(secrets=TOKEN)
    await rig.session.respond((await rig.results())[0].call_id, "Ready.", secrets={"a": "more"})
    assert await until(lambda: ledger) == [TOKEN | {"a": "more"}]


@pytest.mark.parametrize("way", ["resume", "send again", "answer again"])
@pytest.mark.parametrize("in_a_sub_agent", [False, True])
async def test_after_a_restart_the_turn_says_so_and_takes_them_again(
    start, crm, ledger, way, in_a_sub_agent
):
    guarded = tool(crm, approval=True)
    delegating = [call("clerk", task="Do it.")] * in_a_sub_agent
    rig = await start(*delegating, call("crm"), "Ok.", "Ok.", tools=[guarded])
    if in_a_sub_agent:
        await rig.restart(tools=[Agent("clerk", model=rig.scripted.model(), tools=[guarded])])
    state = await rig.ask(secrets=TOKEN, request_id="once")
    await rig.restart()
    state = await approve(rig, state)
    for _ in range(2):
        assert (state.status, state.pending[0].kind, ledger) == ("waiting", "secrets", [])
        await rig.session.resume(secrets={"another": "of no help"})
        state = await rig.rest(state)

    if way == "resume":
        await rig.session.resume(secrets=RENEWED)
    elif way == "send again":
        await rig.session.send("Go.", secrets=RENEWED, request_id="once")
    else:
        await rig.session.approve(state.pending[0].call_id, secrets=RENEWED)
    assert (await rig.rest(state)).output == "Ok."
    assert [each["crm"] for each in ledger] == [RENEWED["crm"]]


async def test_a_read_that_a_crash_interrupted_waits_for_them(start, ledger):
    @tool(effect="read")
    async def crm(ctx: ToolContext):
        ledger.append(ctx.secrets["crm"])
        return await forever() if len(ledger) == 1 else "Found."

    rig = await start(call("crm"), "Ok.", tools=[crm])
    turn = await rig.session.send("Go.", secrets=TOKEN)
    await until(lambda: ledger)
    await rig.crash()
    assert (await rig.rest(turn)).pending[0].kind == "secrets"
    await rig.session.resume(secrets=TOKEN)
    assert ((await rig.rest(turn)).output, await rig.outcomes()) == ("Ok.", ["ok"])


async def test_a_turn_that_cannot_see_them_goes_on_without(start):
    rig = await start(call("plain"), "Ok.", tools=[tool(lambda: "", name="plain", approval=True)])
    state = await rig.ask(secrets=TOKEN)
    await rig.restart()
    assert (await approve(rig, state)).output == "Ok."
    formats = {
        json.loads(each.read_bytes())["format"] for each in rig.files() if each.suffix == ".json"
    }
    assert formats == {1}


async def test_an_approval_rule_that_lost_its_secret_asks_a_person(start, crm):
    tools = [tool(crm, approval=lambda ctx, _: bool(ctx.secrets.get("crm")))]
    pause = tool(lambda: "", name="pause", approval=True)
    rig = await start(call("pause"), call("crm"), tools=[*tools, pause])
    state = await rig.ask(secrets=TOKEN)
    await rig.restart()
    [pending] = (await approve(rig, state)).pending
    assert (pending.tool, pending.kind) == ("crm", "approval")


def blurt(ctx, *_):
    raise RuntimeError(
        f"401 for https://crm.example/?token={ctx.secrets['crm'].replace('/', '%2F')}"
    )


def ramble(ctx, *_):
    raise RuntimeError("." * 3990 + ctx.secrets["crm"])


def echo(ctx, *_):
    ctx.progress(f"Using {ctx.secrets['crm']}")
    return {"context": repr(ctx), "sent": [ctx.secrets] * 3000}


@pytest.mark.parametrize("leak", [blurt, ramble, echo, lambda ctx, *_: ctx.secrets["crm"]])
@pytest.mark.parametrize("place", ["tool", "approval", "before_tool", "after_tool"])
async def test_code_that_repeats_one_does_not_leak_it(start, caplog, place, leak):
    caplog.set_level(logging.DEBUG, "rayagent")

    def crm(ctx: ToolContext):
        return leak(ctx) if place == "tool" else "Done."

    tools = [tool(crm, trim=True, approval=place == "approval" and leak)]
    rig = await start(call("crm"), "Ok.", tools=tools, **{place: leak} if "_" in place else {})
    await rig.ask(secrets=TOKEN)
    seen = [rig.stored(), await rig.events(), await rig.session.status(), rig.sent(), caplog.text]
    assert "planted" not in repr(seen)


async def test_one_with_many_special_characters_is_found_too(start):
    def crm(ctx: ToolContext):
        return {"sent": ctx.secrets["crm"]}

    rig = await start(call("crm"), "Ok.", tools=[crm])
    await rig.ask(secrets={"crm": "-é\n" * 5000})
    assert rig.last_words() == '{"sent":"[secret]"}'


async def test_they_are_forgotten_when_their_turn_ends(start, crm):
    rig = await start(call("crm"), "Ok.", tools=[tool(crm, approval=True)])
    state = await rig.ask(secrets=TOKEN)
    held = rig.runtime._service.hosting._host._deps.executor.keys.held
    assert list(held.values()) == [TOKEN["crm"]]
    await approve(rig, state, secrets=RENEWED)
    await until(lambda: not held)


@pytest.mark.parametrize(
    "secrets", ["planted", {"a": None}, {"a": "planted" * 3000}, {1: "planted"}]
)
async def test_bad_ones_are_refused_unquoted(start, secrets):
    rig = await start()
    with pytest.raises(InvalidInput) as refusal:
        await rig.session.send("Go.", secrets=secrets)
    assert "planted" not in str(refusal.value)


async def test_a_runtime_with_no_agent_refuses_them(tmp_path):
    async with Runtime(store=tmp_path) as runtime:
        with pytest.raises(ConfigError, match="never stored"):
            await runtime.session("desk", "one").approve("call", secrets=TOKEN)
