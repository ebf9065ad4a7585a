"""Sessions on a real Ray, on both stores and at both densities, with their actors killed."""

import asyncio
import enum
import os
import signal
import threading

import pytest

from rayagent import Limits
from rayagent.testing import (
    call,
    cut,
    overflow,
    say,
    server_tool_timeout,
    silence,
    stall,
    truncated,
)
from tests.cluster.conftest import kill_actor, outcomes, pid_of, stored_events
from tests.support.bank import PNG, script, speak, use
from tests.support.waiting import until


async def test_fifty_messages_at_once_run_one_at_a_time_each_once(session, ledger):
    inputs = [script(use("pay", key=str(number))) for number in range(50)]
    turns = await asyncio.gather(*(session.send(each, metadata=ledger.metadata) for each in inputs))
    states = await asyncio.gather(*(turn.wait() for turn in turns))

    assert [state.output for state in states] == [f"receipt for {number}" for number in range(50)]
    assert sorted(int(line["key"]) for line in ledger.lines("pay")) == list(range(50))
    bounds = ("turn.started", "turn.finished")
    order = [event.type async for event in session.events(follow=False) if event.type in bounds]
    assert order == [*bounds] * 50


async def test_different_sessions_run_in_parallel(runtime, ledger):
    turns = [
        await runtime.session("teller", f"parallel/{key}").send(
            script(use("look", key=key, gate="all")), metadata=ledger.metadata
        )
        for key in "abc"
    ]
    await until(lambda: len(ledger.lines("look")) == 3)
    ledger.open("all")
    assert [(await turn.wait()).output for turn in turns] == ["saw a", "saw b", "saw c"]


async def test_actor_killed_while_the_model_streams(session, model, ledger):
    text = script(use("pay", key="first"), speak("Half of it", hold=session.id))
    turn = await session.send(text, metadata=ledger.metadata)
    queued = await session.send(script(speak("And the next")))

    shown, killed = "", False
    async for event in turn.events():
        if event.type == "text.delta":
            shown += event.text
        if event.type == "model.retrying":
            assert (event.reason, event.discarded) == ("crash", True)
            shown = ""
            model.holds[session.id].set()
        if shown == "Half of it" and not killed:
            killed = await kill_actor(session)

    assert shown == (await turn.wait()).output == "Half of it"
    assert (await queued.wait()).output == "And the next"
    assert len(ledger.lines("pay")) == 1
    _, before, after = model.requests_for(text)
    assert before.body == after.body
    assert before.headers["x-session-id"] == after.headers["x-session-id"]


async def test_a_write_outlives_its_actor_and_the_model_sees_its_result(session, ledger):
    turn = await session.send(script(use("pay", key="a", gate="g")), metadata=ledger.metadata)
    await until(lambda: ledger.lines("pay"))
    await kill_actor(session)
    await until(lambda: stored_events(session, "session.recovered"))
    ledger.open("g")

    assert (await turn.wait()).output == "receipt for a"
    assert len(ledger.lines("pay")) == 1
    assert await outcomes(session) == ["ok"]


async def test_actor_killed_between_steps(session, ledger):
    text = script(use("pay", key="first"), use("pay", key="between"))
    turn = await session.send(text, metadata=ledger.metadata)
    await until(lambda: ledger.lines("hook"))
    await kill_actor(session)
    ledger.open("between")

    assert (await turn.wait()).output == "receipt for first|receipt for between"
    assert [line["key"] for line in ledger.lines("pay")] == ["first", "between"]


@pytest.mark.parametrize("runtime", ["folder-default"], indirect=True)
async def test_actor_killed_after_each_kind_of_failed_attempt(session, model):
    await (await session.send(script(speak("Something to summarize. " * 50)))).wait()
    faults = {
        "first_token_timeout": silence(),
        "stalled": stall("One. "),
        "transient": cut("Two. "),
        "server_tool_timeout": server_tool_timeout("Void. "),
        "truncated": truncated("Three. ", call("look", key="cut short")),
        "context_overflow": overflow(),
    }
    # The attempt after each failure is held open, so that the kill comes before it has a result.
    held = say("Lost.", hold=threading.Event())
    model.add(*(step for fault in faults.values() for step in (fault, held)), "In short.", "Done.")
    first = len(model.requests)
    turn = await session.send("Go.", limits=Limits(first_token_timeout=1, stall_timeout=1))
    for number in range(1, len(faults) + 1):
        actor = await until(lambda: actor_of(session))
        await until(lambda count=first + 2 * number: len(model.requests) >= count)
        os.kill(actor.pid, signal.SIGKILL)
        await until(lambda count=number: has_recovered(session, count))

    assert (await turn.wait()).output == "One. Two. Three. Done."
    retries = await stored_events(session, "model.retrying")
    counted = [(each.reason, each.attempt) for each in retries if each.reason != "crash"]
    assert counted == [(reason, 2) for reason in faults]
    requests = model.requests[first:]
    assert all(requests[n].body == requests[n + 1].body for n in range(1, 2 * len(faults), 2))
    routes = [request.headers["x-session-id"] for request in requests]
    assert routes == [routes[0]] * 7 + [routes[-1]] * 7 and routes[0] != routes[-1]
    said = [each.content for each in await session.messages() if each.turn_id == turn.id]
    assert said == ["Go.", "One. ", "Two. ", "Three. ", "Done."]


async def actor_of(session):
    return (await session.status()).actor


async def has_recovered(session, times):
    return len(await stored_events(session, "session.recovered")) == times


async def test_an_id_of_a_class_that_only_the_caller_has(runtime):
    tenant = enum.StrEnum("Tenant", ["acme"]).acme
    turn = await runtime.session("teller", tenant).send(script(speak("Hello")), request_id=tenant)
    assert (await turn.wait()).output == "Hello"


async def test_a_killed_directory_is_rebuilt_from_the_actors(runtime, session, ledger):
    turn = await session.send(script(use("look", key="a", gate="g")), metadata=ledger.metadata)
    await until(lambda: ledger.lines("look"))
    actor = (await session.status()).actor
    os.kill(pid_of(runtime, "directory"), signal.SIGKILL)

    other = await runtime.session("teller", session.id + "2").send(script(speak("Still here")))
    assert (await other.wait()).output == "Still here"
    ledger.open("g")
    assert (await turn.wait()).output == "saw a"
    assert (await session.status()).actor.id == actor.id
    assert await stored_events(session, "session.recovered") == []


async def test_cancel_hangs_up_on_the_model_and_keeps_what_was_shown(session, model):
    text = script(speak("So far", hold=session.id))
    turn, shown = await session.send(text), ""
    async for event in turn.events():
        shown += event.text if event.type == "text.delta" else ""
        if shown == "So far":
            await turn.cancel()

    state = await turn.wait()
    assert (state.status, state.output) == ("cancelled", "So far")
    await until(lambda: model.requests_for(text)[-1].abandoned)


async def test_large_outputs_and_images_cross_between_processes(session, model, ledger):
    text = script(use("picture"), speak(session.id))
    await (await session.send(text, metadata=ledger.metadata)).wait()

    (finished,) = await stored_events(session, "tool.finished")
    assert b"x" * 300_000 in await session.file(f"outputs/{finished.call_id}.txt")
    assert len(PNG) < len(model.requests_for(text)[-1].body) < 2 * len(PNG)
