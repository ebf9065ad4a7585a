"""Ways in which a model could make one payment twice within a session."""

import json
import sys
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, create_model

from rayagent import OutcomeUnknown, Tool, code_tool
from rayagent.core.digests import digest
from rayagent.testing import call
from rayagent.tools.identity import EarlierCall, identify


def options(**fields):
    return create_model("Options", **{name: (type(each), each) for name, each in fields.items()})


class Split(BaseModel):
    to: str
    share: Decimal = Decimal("1.00")


@pytest.fixture
def versions(ledger):
    def lose_the_reply():
        ledger.append("paid")
        raise OutcomeUnknown("No reply.")

    def plain(cents: int):
        lose_the_reply()

    def euros(cents: int, currency: str = "EUR"):
        lose_the_reply()

    def dollars(cents: int, currency: str = "USD"):
        lose_the_reply()

    def nested(kind, **field):
        def pay(cents: int, how: kind = Field(**field)):  # noqa: B008
            lose_the_reply()

        return pay

    def splits(cents: int, splits: list[Split]):
        lose_the_reply()

    fast, fast_euros = options(fast=False), options(fast=False, currency="EUR")
    functions = {"plain": plain, "euros": euros, "dollars": dollars, "splits": splits}
    functions |= {
        "fast": nested(fast, default=fast()),
        "fast euros": nested(fast_euros, default=fast_euros()),
        "fast dollars": nested(options(fast=False, currency="USD"), default=None),
        "made": nested(fast_euros, default_factory=fast_euros),
    }
    return {name: Tool(each, name="pay") for name, each in functions.items()}


@pytest.mark.parametrize(
    ("before", "first", "after", "second", "payments"),
    [
        ("plain", {}, "euros", {}, 1),
        ("plain", {}, "euros", {"currency": "EUR"}, 1),
        ("euros", {}, "plain", {}, 1),
        ("euros", {}, "dollars", {}, 1),
        ("euros", {}, "dollars", {"currency": "EUR"}, 1),
        ("euros", {"currency": "EUR"}, "dollars", {"currency": "EUR"}, 1),
        ("plain", {}, "fast", {"how": {"fast": False}}, 1),
        ("plain", {}, "made", {"how": {"currency": "EUR"}}, 1),
        ("fast", {}, "fast euros", {}, 1),
        ("fast", {"how": {"fast": True}}, "fast euros", {"how": {"fast": True}}, 1),
        ("fast", {"how": {}}, "fast euros", {"how": {"currency": "EUR"}}, 1),
        ("fast euros", {}, "fast dollars", {}, 1),
        ("splits", {"splits": [{"to": "a"}]}, "splits", {"splits": [{"to": "a", "share": 1}]}, 1),
        ("splits", {"splits": [{"to": "a"}]}, "splits", {"splits": [{"to": "a", "share": 2}]}, 2),
        ("euros", {"currency": "GBP"}, "dollars", {}, 2),
        ("plain", {}, "euros", {"currency": "GBP"}, 2),
        ("fast", {}, "fast euros", {"how": {"fast": True}}, 2),
    ],
)
async def test_an_unknown_write_is_known_again_after_a_deploy(
    start, ledger, versions, before, first, after, second, payments
):
    steps = call("pay", cents=5, **first), call("pay", cents=5, **second), "It is unknown."
    rig = await start(*steps, tools=[versions[before]], on_unknown="stop")
    await rig.ask()  # It ends with no answer, so the user has not been warned.
    await rig.restart(tools=[versions[after]], on_unknown="tell")
    await rig.ask()
    assert len(ledger) == payments


@pytest.mark.parametrize(("more", "is_a_repeat"), [({}, True), ({"currency": "GBP"}, False)])
def test_a_write_that_release_0_1_shared_is_known_again(versions, more, is_a_repeat):
    arguments = {"cents": 5, "currency": "EUR"}
    shared = EarlierCall(digest("pay", arguments), arguments, written=None)
    identity = identify(versions["dollars"], {"cents": 5, "currency": "USD", **more}, [shared])
    assert (identity == shared.identity) == is_a_repeat


def fail(*_):
    raise RuntimeError("The hook is broken.")


@pytest.mark.parametrize(
    ("receipt", "hook"),
    [
        (object, None),
        (lambda: "x" * (33 << 20), None),
        (str, fail),
        (object, lambda _, __, text: text),
    ],
    ids=["no JSON", "too large", "withheld", "reviewed"],
)
async def test_a_write_whose_output_is_lost_is_applied_and_not_repeated(
    start, ledger, receipt, hook
):
    def pay(cents: int):
        ledger.append(cents)
        return receipt()

    paying = call("pay", cents=5)
    rig = await start(paying, paying, "Paid.", tools=[pay], after_tool=hook)
    await rig.ask()
    assert (ledger, await rig.outcomes()) == ([5], ["ok", "error"])
    assert "an identical call did take effect" in rig.last_words()
    assert (await rig.session.status()).unknown_effects == []


@pytest.mark.parametrize(
    "afterwards", [lambda: bytearray(1 << 60), sys.exit, lambda: json.loads("<html>")]
)
async def test_a_failure_after_the_payment_is_unknown(start, ledger, afterwards):
    def pay(cents: int):
        ledger.append(cents)
        afterwards()

    paying = call("pay", cents=5)
    rig = await start(paying, paying, "It is unknown.", tools=[pay])
    await rig.ask()
    assert (ledger, await rig.outcomes()) == ([5], ["unknown", "error"])


async def test_a_script_that_is_corrected_does_not_pay_again(start, ledger):
    def pay(cents: int):
        ledger.append(cents)

    scripts = [call("run_code", code=f"pay(5)\n{rest}") for rest in ("1 / 0", "pay(6)")]
    rig = await start(*scripts, "Paid once.", tools=[pay, code_tool()])
    await rig.ask()
    assert ledger == [5]
    assert "an identical call did take effect" in rig.last_words()


async def test_a_timer_may_make_again_a_write_whose_output_is_always_lost(start, ledger):
    def report():
        ledger.append("sent")
        return object()

    rig = await start(*[call("report"), "Sent."] * 2, tools=[report])
    for turns in (1, 2):
        await rig.session.schedule("Send the report.", delay=0)
        await rig.until_event("turn.finished", turns)
    assert ledger == ["sent"] * 2
