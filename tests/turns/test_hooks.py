"""`before_tool` and `after_tool`."""

import asyncio
from contextvars import ContextVar

import pytest

from rayagent import Agent, ConfigError, Limits, tool
from rayagent.session.jobs import steps
from rayagent.testing import call
from tests.support.waiting import until
from tests.turns.support import PICTURE, forever

RAISED = [PermissionError("not yours"), SystemExit(1), asyncio.CancelledError()]


@pytest.fixture
def pay(ledger):
    def pay(cents: int = 5) -> str:
        ledger.append(cents)
        return "card 4242"

    return pay


def raising(error):
    async def hook(*_):
        raise error

    return hook


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (lambda ctx, call: f"{call.arguments['cents']} is too much", "5 is too much"),
        (lambda ctx, call: False, "does not allow"),
        *((raising(error), type(error).__name__) for error in RAISED),
    ],
)
async def test_before_tool_blocks(start, pay, ledger, hook, reason):
    rig = await start(call("pay"), "Sorry.", tools=[pay], before_tool=hook)
    assert (await rig.ask()).output == "Sorry."
    assert (ledger, await rig.outcomes(), await rig.events("tool.started")) == ([], ["error"], [])
    assert reason in rig.last_words()


async def test_before_tool_cannot_change_what_runs(start, pay, ledger):
    def meddle(ctx, call):
        call.arguments["cents"] = 500

    rig = await start(call("pay"), "Done.", tools=[pay], before_tool=meddle)
    await rig.ask()
    assert ledger == [5]


async def test_after_tool_replaces_the_output_before_it_is_stored(start, pay):
    def redact(ctx, call, output):
        return output.replace("card 4242", "a card")

    rig = await start(call("pay"), "Done.", tools=[pay], after_tool=redact)
    await rig.ask()
    assert rig.last_words() == "a card"
    assert b"card 4242" not in rig.stored()


async def test_a_replacement_keeps_the_images_and_the_trimming(start):
    rows = tool(lambda: [*range(20_000), PICTURE], name="rows", trim=True)
    rig = await start(call("rows"), "Done.", tools=[rows], after_tool=lambda _, __, text: text)
    await rig.ask()
    (result,) = await rig.results()
    assert ("earlier items left out" in result.content, len(result.images)) == (True, 1)


@pytest.mark.parametrize("error", RAISED, ids=repr)
async def test_a_failing_after_tool_withholds_the_output(start, pay, ledger, error):
    rig = await start(call("pay"), "Done.", tools=[pay], after_tool=raising(error))
    await rig.ask()
    assert (ledger, await rig.outcomes()) == ([5], ["ok"])
    assert "did run, but its output is withheld" in rig.last_words()


async def test_after_tool_cannot_hide_why_there_is_no_output(start):
    hang = tool(forever, name="hang", effect="read", timeout=0.01)
    rig = await start(call("hang"), "Done.", tools=[hang], after_tool=lambda *_: "Fine.")
    await rig.ask()
    assert "timeout" in rig.last_words()


async def test_a_hanging_after_tool_cannot_hold_up_a_cancel(start, pay, ledger, monkeypatch):
    async def hang(*_):
        ledger.append("hook")
        await forever()

    monkeypatch.setattr(steps, "TIMEOUT_WHILE_STOPPING", 0.01)
    rig = await start(call("pay"), tools=[pay], after_tool=hang)
    turn = await rig.session.send("Go.")
    await until(lambda: "hook" in ledger)
    await turn.cancel()
    assert ((await rig.rest(turn)).status, await rig.outcomes()) == ("cancelled", ["ok"])
    assert b"card 4242" not in rig.stored()


async def test_a_crash_is_counted_before_a_hook_can_cause_the_next(start, pay, ledger):
    async def note_crashes(*_):
        ledger.append(sum("crashed" in claim for claim in rig.milestones("Claimed")))
        await forever()

    limits = Limits(max_crashes=2)
    rig = await start(call("pay"), tools=[pay], before_tool=note_crashes, limits=limits)
    turn = await rig.session.send("Go.")
    for runs in (1, 2):
        await until(lambda runs=runs: len(ledger) == runs)
        await rig.crash()
    assert ((await rig.rest(turn)).error.code, ledger) == ("crash_loop", [0, 1])


@pytest.mark.parametrize("name", ["before_tool", "after_tool"])
@pytest.mark.parametrize("hook", ["check", lambda call: None])
def test_a_hook_must_be_a_function_of_the_right_parameters(name, hook):
    with pytest.raises(ConfigError, match=f"{name} must be a function of .ctx, call"):
        Agent("desk", model="ollama:any", **{name: hook})


async def test_no_callers_context_variables_reach_a_turn(start, ledger):
    user = ContextVar("user", default="nobody")

    async def whoami():
        ledger.append(user.get())
        user.set("a tool")

    async def send_as(name):
        user.set(name)
        return await rig.session.send("Who am I?")

    rig = await start(*[call("whoami"), "You."] * 2, tools=[whoami])
    for turn in await asyncio.gather(send_as("ada"), send_as("bob")):
        await rig.rest(turn)
    assert ledger == ["nobody", "nobody"]
