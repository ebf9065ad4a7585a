import pytest
from playwright.async_api import expect

from rayagent import Agent, Model, ToolContext, tool
from rayagent.serve import sse
from rayagent.testing import ScriptedModel, Usage, call, cut, http_error, say, server_tool_timeout
from tests.console.support import (
    button,
    call_of,
    decide,
    field,
    last_result,
    link,
    press,
    replies,
    send,
    visit,
)
from tests.serve.support import S, serving, serving_agents

MARKUP = "<script>window.ran = true</script><img src=x onerror='window.ran = true'>"


async def test_a_whole_conversation(api, page, hold):
    await visit(page, api, "")
    await link(page, "shop").click()
    await button(page, "New session").click()
    await expect(field(page)).to_be_focused()

    api.script.add(say("One moment, please.", call("refund", cents=500), hold=hold), "Refunded.")
    await send(page, "Refund me")
    await expect(replies(page)).to_have_text(["One moment, please."])
    await page.reload()
    await expect(replies(page)).to_have_text(["One moment, please."])
    hold.set()

    await decide(call_of(page, "refund"), "Approve")
    await expect(replies(page)).to_have_text(["One moment, please.", "Refunded."])
    assert last_result(api) == "refunded 500"

    api.script.add(call("ship"), "It may have gone.")
    await send(page, "Ship it")
    await decide(call_of(page, "ship"), "Applied")
    await expect(call_of(page, "ship").locator(".pill").first).to_have_text("Applied")

    api.script.add(call("ask", question=MARKUP), MARKUP)
    await send(page, MARKUP)
    await page.get_by_label("Result").fill(MARKUP)
    await decide(page, "Send result")
    await expect(replies(page).last).to_have_text(MARKUP)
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
    await decide(page, "Stop")
    await expect(page.locator(".turn").first).to_contain_text("Cancelled")
    await expect(replies(page)).to_have_text(["Looking.", "Half of an", "Next."])


async def test_a_deleted_session_empties(api, page):
    await api.turn()
    await visit(page, api)
    await expect(replies(page)).to_have_text(["Hello there."])
    await api.http.delete(S)
    await expect(page.get_by_text("The first message creates this session.")).to_be_visible()


async def test_markdown_is_rendered_and_can_neither_run_nor_fetch(api, page):
    elsewhere = f"{api.url}/leak"
    text = f"""# Totals
| Item | Cents |
|---|--:|
| **Teapot** | 4200 |

```python
if a < b: print("<b>")
```
![chart]({elsewhere}?secret) [site](https://example.com/)
[run](javascript:window.ran=1) [here](/v1/agents)
<img src="{elsewhere}"><style>@import "{elsewhere}";</style><a href="#" onclick="window.ran=1">x</a>

[1]: https://example.com/source
"""
    api.script.add(text, "> " * 10_000 + "deep")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    await api.turn()
    await api.turn()
    await visit(page, api)
    reply = replies(page).first
    await expect(reply.get_by_role("cell")).to_contain_text(["Teapot", "4200"])
    await expect(reply.locator("pre code")).to_have_text('if a < b: print("<b>")')
    await expect(reply).to_contain_text(f'<img src="{elsewhere}">')
    await expect(reply).to_contain_text("[1]: https://example.com/source")
    await expect(reply.get_by_role("link").first).to_have_text("Image: chart")
    targets = await reply.locator("a[href]").evaluate_all("all => all.map((a) => a.href)")
    assert all(each.startswith((elsewhere, "https://example.com/")) for each in targets)
    await reply.get_by_text("run", exact=True).click()
    await expect(replies(page).last).to_contain_text("deep")
    assert await page.locator("main img, main style").count() == 0
    assert await page.evaluate("window.ran") is None
    assert not [each for each in addresses if "leak" in each]


async def test_files_are_attached_and_go_along_when_the_message_is_edited(api, page):
    await visit(page, api)
    picture = {"name": "dot.png", "mimeType": "image/png", "buffer": await page.screenshot()}
    table = {"name": "orders.csv", "mimeType": "text/csv", "buffer": b"id,cents\n7,4200\n"}
    await page.get_by_label("Attach files").set_input_files([picture, table])
    await send(page, "Sum thsi up")
    await expect(replies(page)).to_have_text(["Hello there."])
    await expect(page.locator(".input img")).to_have_js_property("naturalWidth", 1280)
    await expect(page.locator(".turn footer time")).to_have_count(2)

    api.script.add("It is 4200.")
    await button(page, "Edit").click()
    await page.get_by_label("Edited text").fill("Sum this up")
    await decide(page, "Send in a fork")
    await expect(replies(page)).to_have_text(["It is 4200."])
    await expect(page.locator(".input")).to_contain_text("orders.csv")
    asked = api.script.requests[-1].body
    assert (b"Sum this up" in asked, b"thsi" in asked) == (True, False)
    assert b"7,4200" in asked and b"image/png" in asked


