"""Approvals, and tools whose result comes from the application."""

import sys
import time

import pytest

from rayagent import ConfigError, Conflict, Limits, NotFound, Runtime, tool
from rayagent.testing import call, say
from tests.support.waiting import until
from tests.turns.support import PICTURE

THREE_REFUNDS = say(*(call("refund", cents=cents) for cents in (1, 2, 3)))


@pytest.fixture
def refund(ledger):
    @tool(approval=True)
    def refund(cents: int) -> str:
        ledger.append(cents)
        return f"refunded {cents}"

    return refund


@tool(client=True)
def ask_user(question: str) -> str:
    raise AssertionError("A client-side tool never runs.")


async def test_approvals_out_of_order_twice_over_and_across_restarts(start, refund, ledger):
    rig = await start(THREE_REFUNDS, "Done.", tools=[refund])
    waiting = await rig.ask()
    assert [(each.kind, each.tool, each.arguments) for each in waiting.pending] == [
        ("approval", "refund", {"cents": cents}) for cents in (1, 2, 3)
    ]
    first, second, third = (each.call_id for each in waiting.pending)

    for _ in range(2):
        await rig.session.approve(third, by="user-1", reason="Within policy.")
        await rig.restart()
        await rig.session.deny(second, by="user-2", reason="Too much.")
        await rig.crash()
    status = await rig.session.status()
    assert (status.status, [each.call_id for each in status.pending]) == ("waiting", [first])
    assert ledger == []

    await rig.session.approve(first)
    assert (await rig.rest(waiting)).output == "Done."
    await rig.session.approve(first)
    assert (ledger, await rig.outcomes()) == ([1, 3], ["ok", "denied", "ok"])
    assert "Too much." in (await rig.results())[1].content
    assert [(e.call_id, e.answer, e.by, e.reason) for e in await rig.events("input.received")] == [
        (third, True, "user-1", "Within policy."),
        (second, False, "user-2", "Too much."),
        (first, True, None, None),
    ]
    assert (len(rig.requests), await rig.events("session.recovered")) == (2, [])


async def test_an_answer_may_come_before_its_request_is_read(start, refund, ledger):
    rig = await start(THREE_REFUNDS, "Done.", tools=[refund])
    turn = await rig.session.send("Go.")
    replied = await anext(event async for event in turn.events() if event.type == "model.replied")
    for each in replied.calls:
        await rig.session.approve(each.call_id)
    assert ((await turn.wait()).output, ledger) == ("Done.", [1, 2, 3])


async def test_a_contrary_misplaced_or_stray_answer_is_refused(start, refund, ledger):
    rig = await start(THREE_REFUNDS, tools=[refund])
    first, second, _ = (each.call_id for each in (await rig.ask()).pending)
    await rig.session.deny(first)
    with pytest.raises(Conflict) as refusal:
        await rig.session.approve(first)
    assert refusal.value.code == "already_answered"
    with pytest.raises(Conflict, match="waits for its approval"):
        await rig.session.respond(second, "refunded")
    with pytest.raises(NotFound):
        await rig.session.approve("call_0")
    assert ledger == []


async def test_a_siblings_result_is_kept_while_the_turn_waits(start, refund, ledger):
    look = tool(lambda: ledger.append("look"), name="look", effect="read")
    rig = await start(say(call("look"), call("refund", cents=1)), "Done.", tools=[look, refund])
    waiting = await rig.ask()
    await rig.close()
    async with Runtime(store=rig.store) as store_only:
        await store_only.session("desk", "one").approve(waiting.pending[0].call_id)
    await rig.restart()
    await rig.until_event("turn.finished")
    assert ledger == ["look", 1]


