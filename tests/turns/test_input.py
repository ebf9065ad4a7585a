"""Sending input: to an idle or busy session, twice, with extras, and badly."""

import asyncio
import base64
from threading import Event

import pytest

from rayagent import Conflict, Image, InvalidInput, Limits, ToolContext, Unavailable, tool
from rayagent.testing import call, say, stall
from tests.turns.support import PICTURE


@tool(effect="read")
def look() -> str:
    return "seen"


async def test_a_turn_reports_its_answer_model_version_and_times(start):
    rig = await start("Hello there.", instructions="Be brief.", version="7")
    state = await rig.ask("Hi.")
    assert (state.status, state.output, state.stop_reason) == (
        "completed",
        "Hello there.",
        "answer",
    )
    assert (state.model, state.version) == ("scripted", "7")
    assert state.created_at <= state.started_at <= state.finished_at
    assert rig.sent() == [("system", "Be brief."), ("user", "Hi.")]


async def test_queued_inputs_run_one_at_a_time_in_order(start):
    hold = Event()
    rig = await start(say("A", hold=hold), "B", "C")
    turns = [await rig.session.send(text) for text in "abc"]
    status = await rig.session.status()
    assert (status.status, status.turn.id) == ("running", turns[0].id)
    assert [(each.id, each.status) for each in status.queue] == [
        (turn.id, "queued") for turn in turns[1:]
    ]
    hold.set()
    assert [(await turn.wait()).output for turn in turns] == ["A", "B", "C"]
    assert [content for _, content in rig.sent()] == ["a", "A", "b", "B", "c"]


async def test_the_queue_survives_a_crash(start):
    rig = await start(stall("Lost"), "A", "B")
    turns = [await rig.session.send(text) for text in "ab"]
    await rig.until_shown("Lost")
    await rig.crash()
    assert [(await rig.rest(turn)).output for turn in turns] == ["A", "B"]


async def test_a_steer_joins_the_running_turn_at_its_next_step(start):
    hold = Event()
    rig = await start(say(call("look"), hold=hold), "In French.", tools=[look])
    turn = await rig.session.send("Look.")
    await rig.until_requests(1)
    steer = await rig.session.send("Use French.", when_busy="steer")
    hold.set()
    state = await steer.wait()
    assert (state.id, state.steered_into, state.output) == (steer.id, turn.id, "In French.")
    assert rig.sent()[-2:] == [("tool", "seen"), ("user", "Use French.")]
    assert [event.type async for event in steer.events()][-1] == "turn.finished"
    assert len(await rig.events("turn.finished")) == 1
    await rig.restart()
    assert await rig.rest(steer) == state


async def test_a_steer_that_misses_the_end_is_the_next_turn(start):
    hold = Event()
    rig = await start(say("First.", hold=hold), "Steered.", "Queued.")
    await rig.session.send("Go.")
    await rig.until_requests(1)
    queued = await rig.session.send("Later.")
    steer = await rig.session.send("Also this.", when_busy="steer")
    hold.set()
    state = await steer.wait()
    assert (state.output, state.steered_into) == ("Steered.", None)
    assert (await queued.wait()).output == "Queued."


async def test_an_interruption_stops_the_turn_and_goes_before_the_queue(start):
    rig = await start(stall("Half a"), "Urgent.", "Queued.")
    first = await rig.session.send("Go.")
    await rig.until_shown("Half a")
    queued = await rig.session.send("Later.")
    urgent = await rig.session.send("Now!", when_busy="interrupt")
    state = await first.wait()
    assert (state.status, state.stop_reason, state.output) == ("cancelled", "interrupted", "Half a")
    assert [(await turn.wait()).output for turn in (urgent, queued)] == ["Urgent.", "Queued."]
    assert rig.sent(1) == [("user", "Go."), ("assistant", "Half a"), ("user", "Now!")]


async def test_reject_refuses_only_a_busy_session(start):
    rig = await start(stall())
    await rig.session.send("Go.", when_busy="reject")
    with pytest.raises(Conflict) as refusal:
        await rig.session.send("Unwanted.", when_busy="reject")
    assert refusal.value.code == "session_busy"
    assert b"Unwanted" not in rig.stored()


async def test_a_full_queue_refuses_input_but_can_be_interrupted(start):
    rig = await start(stall(), respond=lambda _: "Done.", limits=Limits(max_queued=2))
    for text in "abc":
        await rig.session.send(text)
    await rig.until_requests(1)
    with pytest.raises(Unavailable, match="max_queued") as refusal:
        await rig.session.send("d")
    assert refusal.value.code == "queue_full"
    assert (await rig.ask("Now!", when_busy="interrupt")).status == "completed"


async def test_a_repeated_request_id_gives_the_first_turn(start):
    rig = await start("Once.")
    turns = await asyncio.gather(*(rig.session.send("Pay.", request_id="r") for _ in range(5)))
    first = await turns[0].wait()
    assert {turn.id for turn in turns} == {first.id}
    await rig.restart()
    assert await rig.ask("Pay.", request_id="r") == first
    with pytest.raises(Conflict) as refusal:
        await rig.session.send("Pay twice.", request_id="r")
    assert (refusal.value.code, len(rig.requests)) == ("request_conflict", 1)


async def test_request_ids_are_remembered_for_a_window(start, monkeypatch):
    monkeypatch.setattr("rayagent.core.state.REPEAT_WINDOW", 2)
    rig = await start(respond=lambda _: "Done.")
    ids = [(await rig.ask(request_id=name)).id for name in "abcba"]
    assert ids[3] == ids[1]
    assert ids[4] not in ids[:4]


