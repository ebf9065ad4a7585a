"""Work that reaches past one turn: forks, sub-agents, scripts, background calls and timers."""

import asyncio

import pytest
from playwright.async_api import expect

from rayagent import Agent, code_tool, timer_tools, tool
from rayagent.testing import ScriptedModel, call, say
from tests.console.support import button, call_of, link, replies, send, visit
from tests.serve.support import refund, serving_agents, ship, shop


@pytest.fixture
def exported():
    return asyncio.Event()


@pytest.fixture
async def api(tmp_path, exported):
    @tool(effect="read", background_after=0.01)
    async def export() -> str:
        """Export the orders."""
        await exported.wait()
        return "12 orders"

    with ScriptedModel(respond=lambda _: "Hello there.") as script:
        clerk = Agent("clerk", model=script.model(), tools=[refund, ship])
        agent = shop(script, [clerk, export, code_tool(), *timer_tools()])
        async with serving_agents(tmp_path, script, [agent]) as served:
            yield served


async def test_an_answer_is_regenerated_and_the_session_forked(api, page):
    api.script.add(say("Looking.", call("whoami")), "First.", "Second.", "In the fork.")
    await api.turn("Who am I?")
    await visit(page, api)
    await button(page, "Regenerate").click()
    await expect(replies(page)).to_have_text(["Looking.", "Second."])
    await page.get_by_text("Earlier answer").click()
    await expect(page.get_by_text("First.")).to_be_visible()
    await expect(button(page, "Regenerate")).to_be_visible()

    await button(page, "Fork").click()
    await expect(page.get_by_text("Forked from shop / s")).to_be_visible()
    await send(page, "And now?")
    await expect(replies(page)).to_have_text(["Looking.", "Second.", "In the fork."])
    await expect(call_of(page, "whoami").locator(".pill")).to_have_text("Done")
    await link(page.get_by_role("complementary"), "shop / s").click()
    await expect(replies(page)).to_have_text(["Looking.", "Second."])


async def test_a_sub_agent_is_answered_in_its_parent(api, page):
    api.script.add(call("clerk", task="Put it right"), call("refund", cents=5), call("ship"))
    api.script.add("Perhaps shipped.", "The clerk is done.")
    await api.turn()
    await visit(page, api, "inbox")
    await expect(page.get_by_role("article")).to_contain_text(["from a sub-agent"])
    await link(page, "shop / s").click()
    await expect(button(call_of(page, "clerk"), "Approve")).to_be_visible()

    await link(page, "Open the session of clerk").click()
    await expect(page.locator(".input")).to_contain_text("Put it right")
    await expect(link(page, "parent session")).to_be_visible()
    await expect(page.get_by_label("Message")).to_have_count(0)
    await link(page, "parent session").click()
    await button(page, "Approve").click()
    await expect(replies(page)).to_have_text(["The clerk is done."])
    await expect(call_of(page, "refund").locator(".pill")).to_have_text("Approved")
    await expect(button(page, "Not applied")).to_be_visible()

    await button(page, "Not applied").click()
    await expect(page.locator(".badge")).to_have_count(0)
    await send(page, "Thanks")
    await expect(replies(page).last).to_have_text("Hello there.")
    await expect(page.locator(".turn")).to_have_count(2)
    await link(page, "Timeline").click()
    await expect(link(page.locator(".spans"), "clerk")).to_be_visible()

    await link(page.get_by_role("navigation", name="Main"), "clerk").click()
    await expect(page.get_by_text("Sub-agent of shop")).to_be_visible()
    await expect(button(page, "New session")).to_have_count(0)


async def test_scripts_background_calls_and_timers(api, page, exported):
    api.script.add(call("run_code", code="refund(7)"), call("export"))
    api.script.add(call("timer_set", message="Chase the carrier", delay=7200), "Started.")
    await api.turn()
    await visit(page, api)
    await button(page, "Approve").click()
    await expect(replies(page)).to_have_text(["Started."])
    await expect(call_of(call_of(page, "run_code"), "refund").locator(".pill")).to_have_text("Done")
    details = page.get_by_role("complementary")
    await expect(details).to_contain_text("Chase the carrier")
    await expect(details).to_contain_text("In the background")
    await expect(call_of(page, "export").locator(".pill")).to_have_text("In the background")

    api.script.add("Exported.", call("timer_set", message="Wake up", delay=0.01), "Set.", "Awake.")
    exported.set()
    await expect(replies(page).last).to_have_text("Exported.")
    await expect(call_of(page, "export").locator(".pill")).to_have_text("Done")
    await expect(details).not_to_contain_text("In the background")
    await send(page, "Remind me")
    await expect(replies(page).last).to_have_text("Awake.")
    await expect(page.locator(".input .caption")).to_contain_text(["Background call", "Timer"])
    await link(page, "Timeline").click()
    await expect(page.locator("tr[data-inner] .title")).to_have_text(["refund"])
    await expect(page.locator("tr[data-kind=background]")).to_have_count(1)
