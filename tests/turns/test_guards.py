"""`before_turn`, `after_reply`, and instructions that are computed."""

import asyncio
import threading
from itertools import count

import pytest

from rayagent import Agent, ConfigError, Conflict, Document, Limits, ModelRetry, tool
from rayagent.testing import call, cut, say, stall
from tests.support.waiting import until
from tests.turns.support import forever


def refuse_bombs(ctx, text):
    return "Not that." if "bomb" in text else None


def raising(*_):
    raise RuntimeError("The key is sk-1234.")


@pytest.mark.parametrize(
    ("guard", "reason"),
    [
        (refuse_bombs, "Not that."),
        (lambda *_: False, "not allowed"),
        (raising, "not be checked"),
        (lambda *_: {"tripwire": True}, "not be checked"),
    ],
)
async def test_a_blocked_input_never_reaches_a_model(start, guard, reason):
    rig = await start(before_turn=guard)
    state = await rig.ask(["A bomb?", Document(b"plans", name="a.txt")])
    assert (state.status, state.stop_reason) == ("completed", "blocked")
    assert reason in state.output and b"sk-1234" not in rig.stored()
    with pytest.raises(Conflict):
        state.output_as(int)

    await rig.restart(before_turn=refuse_bombs)
    await rig.assert_usable()
    assert (rig.sent(), await rig.session.files()) == ([("user", "Are you there?")], [])
    assert len(await rig.history()) == 2


async def test_the_guard_can_read_the_inputs_documents(start):
    rig = await start(before_turn=lambda ctx, _: ctx.files.read("a.txt").decode())
    assert (await rig.ask(Document(b"Seen.", name="a.txt"))).output == "Seen."


async def test_an_input_is_checked_after_a_crash_and_not_again_once_passed(start, ledger):
    rig = await start(stall("Hm"), "Hello.", before_turn=lambda *_: forever())
    turn = await rig.session.send("Hi.")
    await rig.crash(before_turn=lambda _, text: ledger.append(text))
    await rig.until_shown("Hm")
    await rig.crash()
    assert ((await rig.rest(turn)).output, ledger) == ("Hello.", ["Hi."])


async def test_an_input_whose_check_is_cancelled_or_times_out_stays_out(start):
    rig = await start(before_turn=lambda *_: forever())
    await (await rig.session.send("First.")).cancel()
    state = await rig.ask("Second.", limits=Limits(turn_timeout=0.01))
    assert (state.error.details["stage"], await rig.history()) == ("before_turn", [])
    with pytest.raises(Conflict):
        await rig.session.retry()


async def test_a_steer_is_checked_with_its_own_metadata(start):
    hold = threading.Event()
    look = tool(lambda: "Seen.", name="look", effect="read")
    steps = say("Hm.", call("look"), hold=hold), "Done."
    rig = await start(*steps, tools=[look], before_turn=lambda ctx, _: ctx.metadata.get("why"))
    turn = await rig.session.send("Go.")
    await rig.until_requests(1)
    bad = await rig.session.send("Bad.", when_busy="steer", metadata={"why": "No."})
    good = await rig.session.send("Good.", when_busy="steer")
    hold.set()
    assert [(await rig.rest(each)).output for each in (turn, bad, good)] == [
        "Done.",
        "No.",
        "Done.",
    ]
    assert [text for role, text in rig.sent() if role == "user"] == ["Go.", "Good."]


async def test_only_text_that_has_passed_is_shown_or_stored(start):
    async def redact(ctx, text):
        return text.replace("1234", "****")

    look = tool(lambda: "Seen.", name="look", effect="read")
    steps = cut("PIN 1234"), say("It is 1234.", call("look"), reasoning="1234?"), "Yes, 1234."
    rig = await start(*steps, tools=[look], after_reply=redact)
    turn = await rig.session.send("PIN?")
    events = [each async for each in turn.events()]

    shown = [each.text for each in events if each.type.endswith(".delta")]
    assert (shown, events[-1].output) == (["It is ****.", "Yes, ****."], "Yes, ****.")
    texts = [
        str(each) for kind in ("ModelReplied", "AttemptFailed") for each in rig.milestones(kind)
    ]
    assert not any(leak in text for text in texts for leak in ("PIN 1234", "is 1234", "1234?"))


async def test_a_cancel_keeps_no_unpassed_text(start):
    rig = await start(stall("Hush"), after_reply=lambda *_: None)
    turn = await rig.session.send("Go.")
    await rig.until_requests(1)
    await turn.cancel()
    assert (await rig.rest(turn)).output == "" and b"Hush" not in rig.stored()


def be_polite(ctx, text):
    if "fool" in text:
        raise ModelRetry("Be polite.")


async def test_a_reply_that_is_sent_back_makes_no_call(start, ledger):
    pay = tool(lambda: ledger.append("paid"), name="pay")
    rig = await start(say("You fool.", call("pay")), "Sorry.", tools=[pay], after_reply=be_polite)
    state = await rig.ask()
    assert (state.output, ledger, b"fool" in rig.stored()) == ("Sorry.", [], False)
    assert "Be polite." in rig.last_words()
    assert state.usage.output_tokens > 2


