"""Fallback models, and trying a failed turn again."""

import pytest

from rayagent import Conflict, Limits, OutcomeUnknown, ToolContext, tool
from rayagent.testing import call, cut, http_error, stall
from tests.turns.support import PICTURE

DOWN, BAD_KEY = http_error(500), http_error(401)


def asked(rig):
    return [each.json["model"] for each in rig.requests]


@pytest.fixture
def pay(ledger):
    @tool
    def pay(ctx: ToolContext, lost: bool = False) -> str:
        ledger.append(ctx.metadata.get("user"))
        if lost:
            raise OutcomeUnknown("No reply.")
        return "Paid."

    return pay


async def test_the_second_failure_goes_to_the_next_model_for_that_turn(start, pay, ledger):
    steps = call("pay"), DOWN, cut("It is "), "paid.", "Hello."
    rig = await start(*steps, tools=[pay], fallback_models=["spare"])
    state = await rig.ask()
    await rig.ask()

    assert asked(rig) == ["scripted"] * 3 + ["spare", "scripted"]
    assert (state.output, state.model, len(ledger)) == ("It is paid.", "spare", 1)
    assert rig.sent(3).count(("user", "Go.")) == 1
    assert list(state.usage.by_model) == ["scripted", "spare"]
    assert [each.fallback for each in await rig.events("model.retrying")] == [None, "spare"]
    assert [each.model for each in await rig.events("model.replied")][:2] == ["scripted", "spare"]


@pytest.mark.parametrize(
    "failure",
    [
        BAD_KEY,
        http_error(404, "The model has been retired."),
        http_error(429, "You exceeded your current quota: insufficient_quota"),
        http_error(429, retry_after=60),
    ],
)
async def test_a_failure_that_no_retry_mends_goes_there_at_once(start, failure):
    rig = await start(failure, "Hello.", fallback_models=["spare"])
    assert ((await rig.ask()).output, asked(rig)) == ("Hello.", ["scripted", "spare"])


async def test_the_last_model_has_all_its_attempts_and_names_the_failure(start):
    limits = Limits(transient_attempts=3)
    rig = await start(BAD_KEY, BAD_KEY, *[DOWN] * 3, fallback_models=["b", "c"], limits=limits)
    assert (await rig.ask()).error.details["model"] == "c"
    assert asked(rig) == ["scripted", "b", "c", "c", "c"]


async def test_a_crash_does_not_go_back_to_the_first_model(start):
    rig = await start(BAD_KEY, stall("Hm"), "Hello.", fallback_models=["spare"])
    turn = await rig.session.send("Go.")
    await rig.until_shown("Hm")
    await rig.crash()
    await rig.rest(turn)
    assert asked(rig) == ["scripted", "spare", "spare"]


async def test_a_refused_image_is_mended_on_the_first_model(start):
    refusal = http_error(400, "Invalid image.")
    rig = await start(refusal, refusal, "Hello.", fallback_models=["spare"])
    await rig.ask(["Look.", PICTURE])
    assert set(asked(rig)) == {"scripted"}


async def test_a_turn_with_its_own_key_never_spends_the_agents(start):
    rig = await start(BAD_KEY, fallback_models=["spare"])
    assert (await rig.ask(model=rig.scripted.model(api_key="theirs"))).status == "failed"
    assert asked(rig) == ["scripted"]


async def test_a_retry_goes_on_with_the_results_and_the_metadata(start, pay, ledger):
    rig = await start(call("pay"), BAD_KEY, BAD_KEY, call("pay", lost=True), "Done.", tools=[pay])
    await rig.ask(metadata={"user": "u7"})
    await rig.rest(await rig.session.retry())
    await rig.restart()
    turn = await rig.session.retry(request_id="again")

    assert (await rig.rest(turn)).output == "Done."
    assert rig.requests[3].messages == rig.requests[1].messages
    assert ledger == ["u7", "u7"]
    assert (await rig.session.retry(request_id="again")).id == turn.id
    with pytest.raises(Conflict, match="nothing to go on from"):
        await rig.session.retry()


async def test_a_retry_is_no_leave_to_repeat_an_unknown_write(start, pay, ledger):
    lost = call("pay", lost=True)
    rig = await start(lost, lost, BAD_KEY, lost, "Unsure.", tools=[pay])
    await rig.ask()
    await rig.rest(await rig.session.retry())
    assert len(ledger) == 1


async def test_an_input_that_is_sent_again_is_shown_once(start):
    rig = await start(BAD_KEY, BAD_KEY, "Hello.", "Again?")
    for _ in range(4):
        await rig.ask("Hi.")
    assert rig.sent(2) == [("user", "Hi.")]
    assert rig.sent(3) == [("user", "Hi."), ("assistant", "Hello."), ("user", "Hi.")]
