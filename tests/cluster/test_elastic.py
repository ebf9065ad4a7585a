"""Default scaling on Ray: a burst shares processes, and no write does."""

import asyncio

import pytest

from tests.cluster.conftest import is_gone, outcomes
from tests.support.bank import script, together, use
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("runtime", ["folder-default"], indirect=True)


def neighbours(runtime, session, count):
    return [runtime.session("teller", f"{session.id}-{number}") for number in range(count)]


async def send_to_all(sessions, ledger, tool, gate="go"):
    texts = [script(use(tool, key=each.id, gate=gate)) for each in sessions]
    sending = (
        s.send(text, metadata=ledger.metadata) for s, text in zip(sessions, texts, strict=True)
    )
    return await asyncio.gather(*sending)


async def run(session, ledger, *steps):
    return await (await session.send(script(*steps), metadata=ledger.metadata)).wait()


async def test_a_burst_runs_at_once_in_a_few_processes(runtime, session, ledger):
    crowd = neighbours(runtime, session, 40)
    turns = await send_to_all(crowd, ledger, "look")
    await until(lambda: len(ledger.lines("look")) == 40)

    assert len({line["pid"] for line in ledger.lines("look")}) <= 4
    assert max([(await each.status()).actor.sessions for each in crowd]) > 10
    ledger.open("go")
    assert [(await each.wait()).output for each in turns] == [f"saw {each.id}" for each in crowd]


async def test_a_write_that_exits_makes_no_other_unknown(runtime, session, ledger):
    payers = neighbours(runtime, session, 3)
    turns = await send_to_all(payers, ledger, "pay")
    await until(lambda: len(ledger.lines("pay")) == 3, timeout=120)
    await run(session, ledger, use("pay_and_exit"))
    ledger.open("go")

    assert await outcomes(session) == ["unknown"]
    assert [(await each.wait()).output for each in turns] == [f"receipt for {s.id}" for s in payers]


@pytest.mark.parametrize(("tool", "calls"), [("leak", 4), ("leave_a_thread", 1)])
async def test_a_spent_shared_worker_finishes_its_calls_and_ends(
    runtime, session, ledger, tool, calls
):
    # The second of two calls at once goes to the shared worker, and so do those that follow.
    both = together(use("look", key="a", gate="go"), use("look", key="b", gate="go"))
    turn = await session.send(script(both), metadata=ledger.metadata)
    await until(lambda: len(ledger.lines("look")) == 2)
    [other] = neighbours(runtime, session, 1)
    await run(other, ledger, *[together(use(tool), use(tool))] * calls)
    ledger.open("go")

    assert (await turn.wait()).output == "saw a|saw b" and len(ledger.lines("look")) == 2
    [shared] = {e["pid"] for e in ledger.lines(tool)} & {e["pid"] for e in ledger.lines("look")}
    await until(lambda: is_gone(shared))


async def test_a_task_worker_that_has_grown_ends_without_failing_a_call(session, ledger):
    await run(session, ledger, *[use("leaky_write", key=key) for key in "abcdefgh"])

    assert await outcomes(session) == ["ok"] * 8
    await until(lambda: any(is_gone(line["pid"]) for line in ledger.lines("leak")))


async def test_a_worker_ends_with_the_thread_that_a_lone_call_left(session, ledger):
    await run(session, ledger, use("leave_a_thread"), use("look", key="a"))

    assert await outcomes(session) == ["error", "ok"]
    await until(lambda: is_gone(ledger.lines("leave_a_thread")[0]["pid"]))