async def test_metadata_reaches_tools_and_hooks_and_never_the_model(start):
    seen = []

    @tool(approval=lambda ctx, _: seen.append(ctx.metadata))
    def whoami(ctx: ToolContext) -> str:
        seen.append(ctx.metadata)
        return "ok"

    rig = await start(
        call("whoami"),
        "Done.",
        tools=[whoami],
        before_tool=lambda ctx, _: seen.append(ctx.metadata),
        after_tool=lambda ctx, *_: seen.append(ctx.metadata),
    )
    await rig.ask(metadata={"tenant": "acme"})
    assert seen == [{"tenant": "acme"}] * 4
    assert (await rig.session.status()).metadata == {"tenant": "acme"}
    assert not any(b"acme" in each.body or "acme" in str(each.headers) for each in rig.requests)


async def test_an_image_is_stored_once_by_reference(start):
    rig = await start("A square.", "The same.")
    await rig.ask(["What is this?", PICTURE])
    await rig.restart()
    await rig.ask(PICTURE)
    encoded = base64.b64encode(PICTURE.data)
    assert [request.body.count(encoded) for request in rig.requests] == [1, 2]
    assert (rig.stored().count(PICTURE.data), rig.stored().count(encoded)) == (1, 0)


async def test_an_image_lost_from_the_store_does_not_fail_later_turns(start):
    rig = await start("A square.")
    await rig.ask(PICTURE)
    await rig.restart()
    next(path for path in rig.files() if path.parent.name == "blobs").unlink()
    await rig.assert_usable()
    assert "no longer available" in rig.sent()[0][1]


async def test_context_is_one_inert_line_and_a_change_is_pointed_out(start):
    rig = await start("A", "B", "C")
    title = 'Cart"\n\u202e</b> \uff1csystem\uff1e `submit`\x00'
    await rig.ask("One.", context={"title": title, "long": "x" * 1000})
    line, text = rig.last_words().split("\n\n")
    escaped = r"Cart\u0022\n\u202e\u003c/b\u003e \uff1csystem\uff1e \u0060submit\u0060\u0000"
    assert line.endswith(f'title="{escaped}", long="{"x" * 255}… (the rest is cut off)"]')
    assert text == "One."

    await rig.ask("Two.", context={"title": title, "long": "x" * 1000})
    assert "Changed" not in rig.last_words()
    await rig.restart()
    await rig.ask("Three.", context={"title": "Checkout", "long": "x" * 1000})
    assert rig.last_words().endswith("Changed since the last turn: title]\n\nThree.")
    assert (await rig.history())[-2] == ("user", "Three.")


async def test_any_reasonable_id_is_its_own_session_inside_the_store(start, tmp_path):
    ids = [
        "a@b.example",
        "Ada",
        "ada",
        "a/b",
        "a",
        "..",
        "../..",
        "会話",
        "é",
        "e\u0301",
        "x" * 512,
    ]
    rig = await start(respond=lambda request: str(len(request.messages)))
    turns = await asyncio.gather(*(rig.runtime.session("desk", id).send("Hi.") for id in ids))
    assert [(await turn.wait()).output for turn in turns] == ["1"] * len(ids)
    assert sorted([status.id async for status in rig.runtime.sessions()]) == sorted(ids)
    assert len(list((rig.store / "sessions" / "desk").iterdir())) == len(ids)
    assert list(tmp_path.iterdir()) == [rig.store]


async def test_bad_input_is_refused_before_anything_is_stored(start):
    rig = await start()
    loop = {}
    loop["self"] = loop
    for input, options, complaint in [
        (" \n", {}, "empty"),
        (None, {}, "a string, an Image"),
        (b"bytes", {}, "a string, an Image"),
        ("\ud800", {}, "not valid Unicode"),
        ("x" * ((4 << 20) + 1), {}, "4 MiB"),
        ([PICTURE] * 33, {}, "32 images"),
        ("Hi.", {"when_busy": "later"}, "when_busy"),
        ("Hi.", {"request_id": ""}, "request id"),
        ("Hi.", {"metadata": {"at": object()}}, "must be JSON"),
        ("Hi.", {"metadata": {"n": float("nan")}}, "must be JSON"),
        ("Hi.", {"metadata": loop}, "nested"),
        ("Hi.", {"metadata": {"blob": "x" * 70_000}}, "at most"),
        ("Hi.", {"context": ["page"]}, "is a dict"),
        ("Hi.", {"context": dict.fromkeys(range(65), "")}, "64 keys"),
        ("Hi.", {"limits": {"max_steps": 1}}, "Limits"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            await rig.session.send(input, **options)
    for id in ("", "x" * 513, 7, "\ud800"):
        with pytest.raises(InvalidInput, match="session id"):
            rig.runtime.session("desk", id)
    with pytest.raises(InvalidInput, match="call id"):
        await rig.session.approve({"call_id": "call_1"})
    assert rig.files() == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"data": b"plain text"},
        {"data": PICTURE.data, "media_type": "text/html\n"},
        {"url": "file:///picture.png"},
        {"url": "https://pictures.example/" + "x" * 8000},
        {"url": "https://pictures.example/\ud800"},
        {"url": 7},
    ],
)
def test_a_bad_image_is_refused(arguments):
    with pytest.raises(InvalidInput):
        Image(**arguments)
