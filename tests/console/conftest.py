"""Debian's chromium, on the API with no Ray."""

from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.serve.conftest import api, hold, no_key
from tests.support.bank import Ledger

__all__ = ["api", "hold", "no_key"]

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
    context, faults = await browser.new_context(), []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    context.on("weberror", lambda fault: faults.append(fault.error.stack))
    context.on("console", logged)
    yield await context.new_page()
    await context.close()
    assert faults == []


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)
