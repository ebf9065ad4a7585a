import asyncio
import re

from playwright.async_api import expect

from rayagent import Agent, Runtime
from rayagent.testing import call, http_error
from tests.console.support import button, last_result, link, press, replies, visit
from tests.serve.support import SESSIONS, S, refusal


async def test_failures_are_found_among_sessions_with_the_newest_first(api, page):
    await asyncio.gather(*(api.turn(session=f"{SESSIONS}/idle-{n:02}") for n in range(24)))
    api.script.add(http_error(401), call("refund", cents=1))
    await api.turn("Why?", session="/v1/agents/back%20office/sessions/broken")
    await api.turn(session=f"{SESSIONS}/z%2F%23%3F%20%C3%A9")
    names = page.locator(".sessions .id")

    await visit(page, api, "")
    await expect(names).to_contain_text(["z/#? é", "broken", "idle"])
    await link(page, "Next").click()
    await expect(names).to_have_count(1)
    await link(page, "Previous").click()
    await expect(names).to_have_count(25)
    await link(page, "Running").click()
    await expect(page.get_by_text("No session matches")).to_be_visible()
    await link(page, "Failed").click()
    await page.reload()
    row = page.locator(".sessions tbody tr")
    await expect(row).to_contain_text([re.compile("Why.*back office.*Failed.*bad_key")])
    await link(page, "Waiting").click()
    await expect(names).to_have_text(["z/#? é"])
    await row.click()
    await expect(button(page, "Approve")).to_be_visible()


async def test_a_pasted_id_finds_its_session_or_nothing(api, page):
    for id in ("order-1", "order-12"):
        await api.turn(session=f"{SESSIONS}/{id}")
    await visit(page, api, "agents/shop")
    search, names = page.get_by_label("Search"), page.locator(".sessions .id")
    for text, found in {
        "der-12": ["order-12"],
        "order-3": [],
        "ORDER": ["order-12", "order-1"],
    }.items():
        await search.fill(text)
        await search.press("Enter")
        await expect(page.locator(".sessions, .blank")).to_be_visible()
        await expect(names).to_have_text(found)
    await page.reload()
    await expect(search).to_have_value("ORDER")
    await search.fill("order-1 ")
    await search.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("order-1")
    await expect(replies(page)).to_have_count(1)


async def test_the_overview_leads_to_the_sessions_behind_a_bar(api, page):
    api.script.add(http_error(401))
    for id in ("broken", "broken", "fine"):
        await api.turn(session=f"{SESSIONS}/{id}")
    await visit(page, api, "overview")
    await expect(page.get_by_role("figure", name="Turns").locator(".total")).to_have_text("3")
    await expect(page.get_by_role("region", name="Capacity")).to_contain_text("Sessions awake2")
    await page.get_by_role("figure", name="Failures").get_by_label("1 bad_key").click()
    await expect(page.locator(".sessions .id")).to_have_text(["broken"])
    await page.get_by_label("Remove the filter failure").click()
    await expect(page.locator(".sessions .id")).to_contain_text(["broken"])


async def test_a_batch_shows_its_scores_and_a_rows_samples(api, page, tmp_path):
    agent = Agent("shop", model=api.script.model())
    async with Runtime(agent, store=tmp_path, local=True, sweep=False) as runtime:
        rows = [{"id": "q/1", "input": "Greet me"}]
        batch = runtime.map(agent, rows, name="run-1", samples=3, score=lambda r: r.sample % 2)
        assert len([each async for each in batch]) == 3
    await visit(page, api, "batches")
    await expect(page.locator(".batches")).to_contain_text("3 of 3 ended")
    await link(page, "run-1").click()
    await expect(page.get_by_label("0 to 0.1: 2 samples")).to_be_visible()
    await link(page, "Greet me").click()
    await expect(page.get_by_title("Score")).to_have_text(["0", "1", "0"])
    await expect(replies(page)).to_have_text(["Hello there."] * 3)


async def test_the_inbox_works_from_the_keyboard(api, page):
    too_long_for_a_double = 2**53 + 1
    api.script.add(call("refund", cents=too_long_for_a_double))
    refund = await api.turn()
    await page.clock.install()
    await visit(page, api, "inbox")
    cards = page.get_by_role("article")
    await expect(cards).to_contain_text([str(too_long_for_a_double)])

    await button(page, "Skip to content").press("Enter")
    await press(page, "Tab", "Tab", "Tab")
    await page.keyboard.type("Too ")
    api.script.add(call("ship"))
    await api.turn(session=f"{SESSIONS}/parcel")
    await page.clock.fast_forward("05:00")
    await expect(cards).to_have_count(2)
    await page.keyboard.type("much")
    await press(page, "Enter", "Tab")
    await expect(button(page, "Deny")).to_be_focused()
    await press(page, "Enter")

    await expect(cards.first).to_contain_text("Denied by console: Too much")
    await api.http.get(f"{S}/turns/{refund['id']}?wait=true")
    assert "Too much" in last_result(api)
    await press(page, "Enter", "Tab", "Tab")
    await expect(button(page, "Dismiss")).to_be_focused()
    await press(page, "Enter")
    await expect(cards).to_have_count(1)
    await expect(cards).to_be_focused()
    await press(page, "Tab", "Tab", "Tab", "Enter")
    await expect(cards).to_contain_text(["Not applied by console"])
    settled = (await api.history(f"{SESSIONS}/parcel"))[-1]
    assert (settled["kind"], settled["answer"], settled["by"]) == ("settlement", False, "console")


async def test_a_listing_that_fails_says_so_and_can_be_tried_again(api, page):
    await page.route("**/sessions?*", lambda route: route.fulfill(status=502, body="Down"))
    await visit(page, api, "agents/shop")
    await expect(page.get_by_role("alert")).to_contain_text("status 502")
    await button(page, "Try again").focus()
    await page.unroute_all()
    await press(page, "Enter")
    await expect(page.get_by_text("No sessions yet")).to_be_visible()


async def test_the_filters_of_the_listing(api):
    api.script.add("Hello.", call("refund", cents=1), call("ship"), "Perhaps.")
    for name in ("a-done", "b-held", "c-unsure"):
        await api.turn(session=f"{SESSIONS}/{name}")

    async def listed(**params):
        page = (await api.http.get(SESSIONS, params=params)).json()
        return [session["id"] for session in page["sessions"]], page["next"]

    assert await listed(status="waiting") == (["b-held"], None)
    assert await listed(status="idle", limit=1) == (["a-done"], "a-done")
    assert await listed(status="idle", after="a-done") == (["c-unsure"], None)
    assert await listed(needs_input=True) == (["b-held", "c-unsure"], None)
    assert refusal(await api.http.get(f"{SESSIONS}?status=busy")) == (400, "invalid_input")
