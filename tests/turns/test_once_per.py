"""A tool with `once_per`, across sessions, sub-agents, forks and crashes."""

import asyncio
from datetime import timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import SecretStr, StringConstraints

from rayagent import Agent, ConfigError, Conflict, OutcomeUnknown, Runtime, tool
from rayagent.session.jobs import claims
from rayagent.storage.registers import Register
from rayagent.testing import call, say
from rayagent.tools.identity import claim_key
from tests.support.waiting import until
from tests.turns.support import PICTURE, forever


def refund_then_report(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return last["content"]
    if not isinstance(last["content"], str):  # A result's images follow it as the user's.
        return "A picture."
    if "delegate" in last["content"]:
        return say(*(call("clerk", task=f"Refund, please. {n}") for n in range(4)))
    return call("refund", order_id=8 if "other" in last["content"] else 7, cents=len(request.body))


class Bank:
    """Each payment meets the next of `fates`, and succeeds once there are no more."""

    def __init__(self):
        self.payments, self.fates = [], []

    def refund(self, **options):
        async def refund(order_id: int, cents: int):
            self.payments.append(order_id)
            fate = self.fates.pop(0) if self.fates else f"receipt {len(self.payments)}"
            if isinstance(fate, Exception):
                raise fate
            return await fate() if callable(fate) else fate

        return tool(refund, **{"once_per": ["order_id"]} | options)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def shop(start, bank):
    return lambda **options: start(respond=refund_then_report, tools=[bank.refund(**options)])


async def ask(session, text="Refund."):
    """The result that the session's call got."""
    await (await session.send(text)).wait(60)
    return [each for each in await session.messages() if each.role == "tool"][-1]


def other(rig, id="two", **options):
    return rig.runtime.session("desk", id, **options)


async def test_later_turns_sessions_and_forks_get_the_first_result(shop, bank):
    rig = await shop()
    await ask(rig.session, "The other order.")
    fork = await rig.session.fork()
    first = await ask(rig.session)
    await rig.restart()
    for session in (rig.session, other(rig), other(rig, fork.id)):
        repeat = await ask(session)
        assert (repeat.outcome, repeat.repeat_of) == ("ok", first.call_id)
        assert repeat.content.startswith("receipt 2\n[A repeat, so nothing ran now")
    assert (bank.payments, first.repeat_of) == ([8, 7], None)
    assert (await rig.events("tool.finished"))[-1].repeat_of == first.call_id


async def test_sessions_that_ask_at_once_wait_for_the_one_that_pays(shop, bank):
    rig = await shop()

    async def once_all_have_asked():
        await rig.until_requests(20)
        return "receipt"

    bank.fates = [once_all_have_asked]
    results = await asyncio.gather(*(ask(other(rig, str(n))) for n in range(20)))
    assert bank.payments == [7]
    assert {each.content.partition("\n")[0] for each in results} == {"receipt"}
    assert sum(each.repeat_of is None for each in results) == 1


async def test_four_parallel_sub_agents_pay_once(start, bank):
    rig = await start(respond=refund_then_report)
    await rig.restart(tools=[Agent("clerk", model=rig.scripted.model(), tools=[bank.refund()])])
    await rig.ask("Please delegate.")
    assert bank.payments == [7]
    assert ["receipt 1" in each.content for each in await rig.results()] == [True] * 4


async def test_each_tenant_has_its_own_claims(shop, bank):
    rig = await shop()
    for tenant in (None, "acme", "globex", "acme"):
        await ask(other(rig, tenant=tenant))
    assert bank.payments == [7] * 3


async def test_a_known_failure_frees_the_claim(shop, bank):
    rig, bank.fates = await shop(), [ValueError("Declined.")]
    outcomes = [(await ask(other(rig, id))).outcome for id in "abc"]
    assert (outcomes, bank.payments) == (["error", "ok", "ok"], [7, 7])


@pytest.mark.parametrize(("applied", "payments"), [(True, 1), (False, 2)])
async def test_an_unknown_outcome_refuses_all_until_it_is_settled_once(
    shop, bank, applied, payments
):
    rig, bank.fates = await shop(), [OutcomeUnknown()]
    unknown = await ask(rig.session)
    fork = await rig.session.fork()
    for session in (rig.session, other(rig), fork):  # Here even a user who insists is refused.
        assert (await ask(session)).content.startswith("Refused")
    assert (await other(rig).status()).unknown_effects == []

    async with Runtime(store=rig.store) as operator:
        await operator.session("desk", fork.id).settle(unknown.call_id, applied)
    with pytest.raises(Conflict, match="The first answer stands"):
        await rig.session.settle(unknown.call_id, not applied)
    for session in (other(rig), rig.session):
        assert (await ask(session)).outcome == "ok"
    assert (len(bank.payments), (await rig.session.status()).unknown_effects) == (payments, [])


async def test_deleting_a_session_does_not_free_its_claim(shop, bank):
    rig, bank.fates = await shop(), [["receipt", PICTURE, "x" * 40_000]]
    await ask(rig.session)
    await rig.session.delete()
    await rig.session.send("Refund.")
    [repeat] = await until(rig.results)
    assert (bank.payments, len(repeat.images)) == ([7], 1)
    [file] = await rig.session.files()
    assert (await rig.session.file(file.path)).count(b"x") == 40_000


@pytest.mark.parametrize("fate", [OutcomeUnknown(), forever], ids=["unknown", "running"])
async def test_the_write_of_a_deleted_session_is_settled_in_one_that_it_blocks(
    shop, bank, fate, monkeypatch
):
    monkeypatch.setattr(claims, "_POLLS_PER_LOOK_AT_THE_HOLDER", 1)
    rig, bank.fates = await shop(), [fate]
    await rig.session.send("Refund.")
    await until(lambda: bank.payments)
    await rig.session.delete()
    assert (await ask(other(rig))).content.startswith("Refused")
    [effect] = (await other(rig).status()).unknown_effects
    assert effect.arguments == {"order_id": 7}
    await other(rig).settle(effect.call_id, applied=False)
    assert ((await ask(other(rig, "three"))).outcome, bank.payments) == ("ok", [7, 7])


async def test_a_holder_that_nobody_resumes_is_given_up_once_it_is_overdue(shop, bank, monkeypatch):
    monkeypatch.setattr(claims, "_POLLS_PER_LOOK_AT_THE_HOLDER", 1)
    monkeypatch.setattr(claims, "_GRACE", -299)
    rig, bank.fates = await shop(), [forever]
    await rig.session.send("Refund.")
    await until(lambda: bank.payments)
    await rig.close()
    renamed = Agent("counter", model=rig.scripted.model(), tools=[bank.refund()])
    async with Runtime(renamed, store=rig.store, local=True) as runtime:
        session = runtime.session(renamed, "two")
        assert (await ask(session)).content.startswith("Refused")
        assert len((await session.status()).unknown_effects) == 1


@pytest.mark.parametrize(
    ("writes", "outcome", "payments"),
    [(0, "ok", [7]), (1, "unknown", []), (2, "ok", [7])],
    ids=["before the claim", "after the claim", "after the report"],
)
async def test_a_crash_around_each_write_of_the_claim(
    shop, bank, monkeypatch, writes, outcome, payments
):
    rig, stalled = await shop(), asyncio.Event()

    async def write_until_the_crash(self, version, data, write=Register.write):
        stored = await write(self, version, data) if writes else None
        if version >= writes:
            stalled.set()
            await forever()
        return stored

    with monkeypatch.context() as patch:
        patch.setattr(Register, "write", write_until_the_crash)
        turn = await rig.session.send("Refund.")
        await stalled.wait()
    await rig.crash()
    await rig.rest(turn)
    assert (await rig.outcomes(), bank.payments) == ([outcome], payments)


async def test_an_idempotent_call_keeps_its_claim_through_a_crash(shop, bank):
    rig, bank.fates = await shop(effect="idempotent"), [forever]
    turn = await rig.session.send("Refund.")
    await until(lambda: bank.payments)
    await rig.crash()
    repeat = await ask(other(rig))
    await rig.rest(turn)
    assert (repeat.repeat_of, bank.payments) == ((await rig.results())[0].call_id, [7, 7])


@pytest.mark.parametrize(("once_for", "payments"), [(timedelta(days=1), 1), (1e-6, 2)])
async def test_a_claim_can_have_a_lifetime(shop, bank, once_for, payments):
    rig = await shop(once_for=once_for)
    await ask(rig.session)
    await ask(other(rig))
    assert len(bank.payments) == payments


async def test_an_approval_that_waited_through_the_deploy_is_claimed_too(shop, bank):
    rig = await shop(once_per=None, approval=True)
    waiting = await rig.ask()
    await rig.restart(tools=[bank.refund()])
    await ask(other(rig))
    await rig.session.approve(waiting.pending[0].call_id)
    assert "A repeat" in (await rig.rest(waiting)).output
    assert bank.payments == [7]


async def test_a_deploy_that_changes_the_claims_key_still_refuses_the_repeat(start, bank):
    @tool(once_per=["order_id", "currency"])
    def refund(order_id: int, cents: int, currency: str = "EUR"):
        bank.payments.append(order_id)

    again, bank.fates = call("refund", order_id=7, cents=5), [OutcomeUnknown()]
    rig = await start(again, again, "Unknown.", tools=[bank.refund()], on_unknown="stop")
    await rig.ask()
    await rig.restart(tools=[refund])
    await rig.ask()
    assert bank.payments == [7]


async def test_a_write_that_its_session_closed_without_the_claim_can_still_be_settled(start, bank):
    steps = [call("refund", order_id=7, cents=5), "Done."] * 4
    rig, bank.fates = await start(*steps, tools=[bank.refund()]), [OutcomeUnknown()]
    await rig.ask()
    await rig.restart(tools=[bank.refund(once_per=None)])
    await rig.ask("Pay anyway.")
    await rig.restart(tools=[bank.refund()])
    await rig.ask()
    [effect] = (await rig.session.status()).unknown_effects
    await rig.session.settle(effect.call_id, applied=True)
    assert ((await ask(other(rig))).repeat_of, bank.payments) == (effect.call_id, [7, 7])


async def test_an_idempotent_call_that_is_cancelled_between_attempts_can_be_settled(shop, bank):
    rig, bank.fates = await shop(effect="idempotent"), [forever]
    turn = await rig.session.send("Refund.", secrets={"crm": "token"})
    await until(lambda: bank.payments)
    await rig.crash(before_tool=lambda *_: None)  # The hook makes it wait for its secrets.
    await rig.rest(turn)
    await rig.session.turn(turn.id).cancel()
    [effect] = (await rig.session.status()).unknown_effects
    await rig.session.settle(effect.call_id, applied=False)
    assert ((await ask(other(rig))).outcome, bank.payments) == ("ok", [7, 7])


@pytest.mark.parametrize(
    ("kind", "one", "another", "are_the_same"),
    [
        (UUID, "a" * 32, "A" * 32, True),
        (Annotated[str, StringConstraints(to_upper=True)], "a7", "A7", True),
        (Decimal, "5.0", 5, True),
        (str, "a7", "A7", False),
        (SecretStr, "a", "b", False),
    ],
)
def test_which_values_share_a_claim(kind, one, another, are_the_same):
    @tool(once_per=["order"])
    def refund(order: kind): ...

    keys = {claim_key(refund, {"order": each}) for each in (one, another)}
    assert (len(keys) == 1) == are_the_same


async def test_a_damaged_claim_refuses_the_call(shop, bank):
    rig = await shop()
    await ask(rig.session)
    min((rig.store / "claims").rglob("*.json")).write_text("{")
    assert "is damaged" in (await ask(other(rig))).content
    assert bank.payments == [7]


@pytest.mark.parametrize(
    ("options", "mistake"),
    [
        ({"once_per": "order_id"}, "must be a list"),
        ({"once_per": []}, "must be a list of one or more"),
        ({"once_per": ["order"]}, "names 'order'. Its parameters are: order_id, cents"),
        ({"effect": "read"}, "no use with effect='read'"),
        ({"client": True}, "no use with client=True"),
        ({"once_for": 0}, "above zero"),
        ({"once_per": None, "once_for": 5}, "needs once_per"),
    ],
)
def test_mistakes(bank, options, mistake):
    with pytest.raises(ConfigError, match=mistake):
        bank.refund(**options)
