import pytest

from rayagent import Conflict, NotFound, OutcomeUnknown, tool
from rayagent.testing import call, http_error
from tests.turns.support import PICTURE


@pytest.fixture
def pay(ledger):
    @tool
    def pay(order: int) -> str:
        ledger.append(order)
        if order == 13:
            raise OutcomeUnknown("No answer.")
        return "Paid."

    return pay


async def test_a_fork_has_the_past_of_its_turn_and_outlives_its_source(start, pay, ledger):
    rig = await start(call("pay", order=1), "One.", "Two.", "Other.", tools=[pay])
    await rig.session.put_file("a", "then")
    first = await rig.ask(["Pay.", PICTURE], metadata={"tenant": "acme"})
    before = await rig.history()
    await rig.session.put_file("a", "later")
    await rig.ask("More.")
    source = rig.session
    await source.fork("two", turn=first.id)
    await source.delete()
    rig.session = await source.fork("two", turn=first.id)
    assert (await rig.history(), await rig.session.file("a")) == (before, b"then")
    await rig.ask("Instead.")
    assert rig.requests[-1].messages[:-1] == rig.requests[2].messages[:-1]
    assert ledger == [1]
    assert len(await (await rig.session.fork()).messages()) == len(before) + 2


async def test_an_unknown_effect_carries_over_even_from_a_later_turn(start, pay, ledger):
    rig = await start("Hi.", *[call("pay", order=13), "Unsure."] * 2, tools=[pay])
    first = await rig.ask()
    await rig.ask("Pay.")
    rig.session = await rig.session.fork(turn=first.id)
    assert len((await rig.session.status()).unknown_effects) == 1
    await rig.ask("Pay.")
    assert ledger == [13]


async def test_a_fork_needs_an_ended_turn_and_a_free_id(start):
    rig = await start("Hi.")
    with pytest.raises(NotFound):
        await rig.session.fork()
    await rig.ask()
    with pytest.raises(NotFound):
        await rig.session.fork(turn="t99-1")
    with pytest.raises(Conflict, match="exists already"):
        await rig.session.fork(rig.session.id)


async def test_regenerating_replaces_the_answer_and_may_not_write(start, pay, ledger):
    rig = await start(call("pay", order=1), "Old.", call("pay", order=2), "New.", tools=[pay])
    await rig.ask()
    assert (await rig.rest(await rig.session.regenerate())).output == "New."
    assert rig.requests[2].messages == rig.requests[1].messages
    assert ledger == [1]
    assert ("assistant", "Old.") not in await rig.history()


async def test_a_failed_regeneration_leaves_the_old_answer(start):
    rig = await start("Old.", http_error(401, "Bad key."))
    with pytest.raises(Conflict, match="no answer to regenerate"):
        await rig.session.regenerate()
    await rig.ask()
    assert (await rig.rest(await rig.session.regenerate())).status == "failed"
    await rig.assert_usable()
    assert ("assistant", "Old.") in rig.sent() and ("assistant", "Old.") in await rig.history()
