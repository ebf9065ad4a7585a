"""Remakes the console's pictures in docs/. Given a folder, saves every view there instead, in every
look.

    python scripts/console_screenshot.py [FOLDER]

The model is scripted, and so is the clock of the day's earlier sessions. The rest is real: the
server runs this file's agents, and the crash in the timeline is that server being killed. It
needs Playwright and /usr/bin/chromium, and Debian's fonts-inter for the same type.
"""

import asyncio
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
from playwright.sync_api import Browser, Page, ViewportSize, expect, sync_playwright

from rayagent import Agent, Model, OutcomeUnknown, Prices, Quotas, Runtime, tool
from rayagent.session.dependencies import Dependencies
from rayagent.testing import ScriptedModel, Usage, call, http_error, say, server_tool_timeout

DOCS = Path(__file__).parent.parent / "docs/images"
PICTURES = {"timeline": "console.png", "overview": "console-overview.png"}
MODEL_URL = "SCREENSHOT_MODEL_URL"
KEY = "screenshot"
WIDE: ViewportSize = {"width": 1280, "height": 792}
NARROW: ViewportSize = {"width": 390, "height": 780}
VIEWS = {
    "chat": ("agents/support/order-1042/chat", ".ask"),
    "timeline": ("agents/support/order-1042/timeline", ".spans"),
    "details": ("agents/support/order-1042/details", ".details"),
    "failed": ("agents/support/order-1019/chat", ".problem"),
    "new": ("agents/support/order-1100/chat", ".blank"),
    "files": ("agents/support/order-1042/files", ".entries"),
    "sessions": ("sessions", ".sessions"),
    "no-sessions": ("sessions?search=nothing", ".blank"),
    "overview": ("overview", ".plots"),
    "batches": ("batches", ".batches"),
    "batch": ("batches/research/sums", ".rows"),
    "samples": ("batches/research/sums?row=3", ".samples"),
    "inbox": ("inbox", ".request"),
}


@tool(effect="read")
def order(order_id: int) -> dict[str, object]:
    """Look an order up."""
    time.sleep(0.2)
    return {"id": order_id, "item": "Teapot", "status": "delivered", "paid_cents": 4200}


@tool(effect="read")
def track_parcel(order_id: int) -> str:
    """Ask the carrier where a parcel is."""
    time.sleep(0.5)
    return "Delivered on Tuesday at 14:10. The driver noted a dented box."


@tool(approval=True)
def refund(order_id: int, cents: int, reason: str) -> str:
    """Refund part of an order."""
    return "Refunded."


@tool
def book_pickup(order_id: int, day: str) -> str:
    """Have the carrier collect a return."""
    raise OutcomeUnknown("The carrier closed the connection before it answered.")


PRICES = Prices(input=3, output=15)
model = Model("scripted", base_url=os.environ.get(MODEL_URL, "http://127.0.0.1/v1"), prices=PRICES)
quotas = Quotas(concurrent_turns=20, cost_per_day=2)
support = Agent("support", model=model, tools=[order, track_parcel, refund, book_pickup])
research = Agent("research", model=model)


class Server:
    def __init__(self, store: str, model_url: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._command = [sys.executable, "-m", "rayagent.cli", "serve", __file__, "--local"]
        self._command += ["--store", store, "--port", str(port), "--quotas", f"{__file__}:quotas"]
        self._environment = os.environ | {MODEL_URL: model_url, "RAYAGENT_API_KEY": KEY}
        headers = {"authorization": f"Bearer {KEY}"}
        self._http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, env=self._environment)
        until(lambda: self._http.get("/healthz").is_success)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def send(self, session: str, text: str, wait: bool = True) -> str:
        path = f"/v1/agents/support/sessions/{session}/turns"
        sent = self._http.post(path, params={"wait": wait}, json={"input": text})
        return sent.raise_for_status().headers["location"]

    def upload(self, session: str, path: str, text: str) -> None:
        address = f"/v1/agents/support/sessions/{session}/files/{path}"
        self._http.put(address, content=text).raise_for_status()

    def wait_for(self, turn: str) -> None:
        self._http.get(turn, params={"wait": True}).raise_for_status()


def until(condition: Callable[[], bool]) -> None:
    for _ in range(1200):
        with suppress(httpx.TransportError):
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError("The server did not get there in a minute.")


