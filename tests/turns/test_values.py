"""Values arrive as they were written, through the journal and across restarts."""

import json
import random
from decimal import Decimal
from typing import Any

import pytest

from rayagent import Deferred, InvalidInput, OutcomeUnknown, code_tool, tool
from rayagent.core.api import inputs
from rayagent.core.digests import digest
from rayagent.core.turn_context import preamble
from rayagent.session.jobs import steps
from rayagent.testing import call, say
from rayagent.testing.steps import Call
from tests.tools.test_failures import AMBIGUOUS

TEXTS = ["", " ", "007", "true", "null", "1.0", "[1]", "z", "a", "é\n😀", '"<\\\0', "e\u0301"]


def random_value(rng, depth=3):
    width = rng.randrange(5)
    match rng.randrange(6 if depth else 4):
        case 0:
            return rng.choice(
                [None, True, False, 0, 1, 1.0, -0.0, 1e22, 5e-324, 2**64, -(2**63) - 1]
            )
        case 1:
            return rng.choice(
                [rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30), rng.getrandbits(200)]
            )
        case 2 | 3:
            return rng.choice(TEXTS)
        case 4:
            return [random_value(rng, depth - 1) for _ in range(width)]
    return {key: random_value(rng, depth - 1) for key in rng.sample(TEXTS, width)}


@pytest.mark.parametrize("restart", ["restart", "crash"])
@pytest.mark.parametrize("seed", range(4))
async def test_arguments_and_results_make_the_round_trip(start, ledger, seed, restart):
    rng = random.Random(seed)
    values = [[random_value(rng) for _ in range(8)] for _ in range(6)]
    hooked = []

    @tool(approval=True)
    def echo(value: Any, times: int = 1):
        ledger.append(value)
        return value

    # Without `times` the checked arguments are stored. With it, only the model's text is.
    written = [{"value": value} | rng.choice([{}, {"times": 1}]) for value in values]
    rig = await start(
        say(*(Call("echo", json.dumps(each)) for each in written)),
        "Done.",
        tools=[echo],
        before_tool=lambda ctx, call: hooked.append(call.arguments["value"]),
    )
    turn = await rig.session.send("Go.")
    await rig.rest(turn)
    await getattr(rig, restart)()
    pending = (await rig.rest(turn)).pending
    for each in pending:
        await rig.session.approve(each.call_id)
    await rig.rest(turn)
    await getattr(rig, restart)()

    seen = {
        "approval": [each.arguments["value"] for each in pending],
        "hook": hooked,
        "tool": ledger,
        "event": [each.arguments["value"] for each in await rig.events("tool.started")],
        "model": [json.loads(text) for role, text in rig.sent() if role == "tool"],
        "history": [json.loads(each.content) for each in await rig.results()],
    }
    # Compared as text, which tells 1 from 1.0 and one order of keys from another.
    assert {who: repr(each) for who, each in seen.items()} == dict.fromkeys(seen, repr(values))


async def test_a_decimal_keeps_its_trailing_zeros_and_is_a_number_to_hooks(start):
    @tool(approval=True)
    def pay(amount: Decimal):
        return amount

    def within_limit(ctx, call):
        return call.arguments["amount"] < 100

    paying = Call("pay", '{"amount": 19.90}')
    rig = await start(paying, "Paid.", tools=[pay], before_tool=within_limit)
    state = await rig.ask()
    await rig.restart()
    await rig.session.approve(state.pending[0].call_id)
    await rig.until_event("turn.finished")
    assert rig.last_words() == "19.90"


@pytest.mark.parametrize("client", [True, False])
@pytest.mark.parametrize(("failures", "outcome"), [("guessed", "error"), ("raised", "ok")])
async def test_a_delivered_result_is_judged_as_its_tool_asks(start, client, failures, outcome):
    job = tool(lambda: Deferred("job-1"), name="job", client=client, failures=failures)
    rig = await start(call("job"), respond=lambda _: "Done.", tools=[job])
    await rig.ask()
    (asked,) = next(each.calls for each in await rig.session.messages() if each.calls)
    await rig.session.respond(asked.call_id, "Error: no such order")
    await rig.until_event("turn.finished", 1 if client else 2)
    if client:
        assert await rig.outcomes() == [outcome]
    else:
        assert f"has ended ({outcome})" in rig.last_words()


