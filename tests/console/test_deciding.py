"""A click decides only what it was aimed at, and the page tells what came of it."""

import asyncio

import pytest
from playwright.async_api import expect

from rayagent import Agent, Limits
from rayagent.testing import ScriptedModel, call, say
from tests.console.support import button, call_of, decide, link, replies, rest_on, send, visit
from tests.serve.support import SESSIONS, S, ask, serving_agents, ship
from tests.support.bank import refund
from tests.support.waiting import until


@pytest.fixture
async def api(tmp_path):
    with ScriptedModel(respond=lambda _: "Done.") as script:
        hasty = Limits(approval_timeout=4)  # Its parent must have time to hear of the question.
        clerk = Agent("clerk", model=script.model(), tools=[refund, ship], limits=hasty)
        agent = Agent("shop", model=script.model(), tools=[refund, ship, ask, clerk])
        async with serving_agents(tmp_path / "store", script, [agent]) as served:
            yield served


@pytest.fixture
def refunds(api, ledger):
    """Has a refund wait in a session for each key, and gives the address of each decision."""

    async def wait(keys):
        addresses = []
        for key in keys:
            api.script.add(call("refund", key=key))
            turn = await api.turn(session=f"{SESSIONS}/{key}", metadata=ledger.metadata)
            addresses.append(f"{SESSIONS}/{key}/calls/{turn['pending'][0]['call_id']}/decision")
        return addresses

    return wait


async def paid(api, ledger):
    """Once nothing runs."""

    async def is_quiet():
        return not (await api.http.get("/v1/sessions?status=running")).json()["sessions"]

    await until(is_quiet)
    return [each["key"] for each in ledger.lines("pay")]


def card(page, key):
    return page.get_by_role("article", name=f"refund in {key}", exact=True)


@pytest.mark.parametrize("second_click", ["at once", "once it is stored"])
async def test_a_double_click_pays_one_refund(api, page, refunds, ledger, second_click):
    await refunds("ab")
    await visit(page, api, "inbox")
    place = await rest_on(button(card(page, "a"), "Approve"))
    if second_click == "at once":
        await page.mouse.dblclick(*place, delay=60)
    else:
        await page.mouse.click(*place)
        await expect(page.locator(".badge")).to_have_text("1")
        await page.mouse.click(*place)
    await expect(card(page, "a")).to_contain_text("Approved by console")
    await expect(card(page, "b")).to_contain_text("Needs approval")
    assert await paid(api, ledger) == ["a"]


async def test_a_colleagues_answer_moves_nothing_under_the_pointer(api, page, refunds, ledger):
    first, *_ = await refunds("abc")
    await visit(page, api, "inbox")
    place = await rest_on(button(card(page, "b"), "Approve"))
    await api.http.post(first, json={"approve": False, "by": "ada", "reason": "Too much. " * 40})
    await expect(card(page, "a")).to_contain_text("Denied by ada: Too much")
    await page.mouse.click(*place)
    await expect(card(page, "b")).to_contain_text("Approved")
    assert await paid(api, ledger) == ["b"]


async def test_a_button_that_has_come_under_the_pointer_takes_no_click(api, page, refunds, ledger):
    await refunds("abc")
    await visit(page, api, "inbox")
    await decide(card(page, "a"), "Deny")
    await button(page, "Dismiss").wait_for()
    place = await rest_on(button(card(page, "b"), "Approve"))
    await button(page, "Dismiss").press("Enter")
    await expect(card(page, "a")).to_have_count(0)
    await expect(button(card(page, "b"), "Approve")).to_be_enabled()
    await page.mouse.click(*place)
    await expect(button(card(page, "c"), "Approve")).to_be_disabled()
    await decide(card(page, "b"), "Approve")
    await expect(card(page, "b")).to_contain_text("Approved")
    assert await paid(api, ledger) == ["b"]


async def test_nor_does_one_that_was_scrolled_there(api, page, refunds, ledger):
    await refunds("abcdef")
    await visit(page, api, "inbox")
    place = await rest_on(button(card(page, "a"), "Approve"))
    tops = [(await card(page, key).bounding_box())["y"] for key in "ab"]
    await page.get_by_role("main").evaluate("(main, by) => main.scrollBy(0, by)", tops[1] - tops[0])
    await page.mouse.click(*place)
    await decide(card(page, "c"), "Approve")
    await expect(card(page, "c")).to_contain_text("Approved")
    assert await paid(api, ledger) == ["c"]


async def test_a_note_is_not_dropped_silently_when_a_colleague_answers(api, page, refunds):
    [decision] = await refunds("s")
    await visit(page, api)
    await page.get_by_label("Note").fill("Fraud")
    await api.http.post(decision, json={"approve": True, "by": "ada"})
    await expect(page.locator(".outcome")).to_contain_text("by ada · What you wrote was not stored")


async def test_a_card_stays_open_if_a_fork_has_the_contrary_verdict(api, page):
    api.script.add(call("ship"))
    await api.turn()
    [effect] = (await api.http.post(f"{S}/fork", json={"id": "f"})).json()["unknown_effects"]
    settlement = f"{SESSIONS}/f/calls/{effect['call_id']}/settlement"
    await api.http.post(settlement, json={"applied": True, "by": "ada"})
    await visit(page, api, "inbox")
    await decide(page, "Not applied")
    await expect(page.get_by_role("alert")).to_contain_text("settled as applied by ada")
    await decide(page, "Applied")
    await expect(page.locator(".outcome")).to_contain_text("Applied by ada")