async def test_a_crash_does_not_refill_the_replies_that_may_be_sent_back(start):
    limits = Limits(output_attempts=2)
    rig = await start("fool", stall(), "fool", after_reply=be_polite, limits=limits)
    turn = await rig.session.send("Go.")
    await rig.until_requests(2)
    await rig.crash()
    assert (await rig.rest(turn)).error.code == "reply_withheld"


async def test_a_guard_that_raises_withholds_the_reply(start):
    rig = await start("Hush.", after_reply=raising)
    state = await rig.ask()
    assert (state.error.code, state.output) == ("guard_failed", "")
    assert b"Hush" not in rig.stored() and b"sk-1234" not in rig.stored()


async def test_instructions_are_computed_once_a_turn_and_a_rebuilt_request_is_the_same(start):
    serials = count()
    rig = await start(stall("Hm"), "One.", "Two.", instructions=lambda _: f"No. {next(serials)}")
    turn = await rig.session.send("Go.")
    await rig.until_shown("Hm")
    await rig.crash()
    await rig.rest(turn)
    await rig.ask()
    assert rig.requests[0].body == rig.requests[1].body
    assert [rig.sent(index)[0][1] for index in range(3)] == ["No. 0", "No. 0", "No. 1"]


async def test_unchanged_instructions_are_stored_once_and_without_secrets(start):
    async def instructions(ctx):
        await asyncio.sleep(0)
        return f"Plan {ctx.metadata['plan']}, {ctx.secrets['token']}."

    rig = await start(respond=lambda _: "Yes.", instructions=instructions)
    for plan in ("gold", "gold", "free"):
        await rig.ask(metadata={"plan": plan}, secrets={"token": "hush-hush"})
    await rig.rest(await rig.session.regenerate(secrets={"token": "hush-hush"}))
    stored = [each.get("text") for each in rig.milestones("Instructed")]
    assert stored == ["Plan gold, [secret].", None, "Plan free, [secret].", None]
    assert rig.sent()[0] == ("system", "Plan free, [secret].")


@pytest.mark.parametrize("instructions", [raising, lambda _: None])
async def test_instructions_that_fail_end_the_turn_which_can_be_tried_again(start, instructions):
    rig = await start("Hello.", instructions=instructions)
    assert (await rig.ask()).error.code == "instructions_failed"
    await rig.restart(instructions=lambda _: "Be brief.")
    assert (await rig.rest(await rig.session.retry())).output == "Hello."


@pytest.mark.parametrize("hook", ["before_turn", "instructions", "after_reply"])
async def test_a_hook_waits_for_the_secrets_that_a_restart_has_lost(start, ledger, hook):
    def reads_a_secret(ctx, text=None):
        ledger.append(ctx.secrets["token"])
        return "Be brief." if text is None else None

    rig = await start(respond=lambda _: "Hello.", **{hook: lambda *_: forever()})
    turn = await rig.session.send("Go.", secrets={"token": "lost"})
    await rig.restart(**{hook: reads_a_secret})
    assert [(each.kind, each.tool) for each in (await rig.rest(turn)).pending] == [
        ("secrets", hook)
    ]
    await rig.session.resume(secrets={"token": "again"})
    assert ((await rig.rest(turn)).output, ledger) == ("Hello.", ["again"])


async def test_a_fork_regenerates_with_its_own_metadata(start):
    rig = await start("One.", "Two.", instructions=lambda ctx: ctx.metadata["user"])
    await rig.ask(metadata={"user": "u7"})
    rig.session = await rig.session.fork(metadata={"user": "u8"})
    await rig.rest(await rig.session.regenerate())
    assert rig.sent()[0] == ("system", "u8")


async def test_a_sub_agent_that_blocks_its_task_is_a_failed_call(start):
    rig = await start(call("clerk", task="A bomb."), "It refused.")
    await rig.restart(tools=[Agent("clerk", model=rig.scripted.model(), before_turn=refuse_bombs)])
    await rig.ask()
    await until(rig.results)
    assert await rig.outcomes() == ["error"] and "Not that." in rig.last_words()


@pytest.mark.parametrize(
    ("definition", "remedy"),
    [
        ({"before_turn": lambda text: None}, r"function of \(ctx, text\)"),
        ({"instructions": lambda: ""}, r"function of \(ctx\)"),
        ({"instructions": ["Be brief."]}, "a string or"),
        ({"model": ["ollama:a", "ollama:b"]}, "fallback_models="),
        ({"fallback_models": "ollama:b"}, "takes a list"),
        ({"handoffs": ["billing"]}, "rayagent.Agent"),
    ],
)
def test_a_mistake_names_its_remedy(definition, remedy):
    with pytest.raises(ConfigError, match=remedy):
        Agent("desk", **{"model": "ollama:a"} | definition)