@pytest.mark.parametrize("value", AMBIGUOUS, ids=str)
async def test_a_result_that_may_report_a_timeout_bars_a_second_write(start, ledger, value):
    def pay():
        ledger.append("paid")
        return value

    look = tool(lambda: value, name="look", effect="read")
    rig = await start(call("look"), call("pay"), call("pay"), "Done.", tools=[look, pay])
    await rig.ask()
    assert (await rig.outcomes(), ledger) == (["ok", "unknown", "error"], ["paid"])


@pytest.mark.parametrize(("effect", "outcome"), [("read", "ok"), ("write", "error")])
async def test_a_delivered_result_that_may_report_a_timeout(start, effect, outcome):
    job = tool(lambda: None, name="job", client=True, effect=effect)
    rig = await start(call("job"), "Done.", tools=[job])
    waiting = await rig.ask()
    await rig.session.respond(waiting.pending[0].call_id, "Error, the request timed out")
    await rig.until_event("turn.finished")
    assert await rig.outcomes() == [outcome]


async def test_a_script_passes_values_on_unchanged(start):
    @tool(effect="read")
    def echo(value: Any):
        return value

    value = "{'z': 1.0, 'a': [1267650600228229401496703205376, '007']}"
    script = call("run_code", code=f"repr(echo({value}))")
    rig = await start(script, "Done.", tools=[echo, code_tool()])
    await rig.ask()
    assert rig.last_words() == value


@pytest.mark.parametrize("stored_by_0_1", [False, True])
async def test_an_unknown_write_is_refused_however_it_is_spelled(
    start, ledger, monkeypatch, stored_by_0_1
):
    @tool
    def pay(to: set[str], amount: Decimal, extra: dict[str, Any], currency: str = "EUR"):
        ledger.append(to)
        raise OutcomeUnknown("No answer.")

    @tool(approval=True)
    def pause(): ...

    first = '{"to": ["b", "a"], "amount": 5.00, "extra": {"z": 1.0, "a": 2}}'
    again = '{"currency": "EUR", "extra": {"a": 2.0, "z": 1}, "amount": 5, "to": ["a", "b"]}'
    calls = Call("pay", first), call("pause"), Call("pay", first), Call("pay", again)
    rig = await start(*calls, "Unknown.", tools=[pay, pause])
    with monkeypatch.context() as patch:
        if stored_by_0_1:  # It told 1.0 from 1 where the schema gave no type.
            form = {"to": ["a", "b"], "amount": 5, "extra": {"a": 2, "z": 1.0}, "currency": "EUR"}
            patch.setattr(steps, "identify", lambda tool, *_: digest(tool.name, form))
        state = await rig.ask()
    await rig.restart()
    await rig.session.approve(state.pending[0].call_id)
    await rig.until_event("turn.finished")
    assert (await rig.outcomes(), len(ledger)) == (["unknown", "ok", "error", "error"], 1)


@pytest.mark.parametrize("seed", range(20))
def test_context_is_escaped_once_and_can_be_read_back(seed):
    text = "".join(random.Random(seed).choices('a <>[]"\\\n#*&$²\uff1c\u202e\U000e0041😀', k=100))
    context = inputs.context(inputs.context({"rule": text}))  # In a client, then in the server.
    quoted = preamble(context, {}).partition("rule=")[2].removesuffix("]\n\n")
    assert json.loads(quoted) == text
    assert set(quoted[1:-1]).isdisjoint('<>[]"\n\uff1c\u202e\U000e0041') and "##" not in quoted


def test_context_without_markup_is_shown_as_it_is():
    assert preamble({"page title": "R&D's order #4, 2*3 = €6"}, {}).endswith(
        ': page title="R&D\'s order #4, 2*3 = €6"]\n\n'
    )


def test_context_is_cut_only_once_and_loses_no_key():
    once = inputs.context({"page": "x" * 300})
    assert inputs.context(once) == once
    with pytest.raises(InvalidInput, match="Rename one"):
        inputs.context({1: "a", "1": "b"})
