"""Tools whose workers and supervisors die, or that will not stop. A ledger counts effects."""

import os
import signal

from tests.cluster.conftest import is_gone, outcomes, pid_of, stored_events
from tests.support.bank import script, use
from tests.support.waiting import until


async def test_worker_killed_mid_write_is_unknown_and_refused_until_a_later_turn(session, ledger):
    write = use("pay", key="a", gate="g")
    turn = await session.send(script(write, write), metadata=ledger.metadata)
    (paid,) = await until(lambda: ledger.lines("pay"))
    os.kill(paid["pid"], signal.SIGKILL)

    unknown, refused = (await turn.wait()).output.split("|")
    assert "unknown" in unknown and refused.startswith("Refused")
    assert len(ledger.lines("pay")) == 1
    assert [effect.tool for effect in (await session.status()).unknown_effects] == ["pay"]

    ledger.open("g")
    again = await session.send(script(write), metadata=ledger.metadata)
    assert (await again.wait()).output == "receipt for a"
    assert len(ledger.lines("pay")) == 2
    assert (await session.status()).unknown_effects == []


async def test_supervisor_killed_mid_write_is_unknown_until_settled(runtime, session, ledger):
    write = use("pay_blocking", key="a", gate="g")
    text = script(write, write, use("look", key="b", gate="settled"), write)
    turn = await session.send(text, metadata=ledger.metadata)
    (paid,) = await until(lambda: ledger.lines("pay"))
    os.kill(pid_of(runtime, "supervisor"), signal.SIGKILL)

    await until(lambda: ledger.lines("look"))
    await until(lambda: is_gone(paid["pid"]))
    assert len(ledger.lines("pay")) == 1
    (effect,) = (await session.status()).unknown_effects
    await session.settle(effect.call_id, applied=False)
    ledger.open("g")
    ledger.open("settled")

    await turn.wait()
    assert await outcomes(session) == ["unknown", "error", "ok", "ok"]
    assert len(ledger.lines("pay")) == 2


async def test_an_idempotent_tool_reruns_with_the_same_key(session, ledger):
    turn = await session.send(script(use("upsert", key="a", gate="g")), metadata=ledger.metadata)
    (first,) = await until(lambda: ledger.lines("upsert"))
    os.kill(first["pid"], signal.SIGKILL)
    await until(lambda: len(ledger.lines("upsert")) == 2)
    ledger.open("g")

    assert (await turn.wait()).output == "stored a"
    assert {line["idempotency_key"] for line in ledger.lines("upsert")} == {
        first["idempotency_key"]
    }


async def test_progress_arrives_while_a_write_runs_and_cancel_makes_it_unknown(session, ledger):
    turn = await session.send(script(use("pay", key="a", gate="never")), metadata=ledger.metadata)
    async for event in turn.events():
        if event.type == "tool.progress":
            assert event.text == "paid, not yet confirmed"
            await turn.cancel()

    assert (await turn.wait()).status == "cancelled"
    assert await outcomes(session) == ["unknown"]


async def test_a_timeout_ends_the_process_of_a_tool_that_will_not_stop(session, ledger):
    text = script(use("hang"), use("block_the_loop"))
    assert (await (await session.send(text, metadata=ledger.metadata)).wait()).status == "completed"

    results = await stored_events(session, "tool.finished")
    assert [each.outcome for each in results] == ["unknown", "error"]
    assert all("timeout of 0.5 s" in each.output for each in results)
    first, second = ledger.lines("hang")
    await until(lambda: is_gone(first["pid"]) and is_gone(second["pid"]))


async def test_a_tool_that_takes_its_process_down_spares_the_neighbours(runtime, session, ledger):
    neighbour = await runtime.session("teller", session.id + "2").send(
        script(use("look", key="n", gate="g")), metadata=ledger.metadata
    )
    await until(lambda: ledger.lines("look"))
    state = await (await session.send(script(use("die")), metadata=ledger.metadata)).wait()
    ledger.open("g")

    assert "run out of memory" in state.output
    assert len(ledger.lines("die")) == 3
    assert (await neighbour.wait()).output == "saw n"
