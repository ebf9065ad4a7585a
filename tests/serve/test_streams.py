import asyncio

from rayagent.serve import sse
from rayagent.testing import call, say
from tests.serve.support import STREAM, S, read_events, read_until, refusal, text_of
from tests.support.waiting import until


def posted(api, **headers):
    return api.http.stream("POST", f"{S}/turns", json={"input": "Hi"}, headers=STREAM | headers)


async def test_a_posted_turn_streams_until_it_ends(api):
    async with posted(api) as response:
        events = [event async for event in read_events(response)]
    assert (events[0]["type"], events[-1]["type"]) == ("turn.queued", "turn.finished")
    assert text_of(events) == events[-1]["output"] == "Hello there."


async def test_a_posted_turn_streams_until_it_waits(api):
    api.script.add(call("refund", cents=1))
    async with posted(api) as response:
        kinds = [event["type"] async for event in read_events(response)]
    assert kinds[-2:] == ["input.required", "turn.waiting"]


async def test_a_disconnect_cancels_nothing_and_the_stream_resumes(api, hold):
    words = "".join(f"w{number} " for number in range(40))
    api.script.add(say(words, delay=0.005, hold=hold))
    async with posted(api) as response:
        before = await read_until(read_events(response), "text.delta")
    hold.set()
    path, resume = response.headers["location"], {"last-event-id": before[-1]["cursor"]}
    async with api.http.stream("GET", f"{path}/events", headers=resume) as response:
        after = [event async for event in read_events(response)]
    assert text_of(before + after) == words
    assert after[-1]["status"] == "completed"


async def test_a_reader_who_leaves_is_forgotten(api):
    await api.turn()
    before = asyncio.all_tasks()
    async with api.http.stream("GET", f"{S}/events") as response:
        await read_until(read_events(response), "turn.finished")
        serving = asyncio.all_tasks() - before
    assert serving
    await until(lambda: all(task.done() for task in serving))


async def test_the_header_wins_over_the_query(api):
    await api.turn()
    events = await api.history()
    first, third = events[0]["cursor"], events[2]["cursor"]
    assert await api.history(params={"after": first}) == events[1:]
    assert (
        await api.history(params={"after": first}, headers={"last-event-id": third}) == events[3:]
    )
    assert refusal(await api.http.get(f"{S}/events?after=soon")) == (400, "invalid_input")


async def test_a_quiet_stream_has_heartbeats_and_then_follows(api, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT_SECONDS", 0.01)
    await api.turn()
    last = (await api.history())[-1]["cursor"]
    async with api.http.stream("GET", f"{S}/events", params={"after": last}) as response:
        lines = response.aiter_lines()
        assert [await anext(lines) for _ in range(6)] == [": keep-alive", ""] * 3
        await api.turn("Again")
        data = await anext(line async for line in lines if line.startswith("data"))
        assert '"input":"Again"' in data


async def test_a_response_is_bounded_and_says_where_to_resume(api, monkeypatch):
    for _ in range(3):
        await api.turn("x" * 2000)
    whole = await api.history()
    monkeypatch.setattr(sse, "MAX_STREAM_BYTES", 1000)
    pieces = [await api.history()]
    while pieces[-1][-1]["type"] == "stream.interrupted":
        last_word = pieces[-1].pop()
        assert (last_word["resume"], last_word["error"]["code"]) == (True, "stream_full")
        pieces.append(await api.history(params={"after": last_word["cursor"]}))
    assert len(pieces) > 3
    assert [event for piece in pieces for event in piece] == whole


async def test_a_stream_says_when_its_turn_is_deleted(api, hold):
    api.script.add(say("Wait", hold=hold))
    async with posted(api) as response:
        events = read_events(response)
        await read_until(events, "text.delta")
        await api.http.delete(S)
        last_word = [event async for event in events][-1]
    assert (last_word["resume"], last_word["error"]["code"]) == (False, "not_found")


async def test_shutdown_ends_streams_and_waits(api, hold):
    api.script.add(say("Wait", hold=hold))
    async with posted(api) as response:
        events = read_events(response)
        await read_until(events, "text.delta")
        watching = asyncio.create_task(api.http.get(f"{response.headers['location']}?wait=true"))
        sending = asyncio.create_task(api.http.post(f"{S}/turns?wait=true", json={"input": "2"}))
        await until(lambda: len(api.server._closing._waits) == 3)
        api.server.should_exit = True
        [last_word] = [event async for event in events]
    assert (last_word["resume"], last_word["error"]["code"]) == (True, "shutting_down")
    assert refusal(await watching) == (503, "shutting_down")
    assert (await watching).headers["retry-after"] == "1"
    assert ((await sending).status_code, (await sending).json()["status"]) == (202, "queued")
