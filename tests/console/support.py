"""Moving about the console as a person would."""

import asyncio
import sys
from contextlib import asynccontextmanager

from playwright.async_api import expect

CHAT = "agents/shop/s/chat"


async def visit(page, api, route=CHAT):
    await page.goto(f"{api.http.base_url}/console#/{route}")


async def send(page, text):
    await field(page).fill(text)
    await page.keyboard.press("Enter")


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)


async def decide(scope, name):
    """Move to the button and click. One that has come under a resting pointer takes no click."""
    target = button(scope, name)
    await target.page.mouse.move(0, 0)
    await target.page.mouse.click(*await rest_on(target))


async def rest_on(target):
    """Gives where the pointer then is."""
    await target.scroll_into_view_if_needed()
    await target.evaluate("() => new Promise(requestAnimationFrame)")  # The page hears of a scroll.
    await expect(target).to_be_enabled()
    box = await target.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    await target.page.mouse.move(*place)
    return place


def field(page):
    return page.get_by_label("Message", exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def replies(page):
    return page.locator(".reply > .text")


def call_of(page, tool):
    return page.get_by_role("group", name=f"Call of {tool}")


def last_result(api):
    """What the model was last told by a tool."""
    messages = api.script.requests[-1].messages
    return [each["content"] for each in messages if each["role"] == "tool"][-1]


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
