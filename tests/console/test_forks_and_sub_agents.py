"""Work that reaches past one turn: forks, sub-agents, scripts, background calls and timers."""

import asyncio

import pytest
from playwright.async_api import expect

from rayagent import Agent, code_tool, timer_tools, tool
from rayagent.testing import ScriptedModel, Usage, call, http_error, say
from tests.console.support import button, call_of, decide, field, link, replies, send, visit
from tests.serve.support import S, refund, serving_agents, ship, shop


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
    await decide(page, "Regenerate")
    await expect(replies(page)).to_have_text(["Looking.", "Second."])
    await page.get_by_text("Earlier answer").click()
    await expect(page.get_by_text("First.")).to_be_visible()
    await expect(button(page, "Regenerate")).to_be_visible()

    await button(page, "Fork").click()
    await expect(page.get_by_text("Forked from shop / s")).to_be_visible()
    await send(page, "And now?")
    await expect(replies(page)).to_have_text(["Looking.", "Second.", "In the fork."])
    await expect(call_of(page, "whoami").locator(".pill").first).to_have_text("Done")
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
    await expect(field(page)).to_have_count(0)
    await link(page, "parent session").click()
    await decide(page, "Approve")
    await expect(replies(page)).to_have_text(["The clerk is done."])
    await expect(call_of(page, "refund").locator(".pill").first).to_have_text("Done")
    await expect(button(page, "Not applied")).to_be_visible()

    await decide(page, "Not applied")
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
    await decide(page, "Approve")
    await expect(replies(page)).to_have_text(["Started."])
    await expect(call_of(call_of(page, "run_code"), "refund").locator(".pill").first).to_have_text(
        "Done"
    )
    details = page.get_by_role("complementary")
    await expect(details).to_contain_text("Chase the carrier")
    await expect(details).to_contain_text("In the background")
    await expect(call_of(page, "export").locator(".pill").first).to_have_text("In the background")

    api.script.add("Exported.", call("timer_set", message="Wake up", delay=0.01), "Set.", "Awake.")
    exported.set()
    await expect(replies(page).last).to_have_text("Exported.")
    await expect(call_of(page, "export").locator(".pill").first).to_have_text("Done")
    await expect(call_of(page, "export")).to_contain_text("is still running, in the background")
    await expect(details).not_to_contain_text("In the background")
    await send(page, "Remind me")
    await expect(replies(page).last).to_have_text("Awake.")
    await expect(page.locator(".input .caption")).to_contain_text(["Background call", "Timer"])
    await link(page, "Timeline").click()
    await expect(page.locator("tr[data-inner] .title")).to_have_text(["refund"])
    await expect(page.locator("tr[data-kind=background]")).to_have_count(1)


async def test_a_fork_shows_how_its_inherited_turns_ended(api, page, hold):
    api.script.add(http_error(401), say("Half", hold=hold))
    await api.turn()
    await visit(page, api)
    await send(page, "Again")
    await expect(replies(page)).to_have_text(["Half"])
    await decide(page, "Stop")
    await expect(page.locator(".turn").last).to_contain_text("Cancelled")
    await button(page, "Fork").click()
    await expect(page.get_by_text("Forked from shop / s")).to_be_visible()
    await expect(page.locator(".turn")).to_contain_text(["Failed", "Cancelled"])


async def test_a_turns_rows_add_up_to_its_tokens(api, page):
    api.script.add(say("Half", call("whoami"), finish="length", usage=Usage(2000, 100)))
    api.script.add(say(call("clerk", task="Count"), usage=Usage(1000, 10)))
    api.script.add(say("Seven.", usage=Usage(5000, 500)), say("Seven.", usage=Usage(1000, 90)))
    assert (await api.turn())["usage"]["input_tokens"] == 9000
    await visit(page, api, "agents/shop/s/timeline")
    await expect(page.locator(".timeline header")).to_contain_text("9,000 in · 700 out")
    tokens = ["2,000 in · 100 out", "1,000 in · 10 out", "5,000 in · 500 out", "1,000 in · 90 out"]
    counted = page.locator(".spans td.tokens:not(:empty)")
    await expect(counted).to_have_text(tokens)

    [child] = (await api.http.get("/v1/agents/clerk/sessions")).json()["sessions"]
    await api.http.delete(f"/v1/agents/clerk/sessions/{child['id']}")
    await page.reload()
    await expect(counted).to_have_text([*tokens[:2], tokens[3], tokens[2]])


async def test_a_timer_and_a_background_call_are_cancelled(api, page):
    api.script.add(call("export"))
    await api.turn()
    timer = {"input": "Any orders?", "cron": "0 9 * * *", "timezone": "Europe/Paris"}
    await api.http.post(f"{S}/timers", json=timer)
    await visit(page, api, "agents/shop/s/details")
    shown = {"Timer": "0 9 * * * in Europe/Paris", "Background call of export": "Started just now"}
    for name, text in shown.items():
        item = page.get_by_role("listitem", name=name)
        await expect(item).to_contain_text(text)
        await decide(item, "Cancel")
        await expect(item).to_have_count(0)
    status = (await api.http.get(S)).json()
    assert (status["timers"], status["background"]) == ([], [])