async def test_a_failed_turn_is_tried_again(api, page):
    api.script.add(http_error(401), "It works now.")
    await api.turn()
    await visit(page, api)
    await decide(page, "Try again")
    await expect(replies(page)).to_have_text(["It works now."])
    assert [each["role"] for each in api.script.requests[-1].messages] == ["user"]


async def test_regenerate_is_only_under_the_answer_that_it_replaces(api, page, hold):
    api.script.add(say("First.", hold=hold))
    await visit(page, api)
    await send(page, "One")
    await expect(replies(page)).to_have_text(["First."])
    await send(page, "Two")
    await decide(page, "Cancel")
    await expect(page.locator(".turn").last).to_contain_text("Cancelled")
    hold.set()
    await expect(page.locator(".turn").first).to_contain_text("tokens")
    await expect(button(page, "Regenerate")).to_have_count(0)

    # This page has not heard of the turn that somebody else sends.
    await send(page, "Three")
    await button(page, "Regenerate").wait_for()
    await page.reload()
    await button(page, "Regenerate").wait_for()
    await page.route("**/events?*", lambda route: route.fulfill(body=""))
    await api.turn("Four")
    await decide(page, "Regenerate")
    await expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    assert len(api.script.requests) == 3


async def test_handoffs_fallbacks_and_blocked_turns_show(page, tmp_path):
    with ScriptedModel(call("transfer_to_billing"), http_error(402), "Billed.") as script:
        spare = Model("spare", base_url=script.url)
        billing = Agent("billing", model=script.model(), fallback_models=[spare])
        guard = {"before_turn": lambda _, text: "No swearing." if "darn" in text else None}
        agent = Agent("shop", model=script.model(), handoffs=[billing], **guard)
        async with serving_agents(tmp_path, script, [agent]) as api:
            await api.turn("darn")
            await api.turn("My bill?")
            await visit(page, api)
            await expect(page.locator(".blocked")).to_contain_text("No swearing.")
            await expect(page.locator(".note")).to_contain_text(["to billing", "back to spare"])
            await expect(replies(page)).to_have_text(["Billed."])


async def test_the_reading_position_stays(api, page):
    for number in range(35):
        await api.turn(f"Message {number}")
    await visit(page, api)
    oldest = page.get_by_text("Message 5", exact=True)
    await button(page, "Show earlier turns").scroll_into_view_if_needed()
    before = (await oldest.bounding_box())["y"]
    await button(page, "Show earlier turns").click()
    await expect(page.locator(".turn")).to_have_count(35)
    await api.turn("One more")
    await expect(page.locator(".turn")).to_have_count(36)
    await link(page, "Timeline").click()
    await page.locator(".spans").first.wait_for()
    await link(page, "Chat").click()
    assert (await oldest.bounding_box())["y"] == pytest.approx(before, abs=2)


async def test_files_are_browsed_and_downloaded_and_a_session_is_deleted(page, tmp_path):
    @tool(effect="idempotent")
    def report(ctx: ToolContext) -> str:
        ctx.files.write("out/a b#.txt", "new\n")
        return "Written."

    async with serving(tmp_path, more_tools=[report]) as api:
        await api.http.put(f"{S}/files/out/a%20b%23.txt", content=b"old\n")
        api.script.add(call("report"))
        await api.turn("Write it")
        await visit(page, api, "agents/shop/s/files")
        await page.get_by_text("Write it").click()
        await expect(page.locator("[data-line]")).to_contain_text(["-old", "+new"])
        await button(page, "out").click()
        for name, content in {"a b#.txt": b"new\n", "Download all": b"a b#.txt"}.items():
            async with page.expect_download() as download:
                await button(page, name).click()
            assert content in (await (await download.value).path()).read_bytes()

        await button(page, "Delete").click()
        await decide(page, "Delete for good")
        await expect(page.get_by_text("No sessions yet")).to_be_visible()
        assert (await api.http.get(S)).status_code == 404
