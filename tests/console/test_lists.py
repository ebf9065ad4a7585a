import asyncio

from playwright.async_api import expect

from rayagent.testing import call
from tests.console.support import button, last_result, link, press, visit
from tests.serve.support import SESSIONS, S, refusal


async def test_sessions_are_filtered_and_paged(api, page):
    await asyncio.gather(*(api.turn(session=f"{SESSIONS}/idle-{n:02}") for n in range(26)))
    api.script.add(call("refund", cents=1))
    await api.turn(session=f"{SESSIONS}/z%2F%23%3F%20%C3%A9")
    names = page.locator(".sessions tbody a")

    await visit(page, api, "agents/shop")
    await expect(names).to_have_count(25)
    await link(page, "Next").click()
    await expect(names).to_have_text(["idle-25", "z/#? é"])
    await link(page, "Previous").click()
    await expect(names).to_have_count(25)
    await link(page, "Running").click()
    await expect(page.get_by_text("No running sessions")).to_be_visible()
    await link(page, "Waiting").click()
    await expect(names).to_have_text(["z/#? é"])
    await names.click()
    await expect(button(page, "Approve")).to_be_visible()


async def test_the_inbox_works_from_the_keyboard(api, page):
    too_long_for_a_double = 2**53 + 1
    api.script.add(call("refund", cents=too_long_for_a_double))
    refund = await api.turn()
    await page.clock.install()
    await visit(page, api, "inbox")
    cards = page.get_by_role("article")
    await expect(cards).to_contain_text([str(too_long_for_a_double)])

    await button(page, "Skip to content").press("Enter")
    await press(page, "Tab", "Tab")
    await page.keyboard.type("Too ")
    api.script.add(call("ship"))
    await api.turn(session=f"{SESSIONS}/parcel")
    await page.clock.fast_forward("05:00")
    await expect(cards).to_have_count(2)
    await page.keyboard.type("much")
    await press(page, "Enter", "Tab")
    await expect(button(page, "Deny")).to_be_focused()
    await press(page, "Enter")

    await expect(cards).to_have_count(1)
    await expect(cards).to_be_focused()
    await api.http.get(f"{S}/turns/{refund['id']}?wait=true")
    assert "Too much" in last_result(api)
    await press(page, "Tab", "Tab", "Tab", "Enter")
    await expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    settled = (await api.history(f"{SESSIONS}/parcel"))[-1]
    assert (settled["kind"], settled["answer"], settled["by"]) == ("settlement", False, "console")


async def test_a_listing_that_fails_says_so_and_can_be_tried_again(api, page):
    await page.route("**/sessions?limit=*", lambda route: route.fulfill(status=502, body="Down"))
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
