"""Slow links, lost connections, many tabs and a server that dies."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from rayagent.testing import ScriptedModel, call, say
from tests.console.support import CHAT, button, doomed_server, field, link, replies, send, visit
from tests.fleet.support import reads
from tests.serve.support import SESSIONS
from tests.support.waiting import free_port, until

SHOP = """
from rayagent import Agent, Model
model = Model("m", base_url={url!r})
agent = Agent("shop", model=model, tools=[Agent("clerk", model=model)])
"""


async def inputs(api):
    return [each["input"] for each in await api.history() if each["type"] == "turn.queued"]


async def test_two_messages_on_a_slow_link_stay_two(api, page):
    released = asyncio.Event()

    async def slow(route):
        await released.wait()
        await route.continue_()

    await page.route("**/turns", slow)
    await visit(page, api)
    await field(page).focus()
    await page.keyboard.type("first\nsecond\n")
    await expect(page.locator(".unsent .text")).to_have_text(["first", "second"])
    await expect(field(page)).to_have_value("")
    released.set()
    await expect(replies(page)).to_have_count(2)
    assert await inputs(api) == ["first", "second"]


async def test_a_draft_and_a_note_are_kept(api, page):
    api.script.add(call("refund", cents=5))
    await api.turn()
    await visit(page, api)
    await field(page).fill("Half a thought")
    await page.get_by_label("Note").fill("Asked the bank")
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.get_by_role("article", name="refund").get_by_label("Note")).to_have_value(
        "Asked the bank"
    )
    await page.reload()
    await link(page, "shop / s").click()
    await expect(field(page)).to_have_value("Half a thought")
    await expect(page.get_by_label("Note")).to_have_value("Asked the bank")


async def test_a_message_whose_reply_was_lost_goes_once_and_the_error_clears(api, page):
    async def lose_the_reply(route):
        await route.fetch()
        await page.context.set_offline(True)
        await route.abort()

    await visit(page, api)
    await page.route("**/turns", lose_the_reply, times=1)
    await send(page, "Once")
    await expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    await page.context.set_offline(False)
    await expect(page.locator(".input")).to_have_text(["User:Once"])
    await expect(replies(page)).to_have_text(["Hello there."])
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert await inputs(api) == ["Once"]


async def test_a_message_that_is_refused_can_be_changed(api, page):
    await visit(page, api)
    files = [{"name": "a.txt", "mimeType": "text/plain", "buffer": each} for each in (b"1", b"2")]
    await page.get_by_label("Attach files").set_input_files(files)
    await send(page, "Compare")
    await expect(page.get_by_role("alert")).to_contain_text("same name")
    await button(page, "Change it").click()
    await button(page, "Remove a.txt").first.click()
    await field(page).press("Enter")
    await expect(replies(page)).to_have_text(["Hello there."])
    assert await inputs(api) == ["Compare"]


async def test_a_message_that_was_held_back_goes_only_when_it_is_told_to(api, page):
    await page.route("**/turns", lambda route: route.fulfill(status=503))
    await visit(page, api)
    await send(page, "Refund it")
    await button(page, "Stop trying").click()
    await button(page, "Send again").wait_for()
    await page.unroute_all()
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text("reloaded before the server confirmed")
    assert api.script.requests == []
    await button(page, "Send again").click()
    await expect(replies(page)).to_have_text(["Hello there."])


async def test_a_message_is_sent_with_seven_tabs_that_each_follow_a_turn(api, page, hold):
    for number in range(7):
        api.script.add(say("Thinking", hold=hold))
        await api.http.post(f"{SESSIONS}/t{number}/turns", json={"input": "Hi"})
        tab = await page.context.new_page()
        await visit(tab, api, f"agents/shop/t{number}/chat")
        await expect(replies(tab)).to_have_text(["Thinking"])
        if number == 4:  # Its files would be slow to load beside all of the others.
            await visit(page, api)
    await send(page, "Hello")
    await expect(replies(page)).to_have_text(["Hello there."])


async def test_an_idle_tab_asks_less_and_less_and_holds_no_stream(api, page):
    await api.turn()
    await page.clock.install()
    await visit(page, api)
    await expect(replies(page)).to_have_text(["Hello there."])
    asked, answered = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("requestfinished", lambda request: answered.append(request.url))

    async def a_minute():
        before = len(asked)
        for _ in range(20):
            await page.clock.fast_forward(3000)
            await until(lambda: len(answered) >= len(asked))
        return asked[before:]

    for _ in range(3):
        await a_minute()
    with reads() as store_requests:
        last = await a_minute()
    assert 1 <= len(last) <= 4 and not [each for each in asked if "/events" in each]
    assert len(store_requests) <= 20


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
async def test_a_kill_shows_as_downtime(page, tmp_path, hold, in_a_sub_agent):
    port, first = free_port(), [call("clerk", task="Think")] * in_a_sub_agent
    with ScriptedModel(*first, say("Doomed words", hold=hold), respond=lambda _: "Anew.") as script:
        (tmp_path / "shop.py").write_text(SHOP.format(url=script.url))
        async with doomed_server(tmp_path, port) as console:
            await page.goto(f"{console}#/{CHAT}")
            await send(page, "Hi")
            await until(lambda: len(script.requests) == 1 + in_a_sub_agent)
            await expect(page.locator(".conversation")).to_contain_text(
                "clerk" if in_a_sub_agent else "Doomed words"
            )
        await expect(page.get_by_role("status").get_by_text("Reconnecting")).to_be_visible()
        async with doomed_server(tmp_path, port):
            await expect(replies(page)).to_have_text(["Anew."])
            await link(page, "Timeline").click()
            crash = page.locator("tr[data-kind=crash]")
            await expect(crash).to_contain_text(["in clerk" if in_a_sub_agent else "≤"])
            if not in_a_sub_agent:
                attempt = page.locator("tr[data-kind=model]").first
                assert await milliseconds(attempt, "≥") < await milliseconds(crash, "≤")


async def milliseconds(row, bound):
    number, unit = re.search(rf"{bound} ([\d.]+) (m?s)", await row.inner_text()).groups()
    return float(number) * (1 if unit == "ms" else 1000)
