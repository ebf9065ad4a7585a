"""Debian's chromium, on the API with no Ray."""

import threading
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.serve.support import serving

CHROMIUM = Path("/usr/bin/chromium")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
async def browser():
    if not CHROMIUM.exists():
        pytest.skip(f"There is no {CHROMIUM}. Install Debian's chromium.")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=CHROMIUM)
        yield launched
        await launched.close()


@pytest.fixture
async def page(browser):
    """Fails its test if a script throws, or the page oversteps its content security policy."""
    opened, faults = await browser.new_page(), []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    opened.on("pageerror", lambda error: faults.append(error.stack))
    opened.on("console", logged)
    yield opened
    await opened.close()
    assert faults == []


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("RAYAGENT_API_KEY", raising=False)


@pytest.fixture
async def api(tmp_path):
    async with serving(tmp_path) as served:
        yield served


@pytest.fixture
def hold():
    event = threading.Event()
    yield event
    event.set()
