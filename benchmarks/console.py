"""How long the console's views take to open on a large store, and what an idle tab costs."""

import asyncio
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from playwright.async_api import Page, async_playwright

from benchmarks import fleet
from benchmarks.scenarios import Result
from rayagent import Agent, Runtime
from rayagent.fleet.fleet import Fleet
from rayagent.serve import asgi
from rayagent.serve.local import listen
from rayagent.testing import ScriptedModel, call, http_error

SESSIONS, ROWS, SAMPLES = 20_000, 250, 4
_SLOWING_DOWN_S, _IDLE_S = 120, 90
VIEWS = {
    "sessions": ("sessions", ".sessions"),
    "failed": ("sessions?outcome=failed", ".sessions"),
    "search": ("sessions?search=s1999", ".sessions"),
    "inbox": ("inbox", ".request"),
    "overview": ("overview?range=month", ".plots"),
    "failure": ("sessions?failure=bad_key", ".sessions"),
    "batches": ("batches", ".batches"),
    "batch": ("batches/shop/eval", ".rows"),
    "samples": ("batches/shop/eval?row=7", ".samples"),
    "timeline": ("agents/shop/s6/timeline", ".spans"),
    "files": ("agents/shop/s6/files", ".changes"),
    "chat": ("agents/shop/s6/chat", ".reply"),
}


async def console() -> Result:
    """Each view is loaded as a new page, in Chromium. The idle tab is the last, a chat."""
    requests, result = Counter[str](), Result()
    with ScriptedModel(
        "Hello.", call("refund"), http_error(401), respond=lambda _: "Hi."
    ) as script:
        shop = Agent("shop", model=script.model(), tools=[fleet.refund])
        await fleet.fill(await fleet.three_journals(shop), SESSIONS)
        async with Runtime(shop, store=fleet.STORE, local=True, sweep=False) as runtime:
            await runtime._service.hosting.fleet(Fleet.rebuild, False, lambda _: None)
            rows = ({"id": str(n), "input": f"Row {n}"} for n in range(ROWS))
            batch = runtime.map(shop, rows, name="eval", samples=SAMPLES, score=lambda r: r.sample)
            async for _ in batch:
                pass
    with fleet.counting(requests):
        async with _browsing(shop) as (page, url):
            for name, (route, last_to_load) in {"first": VIEWS["sessions"], **VIEWS}.items():
                await page.goto("about:blank")
                start = time.perf_counter()
                await page.goto(f"{url}#/{route}")
                await page.wait_for_selector(last_to_load)
                result[f"{name}_ms"] = (time.perf_counter() - start) * 1000
            await asyncio.sleep(_SLOWING_DOWN_S)
            before = requests.total()
            await asyncio.sleep(_IDLE_S)
            result["idle_requests_a_minute"] = (requests.total() - before) * 60 / _IDLE_S
    return result


@asynccontextmanager
async def _browsing(shop: Agent) -> AsyncIterator[tuple[Page, str]]:
    async with (
        Runtime(shop, store=fleet.STORE, local=True, sweep=False) as runtime,
        async_playwright() as playwright,
    ):
        application = asgi(runtime, allow_unauthenticated=True)
        server = uvicorn.Server(uvicorn.Config(application, log_level="warning", lifespan="off"))
        with listen("127.0.0.1", 0) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/console"
                yield await browser.new_page(), url
            finally:
                await browser.close()
                server.should_exit = True
                await serving