@pytest.mark.parametrize("verdict", ["Deny", "Approve"])
@pytest.mark.parametrize("route", ["inbox", "agents/shop/a/chat"])
async def test_whoever_comes_second_is_told_who_was_first(
    api, page, refunds, ledger, route, verdict
):
    [decision] = await refunds("a")

    async def overtaken(request):
        await api.http.post(decision, json={"approve": True, "by": "ada"})
        await request.continue_()

    await page.route("**/decision", overtaken)
    await visit(page, api, route)
    await page.get_by_label("Note").fill("Check the address")
    await decide(page, verdict)
    told = page.locator(".outcome")
    await expect(told).to_contain_text("Approved by ada")
    await expect(told).to_contain_text("was not stored: “Check the address”")
    assert await paid(api, ledger) == ["a"]

    await link(page, "Sessions").click()
    await page.locator(".sessions").wait_for()
    await page.go_back()
    await expect(told).to_contain_text("Approved by ada")
    await decide(page, "Dismiss")
    await expect(told).to_have_count(0)


@pytest.mark.parametrize("is_stored", [True, False])
async def test_an_answer_that_the_network_cut_off_is_looked_up(
    api, page, refunds, ledger, is_stored
):
    await refunds("a")

    async def cut(request):
        if is_stored:
            await request.fetch()
        await page.context.set_offline(True)
        await request.abort()

    await page.route("**/decision", cut, times=1)
    await visit(page, api, "inbox")
    await decide(page, "Approve")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await page.context.set_offline(False)
    if not is_stored:
        await expect(page.get_by_role("alert")).to_contain_text(["has not been stored"])
        assert await paid(api, ledger) == []
        await decide(page, "Approve")
    await expect(page.locator(".outcome p")).to_have_text("Approved by console")
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert await paid(api, ledger) == ["a"]


async def test_a_double_click_stops_one_turn(api, page, hold):
    api.script.add(say("First", hold=hold), say("Second", hold=hold))
    await visit(page, api)
    await send(page, "One")
    await expect(replies(page)).to_have_text(["First"])
    await send(page, "Two")
    await expect(page.locator(".turn").last).to_contain_text("Queued")
    place = await rest_on(button(page, "Stop"))
    await page.mouse.click(*place)
    await expect(replies(page)).to_have_text(["First", "Second"])
    await page.mouse.click(*place)
    await page.mouse.dblclick(*place)
    hold.set()
    await expect(button(page, "Regenerate")).to_be_visible()
    ends = [each["status"] for each in await api.history() if each["type"] == "turn.finished"]
    assert ends == ["cancelled", "completed"]


async def test_an_empty_result_cannot_be_sent(api, page):
    api.script.add(call("ask", question="Colour?"))
    await api.turn()
    await visit(page, api)
    await page.get_by_label("Result").fill(" ")
    await button(page, "Send result").press("Enter")
    await page.get_by_label("Result").fill("Blue")
    await decide(page, "Send result")
    await expect(page.get_by_role("region", name="Output of ask")).to_have_text("Blue")


async def test_an_expiry_is_no_denial_and_an_answer_shows_who_gave_it(api, page, refunds):
    [decision] = await refunds("s")
    await api.http.post(decision, json={"approve": False, "by": "ada", "reason": "expired"})
    await until(lambda: len(api.script.requests) == 2)
    api.script.add(say(call("refund", key="b"), call("ask", question="Colour?")), "Too late.")
    api.script.add(call("clerk", task="Refund"), call("refund", key="c"), "Too late.", "Over.")
    await api.turn(limits={"approval_timeout": 0.05})
    await until(lambda: len(api.script.requests) == 4)
    await api.turn()
    await visit(page, api)
    await expect(replies(page).last).to_have_text("Over.")
    states = ["Denied", "Expired", "Expired", "Done", "Expired"]
    await expect(page.locator(".call .pill")).to_have_text(states)
    await expect(page.locator(".answer").first).to_have_text("Denied by ada: expired")
    await link(page, "Timeline").click()
    waits = page.locator("tr[data-kind=wait] .pill")
    await expect(waits).to_have_text(["Expired", "Expired", "Expired", "Denied"])


async def test_an_unknown_write_has_one_card_and_is_settled_everywhere(api, page):
    api.script.add(call("clerk", task="Ship"), call("ship"))
    await api.turn()
    await api.http.post(f"{S}/fork", json={"id": "copy"})
    await visit(page, api, "inbox")
    await expect(page.get_by_role("article")).to_contain_text(["Also in shop / copy"])

    await link(page, "shop / copy").click()
    await page.get_by_label("Note").fill("It arrived")
    await decide(page, "Applied")
    await expect(page.locator(".badge")).to_have_count(0)
    await until(lambda: _has_no_unknown_effect(api, S))
    await visit(page, api)
    await link(page, "Open the session of clerk").click()
    await expect(call_of(page, "ship").locator(".pill")).to_have_text("Applied")
    await expect(call_of(page, "ship")).to_contain_text("Applied by console: It arrived")


async def _has_no_unknown_effect(api, path):
    return not (await api.http.get(path)).json()["unknown_effects"]


async def test_an_old_approval_keeps_its_age_and_place_among_123(api, page, refunds):
    await refunds(["z"])
    [asked] = [each for each in await api.history(f"{SESSIONS}/z") if "asked_at" in each]
    api.script.add(*[call("refund", key="k")] * 122)
    await asyncio.gather(*(api.turn(session=f"{SESSIONS}/s{n}") for n in range(122)))
    await api.http.post(f"{SESSIONS}/z/turns", json={"input": "Any news?"})
    await visit(page, api, "inbox")
    await expect(page.locator(".badge")).to_have_text("123")
    oldest = page.get_by_role("article").first
    await expect(oldest).to_have_attribute("aria-label", "refund in z")
    await expect(oldest.locator("time")).to_have_attribute("datetime", asked["at"])
