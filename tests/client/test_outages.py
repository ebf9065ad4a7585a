"""Restarts, lost answers and broken streams. The caller sees none of them."""

import asyncio
import itertools

import httpx
import pytest

from rayagent import Client, NotFound, Unavailable
from rayagent.serve import sse
from rayagent.testing import ScriptedModel, call, say
from tests.client.relay import on_the_wire, relaying
from tests.serve.support import serving_agents, shop
from tests.support.waiting import free_port, until


async def stored(events):
    """Without deltas, which only those get who were there, or cursors, which name a stay."""
    return [(each.type, each.at) async for each in events if each.type != "text.delta"]


async def test_a_restart_in_the_middle_of_a_stream(tmp_path, hold):
    port, seen, followed = free_port(), [], []

    async def read(events, into):
        async for event in events:
            into.append(event)

    def server():
        return serving_agents(tmp_path, script, [shop(script)], port=port, sweep=True)

    with ScriptedModel(call("whoami"), say("Half an", hold=hold), "An answer.", "More.") as script:
        async with Client(f"http://127.0.0.1:{port}") as client:
            session = client.session("shop", "s")
            async with server():
                turn = await session.send("Hi")
                reading = asyncio.create_task(read(turn.events(), seen))
                following = asyncio.create_task(read(session.events(), followed))
                waiting = asyncio.create_task(turn.wait())
                await until(lambda: any(each.type == "text.delta" for each in seen))
            sending = asyncio.create_task(session.send("And?"))
            async with server():
                await reading
                assert (await waiting).output == seen[-1].output == "An answer."
                assert (await (await sending).wait()).output == "More."
                await until(lambda: [each.type for each in followed].count("turn.finished") == 2)
                following.cancel()
                for heard, whole in [
                    (seen, turn.events()),
                    (followed, session.events(follow=False)),
                ]:
                    milestones = [(e.type, e.at) for e in heard if e.type != "text.delta"]
                    assert milestones == await stored(whole)
    assert "model.retrying" in [each.type for each in seen]


async def test_a_send_whose_answer_is_lost_is_one_turn(api):
    troubles = [b"", on_the_wire(httpx.Response(500, text="The replica died."))]

    def spoil(line, answer):
        return troubles.pop() if troubles else on_the_wire(answer)

    async with relaying(api, spoil) as relay, Client(relay.url) as client:
        turn = await client.session("shop", "s").send("Hi")
        keys = [request.headers["idempotency-key"] for request in relay.requests]
        assert len(keys) == 3 and len(set(keys)) == 1
        await turn.wait()
    assert [each["type"] for each in await api.history()].count("turn.queued") == 1


@pytest.mark.parametrize("broken", [True, False], ids=["lost", "ended neatly"])
async def test_a_stream_that_is_cut_anywhere(api, client, broken):
    lengths = itertools.cycle([1000, 333, 30, 450] if broken else [1000, 333, 450])

    def spoil(line, answer):
        if "/events" not in line:
            return on_the_wire(answer)
        body = answer.content[: next(lengths)]
        if not broken and body.count(b"\n\n") < 2:
            body = answer.content
        return on_the_wire(answer, body, broken=broken and body != answer.content)

    api.script.add(say("Let me look.", call("whoami")), "Done.")
    direct = await client.session("shop", "s").send("Hi")
    await direct.wait()
    whole = [event async for event in direct.events()]
    async with relaying(api, spoil) as relay, Client(relay.url) as cut_off:
        session = cut_off.session("shop", "s")
        assert [event async for event in session.turn(direct.id).events()] == whole
        assert [event async for event in session.events(follow=False)] == whole
    assert len(relay.requests) > 6


async def test_text_goes_on_across_full_responses(api, client, monkeypatch):
    monkeypatch.setattr(sse, "MAX_STREAM_BYTES", 1)
    text = " ".join(map(str, range(20)))
    api.script.add(say(text, delay=0.005))
    turn = await client.session("shop", "s").send("Count")
    assert "".join([e.text async for e in turn.events() if e.type == "text.delta"]) == text


async def test_a_deletion_ends_a_turns_stream(api, client, hold):
    api.script.add(say("Working", hold=hold))
    session = client.session("shop", "s")
    with pytest.raises(NotFound):
        async for event in (await session.send("Hi")).events():
            if event.type == "text.delta":
                await session.delete()


async def test_a_server_that_stays_away():
    async with Client(f"http://127.0.0.1:{free_port()}", max_wait=0.1) as client:
        session = client.session("shop", "s")
        for attempt in (session.send("Hi"), session.turn("t1-1").wait(), anext(session.events())):
            with pytest.raises(Unavailable, match="does not answer") as refusal:
                await attempt
            assert refusal.value.code == "unreachable"
