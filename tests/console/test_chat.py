import asyncio
import sys
from contextlib import asynccontextmanager

from playwright.async_api import expect

from rayagent.serve import sse
from rayagent.testing import ScriptedModel, Usage, call, cut, http_error, say, server_tool_timeout
from tests.console.support import (
    CHAT,
    button,
    call_of,
    last_result,
    link,
    press,
    replies,
    send,
    visit,
)
from tests.serve.support import S
from tests.support.waiting import free_port

MARKUP = "<script>window.ran = true</script><img src=x onerror='window.ran = true'>"


async def test_a_whole_conversation(api, page, hold):
    await visit(page, api, "")
    await link(page, "shop").click()
    await button(page, "New session").click()
    await expect(page.get_by_label("Message")).to_be_focused()

    api.script.add(say("One moment, please.", call("refund", cents=500), hold=hold), "Refunded.")
    await send(page, "Refund me")
    await expect(replies(page)).to_have_text(["One moment, please."])
    await page.reload()
    await expect(replies(page)).to_have_text(["One moment, please."])
    hold.set()

    await button(call_of(page, "refund"), "Approve").click()
    await expect(replies(page)).to_have_text(["One moment, please.", "Refunded."])
    assert last_result(api) == "refunded 500"

    api.script.add(call("ship"), "It may have gone.")
    await send(page, "Ship it")
    await button(call_of(page, "ship"), "Applied").click()
    await expect(call_of(page, "ship").locator(".pill")).to_have_text("Applied")

    api.script.add(call("ask", question=MARKUP), MARKUP)
    await send(page, MARKUP)
    await page.get_by_label("Result").fill(MARKUP)
    await button(page, "Send result").click()
    await expect(replies(page).last).to_have_text(MARKUP)
    await call_of(page, "ask").locator("summary").click()
    await expect(page.get_by_role("region", name="Output of ask")).to_have_text(MARKUP)
    assert await page.locator("main script, main img").count() == 0
    assert await page.evaluate("window.ran") is None


async def test_a_long_chat_opens_at_its_end_and_works_from_the_keyboard(api, page):
    api.script.add(say("Line\n" * 40, call("refund", cents=5)), "Refunded.")
    await api.turn()
    await page.set_viewport_size({"width": 390, "height": 700})
    await visit(page, api)
    await expect(button(page, "Approve")).to_be_in_viewport(ratio=1)

    await press(page, "/", "Shift+Tab")
    await expect(button(page, "Approve")).to_be_focused()
    await press(page, "Enter")
    await expect(replies(page).last).to_have_text("Refunded.")
    await expect(call_of(page, "refund")).to_be_focused()
    await press(page, "/", "a", "/", "Shift+Enter", "b", "Enter")
    await expect(replies(page).last).to_have_text("Hello there.")
    assert api.script.requests[-1].messages[-1]["content"] == "a/\nb"


async def test_retries_keep_or_discard_text_and_show_in_the_timeline(api, page, hold, monkeypatch):
    # Every response ends after one event, so each is read by the cursor of the one before.
    monkeypatch.setattr(sse, "MAX_STREAM_BYTES", 1)
    api.script.add(
        cut("It is "),
        server_tool_timeout("void"),
        say("yours.", call("whoami"), usage=Usage(1200, 34), hold=hold),
        http_error(401, "Bad key."),
    )
    await visit(page, api)
    await send(page, "Whose is it?")
    await expect(replies(page)).to_have_text(["It is yours."])
    hold.set()
    await expect(page.locator(".turn .problem")).to_contain_text("Bad key.")
    await expect(replies(page)).to_have_text(["It is yours."])

    await link(page, "Timeline").click()
    rows = page.locator(".spans tbody tr:not([data-kind=pause])")
    names = ["Model", "Retry", "Model", "Session reset", "Model", "whoami", "Model"]
    await expect(rows.locator(".title")).to_have_text(names)
    await expect(rows.nth(4)).to_contain_text("attempt 3")
    await expect(rows.nth(4)).to_contain_text("1,200 in · 34 out")
    await expect(rows.last).to_contain_text("Failed")


async def test_stopping_keeps_the_text_and_lets_the_queue_go_on(api, page, hold):
    api.script.add(say("Looking.", call("whoami")), say("Half of an", hold=hold), "Next.")
    await visit(page, api)
    await send(page, "First")
    await expect(replies(page)).to_have_text(["Looking.", "Half of an"])
    await send(page, "Second")
    await expect(page.locator(".turn").last).to_contain_text("Queued")
    await button(page, "Stop").click()
    await expect(page.locator(".turn").first).to_contain_text("Cancelled")
    await expect(replies(page)).to_have_text(["Looking.", "Half of an", "Next."])


async def test_a_message_whose_answer_was_lost_is_not_sent_twice(api, page):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await visit(page, api)
    await page.route("**/turns", lose_the_answer, times=1)
    await send(page, "Once")
    await expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Message")).to_have_value("")
    await expect(replies(page)).to_have_text(["Hello there."])
    assert [event["type"] for event in await api.history()].count("turn.queued") == 1


async def test_a_deleted_session_empties(api, page):
    await api.turn()
    await visit(page, api)
    await expect(replies(page)).to_have_text(["Hello there."])
    await api.http.delete(S)
    await expect(page.get_by_text("The first message creates this session.")).to_be_visible()


async def test_it_follows_a_turn_through_the_death_of_its_server(page, tmp_path, hold):
    port = free_port()
    with ScriptedModel(say("Doomed words", hold=hold), "A fresh start.") as script:
        (tmp_path / "shop.py").write_text(
            "from rayagent import Agent, Model\n"
            f"agent = Agent('shop', model=Model('m', base_url={script.url!r}))\n"
        )
        async with doomed_server(tmp_path, port) as console:
            await page.goto(f"{console}#/{CHAT}")
            await send(page, "Hi")
            await expect(replies(page)).to_have_text(["Doomed words"])
        await expect(page.get_by_text("Reconnecting")).to_be_visible()
        async with doomed_server(tmp_path, port):
            await expect(replies(page)).to_have_text(["A fresh start."])
            await link(page, "Timeline").click()
            await expect(page.locator("tr[data-kind=crash]")).to_have_count(1)


@asynccontextmanager
async def doomed_server(folder, port):
    """Gives the address that `rayagent serve` prints for its console, and then kills it."""
    command = ["-m", "rayagent.cli", "serve", "shop.py", "--local", "--port", str(port)]
    server = await asyncio.create_subprocess_exec(
        sys.executable, *command, cwd=folder, stderr=asyncio.subprocess.PIPE
    )
    try:
        yield (await server.stderr.readline()).decode().split()[-1]
    finally:
        server.kill()
        await server.wait()
