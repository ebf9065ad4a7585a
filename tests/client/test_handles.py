"""The same calls on a Client and on a Runtime, which must not be told apart."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from rayagent import Client, Conflict, Image, InvalidInput, Limits, NotFound, Runtime, Unavailable
from rayagent.core.api.events import TurnFinished
from rayagent.testing import ScriptedModel, call, say
from tests.serve.support import held_tool, serving_agents, shop

PICTURE = Image(b"\x89PNG and so on")


@pytest.fixture
def script():
    with ScriptedModel(respond=lambda _: "Hello there.") as scripted:
        yield scripted


@pytest.fixture(params=["client", "runtime"])
async def holder(request, tmp_path, script, hold):
    agent = shop(script, [held_tool(hold)], on_unknown="ask", limits=Limits(max_queued=1))
    if request.param == "runtime":
        async with Runtime(agent, store=tmp_path, local=True) as runtime:
            yield runtime
    else:
        async with serving_agents(tmp_path, script, [agent]) as api, Client(api.url) as client:
            yield client


@pytest.fixture
def session(holder):
    return holder.session("shop", "acme/42")


async def test_a_streamed_tool_turn_and_a_follow_up(holder, session, script):
    script.add(say("Let me look.", call("whoami")), "You are\u2028Ann.")
    turn = await session.send("Who?", metadata={"user": "ann"}, context={"page": "Cart"})
    events = [event async for event in turn.events()]
    [finished] = [event for event in events if event.type == "tool.finished"]
    assert (finished.tool, finished.output) == ("whoami", '{"user":"ann"}')
    assert isinstance(events[-1], TurnFinished) and events[-1].output == "You are\u2028Ann."
    assert events[-1].usage == (await turn.wait()).usage
    assert [event async for event in turn.events(events[-1].cursor)] == []

    second = await session.send(["This?", PICTURE], model="other", limits=Limits(max_steps=1))
    assert (await second.wait()).model == "other"
    assert b"Cart" in script.requests[-1].body and b"image/png" in script.requests[-1].body
    roles = [message.role for message in await session.messages()]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert [status.id async for status in holder.sessions()] == ["acme/42"]
    assert (await session.compact()).status == "completed"


async def test_every_kind_of_answer(session, script):
    calls = call("refund", cents=1), call("refund", cents=2), call("ask", question="Why?")
    script.add(say("", *calls), call("ship"), "Done.")
    turn = await session.send("Refund")
    assert [event async for event in turn.events()][-1].type == "turn.waiting"
    one, two, asked = (await turn.wait()).pending

    await session.approve(one.call_id, by="ann")
    with pytest.raises(Conflict) as refusal:
        await session.deny(one.call_id)
    assert refusal.value.code == "already_answered"
    await session.deny(two.call_id, reason="Enough")
    await session.respond(asked.call_id, {"error": "Broken", "photo": PICTURE})
    [unknown] = (await turn.wait()).pending
    await session.settle(unknown.call_id, applied=True)

    assert (await turn.wait()).output == "Done."
    results = [each for each in await session.messages() if each.role == "tool"]
    assert [each.outcome for each in results] == ["ok", "denied", "error", "unknown"]
    assert "Enough" in results[1].content and len(results[2].images) == 1


async def test_a_busy_session(session, script, hold):
    script.add(say("Working", hold=hold))
    turn = await session.send("One", request_id=" é\n")
    await anext(event async for event in turn.events() if event.type == "text.delta")
    assert (await session.send("One", request_id=" é\n")).id == turn.id
    with pytest.raises(TimeoutError):
        await turn.wait(timeout=0.05)
    queued = await session.send("Two")
    for kind, code, options in [
        (Conflict, "request_conflict", {"request_id": " é\n"}),
        (Conflict, "session_busy", {"when_busy": "reject"}),
        (Unavailable, "queue_full", {}),
    ]:
        with pytest.raises(kind) as refusal:
            await session.send("Three", **options)
        assert refusal.value.code == code

    await turn.cancel()
    assert [(await each.wait()).status for each in (turn, queued)] == ["cancelled", "completed"]


async def test_a_session_before_its_first_input_and_after_its_deletion(holder, session):
    assert (await session.status()).created_at is None
    assert await session.messages() == [] == [e async for e in session.events(follow=False)]
    assert await session.files() == [] == await session.timers()
    for missing in (session.turn("t1-1").state(), session.file("a"), session.approve("call")):
        with pytest.raises(NotFound):
            await missing
    with pytest.raises(NotFound):
        await holder.session("nobody", "s").status()
    with pytest.raises(InvalidInput):
        await anext(session.events("no cursor"))

    first = asyncio.create_task(anext(session.events()))
    await (await session.send("Hi")).wait()
    assert (await first).input == "Hi"
    await session.resume()
    await session.delete()
    assert (await session.status()).created_at is None


async def test_any_session_id(holder):
    ids = [".", "..", "a/../b", "a%2Fb", "会话 ü?#"]
    for id in ids:
        await holder.session("shop", id).send("Hi")
    assert {status.id async for status in holder.sessions("shop")} == set(ids)


async def test_regenerating_and_forking(session, script):
    script.add("One", "Two", "Better")
    first = await session.send("1", metadata={"user": "ann"})
    await (await session.send("2")).wait()
    again = await session.regenerate(request_id="again", model="other")
    assert ((await again.wait()).output, (await again.wait()).model) == ("Better", "other")
    assert (await session.regenerate(request_id="again")).id == again.id

    for _ in range(2):
        fork = await session.fork("acme/43", turn=first.id, metadata={"branch": 1})
    assert [each.content for each in await fork.messages()] == ["1", "One"]
    assert (await fork.status()).metadata == {"user": "ann", "branch": 1}
    assert (await (await session.fork()).messages())[-1].content == "Better"
    with pytest.raises(Conflict):
        await fork.fork(session.id)


async def test_timers_and_files(session):
    await session.put_file("notes/é ?.bin", b"\xff\x00", metadata={"user": "Zoë"})
    await session.put_file("empty", "")
    assert (await session.status()).metadata == {"user": "Zoë"}
    assert await session.file("./notes/é ?.bin") == b"\xff\x00"
    await session.delete_file("notes/é ?.bin")
    assert [(each.path, each.size) for each in await session.files()] == [("empty", 0)]

    at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=400)
    once = await session.schedule("Later", at=at, request_id="r")
    assert await session.schedule("Later", at=at, request_id="r") == once
    daily = await session.schedule("Daily", cron="0 9 * * *", timezone="Asia/Tokyo")
    assert [each.id for each in await session.timers()] == [daily, once]
    await session.cancel_timer(daily)
    assert [each.due_at for each in await session.timers()] == [at]
    with pytest.raises(InvalidInput, match="hundred years"):
        await session.schedule("Never", at=datetime.max.replace(tzinfo=UTC))
    await session.schedule("Now", delay=0)
    await anext(event async for event in session.events() if event.type == "turn.finished")


async def test_a_call_moved_to_the_background_and_cancelled(session, script):
    script.add(call("survey"), "I will let you know.")
    turn = await session.send("Count")
    started = await anext(event async for event in turn.events() if event.type == "tool.started")
    with pytest.raises(Conflict):
        await session.cancel_call(started.call_id)
    await session.move_to_background(started.call_id)
    assert (await turn.wait()).output == "I will let you know."
    assert [each.call_id for each in (await session.status()).background] == [started.call_id]
    await session.cancel_call(started.call_id)
    ended = await anext(e async for e in session.events() if e.type == "background.finished")
    assert ended.outcome == "cancelled"