async def earlier_today(store: str) -> None:
    """Sessions of three tenants in each of the last 23 hours, and a batch."""
    chance, now = random.Random(1), time.time

    def respond(request: Any) -> Any:
        if "plus" in (asked := request.messages[-1]["content"]):
            return f"I make it **{2 * int(asked.split()[2]) + (chance.random() < 0.3)}**."
        if chance.random() < 0.06:
            return http_error(chance.choice([401, 401, 402, 404]))
        usage = Usage(chance.randint(900, 9000), chance.randint(50, 900))
        return say("It is on its way.", usage=usage, delay=chance.uniform(0.02, 0.08))

    with ScriptedModel(respond=respond) as script:
        agents = [
            Agent(each, model=script.model(prices=PRICES)) for each in ("support", "research")
        ]
        for hours in range(23, 0, -1):
            clock = partial(Dependencies, now=lambda hours=hours: now() - 3600 * hours)
            with patch("rayagent.session.in_process.Dependencies", clock):
                async with Runtime(*agents, store=store, local=True) as runtime:
                    turns = []
                    for number in range(chance.randint(3, 6) + 12 - abs(hours - 8) // 2):
                        [agent] = chance.choices(agents, [4, 1])
                        [tenant] = chance.choices(["acme", "globex", "initech"], [5, 3, 1])
                        session = runtime.session(agent, f"c{hours}-{number}", tenant=tenant)
                        turns.append(await session.send("Has my order shipped?"))
                    await asyncio.gather(*(each.wait() for each in turns))

        def grade(result: Any) -> bool:
            return f"*{2 * int(result.id)}*" in result.output

        async with Runtime(*agents, store=store, local=True) as runtime:
            rows = [{"id": str(each), "input": f"What is {each} plus {each}?"} for each in range(8)]
            async for _ in runtime.map("research", rows, name="sums", samples=3, score=grade):
                pass


def stage(server: Server, script: ScriptedModel) -> None:
    never = threading.Event()
    script.add(
        http_error(429, "Rate limit reached.", retry_after=0.4),
        say(
            call("order", order_id=1042),
            call("track_parcel", order_id=1042),
            usage=Usage(812, 46),
            delay=0.05,
        ),
        say("It was delivered", hold=never),
        say(
            "Your teapot was **delivered on Tuesday** at 14:10.\n\n| Item | Paid |\n|---|--:|\n"
            "| Teapot | $42.00 |\n\nThe driver noted a dented box, so please check it.",
            usage=Usage(968, 31),
            delay=0.04,
        ),
    )
    server.upload("order-1042", "receipts/1042.txt", "Teapot, 42.00\n")
    server.upload("order-1042", "notes.md", "Prefers e-mail.\n")
    turn = server.send("order-1042", "Where is order 1042?", wait=False)
    until(lambda: len(script.requests) == 3)
    server.kill()
    server.start()
    server.wait_for(turn)

    script.add(
        server_tool_timeout("Let me search our"),
        say(
            "I'm sorry about that. I can refund the full price once it has been approved.",
            call("refund", order_id=1042, cents=4200, reason="Lid cracked in transit"),
            usage=Usage(1034, 58),
            delay=0.04,
        ),
    )
    server.send("order-1042", "The lid is cracked. Can I get my money back?")
    script.add(call("book_pickup", order_id=1037, day="Friday"), "I could not confirm the pickup.")
    server.send("order-1037", "Please collect my return on Friday.")
    script.add(http_error(401, "Incorrect API key provided."))
    server.send("order-1019", "Has my order shipped?")
    for number in (1008, 1026, 1051):
        script.add(call("order", order_id=number), "It has been delivered.")
        server.send(f"order-{number}", f"Where is order {number}?")
    script.add(say("Let me check", hold=never))
    server.send("order-1055", "Can I change my address?", wait=False)


def sign_in(page: Page) -> None:
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.wait_for_selector(".badge")


def save(page: Page, view: str, path: Path) -> None:
    route, last_to_load = VIEWS[view]
    page.evaluate("route => { location.hash = `/${route}` }", route)
    page.reload()
    page.wait_for_selector(last_to_load)
    page.wait_for_selector(".badge")
    page.mouse.move(0, 0)
    expect(page.locator("[data-decides][aria-disabled]:not([data-busy])")).to_have_count(0)
    page.screenshot(path=path, animations="disabled")


def save_all(browser: Browser, url: str, folder: Path) -> None:
    for size, viewport in {"wide": WIDE, "narrow": NARROW}.items():
        for theme in ("light", "dark"):
            page = browser.new_page(viewport=viewport, color_scheme=theme)
            page.goto(url)
            page.wait_for_selector(".sign-in")
            page.screenshot(path=folder / f"sign-in-{size}-{theme}.png")
            sign_in(page)
            for view in VIEWS:
                save(page, view, folder / f"{view}-{size}-{theme}.png")
            page.close()


def main(store: str) -> None:
    asyncio.run(earlier_today(store))
    with ScriptedModel() as script, sync_playwright() as playwright:
        server = Server(store, script.url)
        try:
            server.start()
            stage(server, script)
            browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
            if len(sys.argv) > 1:
                save_all(browser, f"{server.url}/console", Path(sys.argv[1]))
            else:
                page = browser.new_page(viewport=WIDE, device_scale_factor=2)
                page.goto(f"{server.url}/console")
                sign_in(page)
                for view, name in PICTURES.items():
                    save(page, view, DOCS / name)
        finally:
            server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
