"""The console as a team has it: on Ray Serve with two replicas, and MinIO."""

import asyncio
import os
import sys

import pytest
from playwright.async_api import expect

from rayagent.testing import ScriptedModel, call, say
from tests.console.support import button, link, replies, rest_on, send
from tests.support.waiting import free_port

pytestmark = pytest.mark.own_ray

SHOP = """
import os, pathlib
from rayagent import Agent, Model, tool
from rayagent.serve import Grant

FOLDER = pathlib.Path(__file__).parent

@tool(approval=True)
def refund() -> str:
    "Give money back."
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write("paid\\n")
    return "Refunded."

def authorize(request, agent, session, action):
    (FOLDER / f"replica-{{os.getpid()}}").touch()
    return Grant(all_tenants=True, by="olga")

agent = Agent("shop", model=Model("m", base_url={url!r}), tools=[refund])
"""


async def test_a_refund_is_streamed_approved_once_and_counted(page, tmp_path, s3, hold):
    with ScriptedModel(say("One moment.", call("refund"), hold=hold), "Refunded.") as script:
        (tmp_path / "shop.py").write_text(SHOP.format(url=script.url))
        port = free_port()
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "rayagent.cli", "serve", "shop.py", "--port", str(port)),
            *("--store", s3.new_url(), "--replicas", "2", "--authorize", "shop.py:authorize"),
            cwd=tmp_path,
            env={name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"},
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            while b"Serving shop" not in (line := await server.stderr.readline()):
                assert line
            await page.goto(f"http://127.0.0.1:{port}/console#/agents/shop/s/chat?tenant=acme")
            await send(page, "Refund me")
            await expect(replies(page)).to_have_text(["One moment."])
            hold.set()
            await page.get_by_role("link", name="Inbox").click()
            await page.locator(".request").wait_for()
            await page.mouse.dblclick(*await rest_on(button(page, "Approve")))
            await expect(page.locator(".outcome")).to_contain_text("Approved by olga")
            await link(page, "shop / s").click()
            await expect(replies(page)).to_have_text(["One moment.", "Refunded."])

            await link(page, "Overview").click()
            await expect(page.get_by_role("region", name="Capacity")).to_contain_text("of 64")
            await link(page.locator(".by-tenant"), "1").click()
            await expect(link(page, "Refund me")).to_be_visible()
        finally:
            server.terminate()
            await server.communicate()
    assert (tmp_path / "ledger").read_text() == "paid\n"
    assert len(list(tmp_path.glob("replica-*"))) == 2
