"""What each kind of caller is offered."""

import pytest
from playwright.async_api import expect

from rayagent.serve import Grant
from rayagent.serve.access import Access
from rayagent.testing import call
from tests.console.support import button, decide, field, link, replies, send, visit
from tests.serve.support import serving


def by_grant(request, agent, session, action):
    match request.headers.get("authorization", "").removeprefix("Bearer "):
        case "staff":
            return Grant(all_tenants=True, by="olga")
        case "acme":
            return action in ("read", "send") and Grant(tenant="acme")
        case "reader":
            return action == "read" and Grant(tenant="acme")


def by_prefix(request, agent, session):
    is_own = session is None or session.startswith("acme/")
    return "authorization" in request.headers and is_own and {"tenant": "acme"}


def by_a_rule_of_its_own(request, agent, session):
    return "authorization" in request.headers and (session is None or session.endswith("@acme"))


async def sign_in(page, api, key, route="agents/shop"):
    await visit(page, api, route)
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


@pytest.mark.parametrize("hook", [by_grant, by_prefix, by_a_rule_of_its_own])
async def test_a_tenant_starts_a_session(page, tmp_path, hook):
    async with serving(tmp_path, access=Access(hook)) as api:
        await sign_in(page, api, "acme")
        await button(page, "New session").click()
        if hook is by_a_rule_of_its_own:
            await page.get_by_label("Id", exact=True).fill("one@acme")
            await page.keyboard.press("Enter")
        await send(page, "Hi")
        await expect(replies(page)).to_have_text(["Hello there."])
        await expect(link(page, "Overview")).to_have_count(0)


async def test_a_reader_is_offered_no_control_and_staff_reach_every_tenant(page, tmp_path):
    async with serving(tmp_path, access=Access(by_grant)) as api:
        api.script.add("Hello.", call("refund", cents=5))
        for _ in range(2):
            await api.turn(headers={"authorization": "Bearer acme"})
        await sign_in(page, api, "reader", "inbox")
        await expect(page.get_by_role("article")).to_contain_text("may not answer")
        await link(page, "shop / s").click()
        await expect(page.get_by_text("and not send to it")).to_be_visible()
        await expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
        await expect(field(page)).to_have_count(0)
        await link(page, "Sessions").click()
        await page.locator(".sessions").wait_for()
        await expect(button(page, "New session")).to_have_count(0)

        await button(page, "Forget key").click()
        await page.get_by_label("API key").fill("staff")
        await page.keyboard.press("Enter")
        await link(page, "Overview").click()
        await link(page.locator(".by-tenant"), "1").click()
        await link(page, "Hi").click()
        await decide(page, "Approve")
        await expect(page.locator(".answer")).to_have_text("Approved by olga")