@pytest.mark.parametrize(
    ("options", "definition", "held"),
    [
        ({"approval": lambda ctx, arguments: arguments["cents"] > 1}, {}, [2, 3]),
        ({"approval": lambda ctx, arguments: arguments["typo"]}, {}, [1, 2, 3]),
        ({"approval": lambda ctx, arguments: sys.exit()}, {}, [1, 2, 3]),
        ({}, {"approve_writes": True}, [1, 2, 3]),
        ({"effect": "idempotent"}, {"approve_writes": True}, [1, 2, 3]),
        ({"effect": "read"}, {"approve_writes": True}, []),
    ],
)
async def test_which_calls_need_approval(start, refund, options, definition, held):
    tools = [tool(refund.function, **options)]
    rig = await start(THREE_REFUNDS, "Done.", tools=tools, **definition)
    assert [each.arguments["cents"] for each in (await rig.ask()).pending] == held


async def test_what_is_shown_is_what_runs_and_an_invalid_call_is_not_shown(start, refund, ledger):
    step = say(call("refund", cents="7"), call("refund", cents="all"))
    rig = await start(step, "Done.", tools=[refund])
    waiting = await rig.ask()
    (pending,) = waiting.pending
    assert pending.arguments == {"cents": 7}
    await rig.session.approve(pending.call_id)
    await rig.rest(waiting)
    assert ledger == [7]


async def test_an_expiry_is_a_denial_that_needs_no_caller(start, refund, ledger):
    limits = Limits(approval_timeout=0.2)
    rig = await start(call("refund", cents=1), "Expired.", tools=[refund], limits=limits)
    await rig.session.send("Go.")
    await rig.until_event("turn.finished")
    (required,) = await rig.events("input.required")
    assert (required.expires_at - required.at).total_seconds() == pytest.approx(0.2, abs=0.1)
    with pytest.raises(Conflict, match="expired"):
        await rig.session.approve(required.call_id)
    assert (ledger, await rig.outcomes()) == ([], ["denied"])


async def test_an_approval_is_late_even_while_no_runtime_serves_the_agent(start, refund):
    rig = await start(call("refund", cents=1), tools=[refund], limits=Limits(approval_timeout=1))
    (pending,) = (await rig.ask()).pending
    await rig.close()
    await until(lambda: time.time() > pending.expires_at.timestamp())
    async with Runtime(store=rig.store) as store_only:
        with pytest.raises(Conflict, match="expired"):
            await store_only.session("desk", "one").approve(pending.call_id)


@pytest.mark.parametrize("removed", [False, True])
async def test_an_approved_call_whose_tool_changed_ends_unrun(start, refund, ledger, removed):
    def in_euros(cents: int, currency: str = "EUR"):
        ledger.append(currency)

    rig = await start(call("refund", cents=1), "Sorry.", tools=[refund])
    waiting = await rig.ask()
    await rig.restart(tools=[] if removed else [tool(in_euros, name="refund")])
    await rig.session.approve(waiting.pending[0].call_id)
    await rig.rest(waiting)
    assert ledger == []
    assert "changed or removed" in rig.last_words()


async def test_client_side_tools_wait_for_their_results(start, ledger):
    step = say(*(call("ask_user", question=text) for text in ("Size?", "Photo?", "Name?")))
    rig = await start(step, "Thanks.", tools=[ask_user], before_tool=lambda *_: ledger.append(1))
    waiting = await rig.ask()
    assert {each.kind for each in waiting.pending} == {"result"}
    size, photo, name = (each.call_id for each in waiting.pending)

    await rig.session.respond(name, {"error": "dismissed"})
    await rig.restart()
    for _ in range(2):
        await rig.session.respond(photo, PICTURE)
    with pytest.raises(Conflict):
        await rig.session.respond(photo, "No photo.")
    await rig.session.respond(size, "x" * 50_000)

    assert (await rig.rest(waiting)).output == "Thanks."
    large, pictured, _ = await rig.results()
    assert (await rig.outcomes(), len(pictured.images), ledger) == (["ok", "ok", "error"], 1, [])
    assert await rig.session.file(f"outputs/{large.call_id}.txt") == b"x" * 50_000


@pytest.mark.parametrize("option", [{"timeout": 60}, {"trim": True}])
def test_a_client_side_tool_refuses_options_that_would_do_nothing(option):
    with pytest.raises(ConfigError, match="no use with client=True"):
        tool(ask_user.function, client=True, **option)
