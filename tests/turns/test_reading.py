"""Reading a session through its events and messages, and deleting it."""

import asyncio
import threading
from threading import Event

import pytest

from rayagent import InvalidInput, NotFound, ToolContext, Unavailable, tool
from rayagent.testing import call, say, stall
from tests.support.waiting import until
from tests.turns.support import PICTURE


@tool(effect="read")
async def look(ctx: ToolContext) -> str:
    ctx.progress("halfway")
    return "seen"


def milestones(events):
    return [event for event in events if not event.type.endswith((".delta", ".progress"))]


def text_of(events, type="text.delta"):
    return "".join(event.text for event in events if event.type == type)


async def test_a_turn_tells_its_course_and_deltas_are_never_stored(start):
    rig = await start(say("Let me see. ", call("look"), reasoning="Hmm."), "Seen.", tools=[look])
    turn = await rig.session.send("Go.")
    live = [event async for event in turn.events()]
    assert [event.type for event in milestones(live)] == [
        *("turn.queued", "turn.started", "model.started", "model.replied"),
        *("tool.started", "tool.finished", "model.started", "model.replied", "turn.finished"),
    ]
    assert {event.turn_id for event in live} == {turn.id}
    assert text_of(live) == "Let me see. Seen."
    assert (text_of(live, "reasoning.delta"), text_of(live, "tool.progress")) == ("Hmm.", "halfway")

    await rig.restart()
    assert [(event.type, event.at) for event in await rig.events()] == [
        (event.type, event.at) for event in milestones(live)
    ]
    assert b"halfway" not in rig.stored()


async def test_every_cursor_resumes_with_no_gap_and_no_repeat(start):
    rig = await start(say("a b c ", call("look"), delay=0.002), "d e f", tools=[look])
    turn = await rig.session.send("Go.")
    live = [event async for event in turn.events()]

    async def after(event):
        return [each async for each in rig.session.events(event.cursor, follow=False)]

    for index, event in enumerate(live, 1):
        assert text_of(live[:index]) + text_of(await after(event)) == "a b c d e f"
        assert [e.type for e in milestones(await after(event))] == [
            e.type for e in milestones(live[index:])
        ]
    await rig.restart()
    for index, event in enumerate(live, 1):
        assert [e.type for e in await after(event)] == [e.type for e in milestones(live[index:])]


async def test_a_reader_who_joins_mid_reply_first_gets_the_text_so_far(start):
    hold = Event()
    rig = await start(say("one two three", hold=hold))
    turn = await rig.session.send("Go.")
    await rig.until_shown("three")
    events = turn.events()
    delta = await anext(event async for event in events if event.type == "text.delta")
    assert delta.text == "one two three"
    hold.set()
    assert [event.type async for event in events] == ["model.replied", "turn.finished"]


async def test_a_turns_events_stop_at_a_wait_and_go_on_after_it(start):
    rig = await start(call("pay"), "Paid.", tools=[tool(lambda: "ok", name="pay", approval=True)])
    turn = await rig.session.send("Go.")
    *_, required, waiting = [event async for event in turn.events()]
    assert (required.type, waiting.type) == ("input.required", "turn.waiting")
    assert [event async for event in turn.events(waiting.cursor)] == []

    await rig.session.approve(required.call_id)
    onward = [event.type async for event in turn.events(waiting.cursor)]
    assert (onward[0], onward[-1]) == ("input.received", "turn.finished")
    assert [event.type async for event in turn.events()][-1] == "turn.finished"


async def test_a_follower_can_start_before_the_session_does(start):
    rig = await start("Hello.")
    ends = (event async for event in rig.session.events() if event.type == "turn.finished")
    finished, _ = await asyncio.gather(anext(ends), rig.ask())
    assert finished.output == "Hello."


async def test_a_bad_cursor_or_turn_id_is_named(start):
    rig = await start("Hello.")
    await rig.ask()
    with pytest.raises(InvalidInput, match="no cursor"):
        await anext(rig.session.events("yesterday"))
    for id in ("nonsense", "t1-1", "t999-1"):
        with pytest.raises(NotFound):
            await rig.session.turn(id).wait()


async def test_messages_pair_calls_with_results(start):
    rig = await start(say("Looking.", call("look")), "Seen.", tools=[look])
    state = await rig.ask("Look.")
    _, asked, result, _ = messages = await rig.session.messages()
    assert await rig.history() == [
        ("user", "Look."),
        ("assistant", "Looking."),
        ("tool", "seen"),
        ("assistant", "Seen."),
    ]
    assert (result.call_id, result.tool, result.outcome) == (asked.calls[0].call_id, "look", "ok")
    assert {message.turn_id for message in messages} == {state.id}


async def test_delete_leaves_no_content_and_frees_the_id(start):
    dump = tool(lambda: "private " * 10_000, name="dump", effect="read")
    rig = await start(call("dump"), "private", stall("private"), tools=[dump])
    first = await rig.ask(["private", PICTURE], request_id="r", metadata={"who": "private"})
    running = await rig.session.send("private")
    await rig.until_requests(3)

    await rig.session.delete()
    await until(lambda: rig.requests[2].abandoned)
    assert b"private" not in rig.stored()
    assert {path.suffix for path in rig.files()} == {".json"}
    assert await rig.session.messages() == []
    assert [status async for status in rig.runtime.sessions()] == []
    for turn in (first, running):
        with pytest.raises(NotFound):
            await rig.rest(turn)

    await rig.restart()
    rig.scripted.add("Hello.")
    assert (await rig.ask("Anew.", request_id="r")).output == "Hello."
    assert rig.sent() == [("user", "Anew.")]
    assert rig.requests[-1].headers["x-session-id"] != rig.requests[0].headers["x-session-id"]


async def test_deleting_a_session_that_never_was_stores_nothing(start):
    rig = await start()
    await rig.session.delete()
    assert (rig.files(), (await rig.session.status()).created_at) == ([], None)


async def test_a_turn_that_ends_while_the_store_is_down_is_not_waited_for(start, monkeypatch):
    async def refuse(*_):
        refused.set()
        raise Unavailable("The store is down.")

    hold, refused = threading.Event(), threading.Event()
    rig = await start(say("Done.", hold=hold))
    turn = await rig.session.send("Go.")
    await rig.until_event("model.started")
    with monkeypatch.context() as outage:
        outage.setattr("rayagent.session.store_deadline._IN_SILENCE", 0.1)
        outage.setattr("rayagent.storage.folder.FolderStore.create", refuse)
        hold.set()
        await until(refused.is_set)
        assert (await turn.state()).status == "running"
    assert (await turn.wait()).output == "Done."
