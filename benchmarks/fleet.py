"""Measurements of many sessions and tenants. `probes.py` runs them."""

import asyncio
import itertools
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import quantiles
from subprocess import PIPE
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx
import psutil

from benchmarks.peers.common import setting
from benchmarks.peers.on_rayagent import agent, served
from benchmarks.scenarios import SETTLE_S, Result
from rayagent import Agent, Model, Quotas, Runtime, tool
from rayagent.core.commands import Address
from rayagent.core.milestones import SessionOpened
from rayagent.fleet.fleet import Fleet
from rayagent.serve import Grant, asgi
from rayagent.storage import codec
from rayagent.storage.folder import FolderStore
from rayagent.storage.layout import entry_name, session_prefix
from rayagent.testing import ScriptedModel, call, http_error

STORE = setting("STORE")
SESSIONS, TENANTS = 100_000, 250
PAGES = {
    "inbox": {"needs_input": True},
    "failures": {"outcome": "failed", "order": "recent"},
    "tenant": {"tenant": "tenant-7", "order": "recent"},
    "search": {"search": "no such title"},
}
_FLOOD, _QUIET_USERS = 300, 8
_ALONE_S, _BESIDE_S, _ONSET_S = 20, 45, 10

quotas = Quotas(concurrent_turns=20)


def authorize(request: Any, *_: object) -> Grant:
    return Grant(tenant=request.headers["tenant"])


@tool(approval=True)
def refund() -> str:
    """Give money back."""
    return "Refunded."


async def listing() -> Result:
    """Pages of 100 over HTTP, on a store that was written with no index."""
    with ScriptedModel("Hello.", call("refund"), http_error(401)) as script:
        shop = Agent("shop", model=script.model(), tools=[refund])
        await fill(await three_journals(shop), SESSIONS)
    requests, result = Counter[str](), Result()

    async def measure(name: str, work: Awaitable[object]) -> None:
        before, start = requests.total(), time.perf_counter()
        await work
        result[f"{name}_ms"] = (time.perf_counter() - start) * 1000
        result[f"{name}_requests"] = requests.total() - before

    with counting(requests):
        async with Runtime(store=STORE) as runtime:
            building = runtime._service.hosting.fleet(Fleet.rebuild, False, lambda _: None)
            await measure("build", building)
        segments = list(Path(STORE, "index", "rows").iterdir())
        result["index_mb"] = sum(each.stat().st_size for each in segments) / 1e6
        async with Runtime(shop, store=STORE, local=True, sweep=False) as runtime:
            transport = httpx.ASGITransport(asgi(runtime, allow_unauthenticated=True))
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:

                async def page(params: dict[str, Any]) -> None:
                    found = (await http.get("/v1/agents/shop/sessions", params=params)).json()
                    if len(found["sessions"]) != (0 if "search" in params else 100):
                        raise RuntimeError(f"{params} gave {len(found['sessions'])} sessions")

                await http.get("/healthz")
                await measure("cold", page(PAGES["inbox"]))
                for name, params in PAGES.items():
                    await measure(name, page(params))
                await measure("totals", runtime.totals())
    return result | await _cold_reader()


async def flood() -> Result:
    """A tenant's p99 over HTTP, alone and while another keeps 300 requests open."""
    flags = ["--authorize", f"{__name__}:authorize"]
    flags += ["--replicas", "2"] if setting("REPLICAS") else []
    flags += [] if setting("UNLIMITED") else ["--quotas", f"{__name__}:quotas"]
    async with served(*flags) as client:
        numbers = itertools.count()

        async def turn(tenant: str) -> None:
            path, body = f"s{next(numbers)}/turns?wait=true", {"input": "What is 1 + 2?"}
            request = client.post(
                path, json=body, headers={"tenant": tenant}, raise_for_status=False
            )
            async with request as response:
                await response.read()
                if response.status != 200 and tenant == "quiet":
                    raise RuntimeError(f"the quiet tenant got {response.status}")
                await asyncio.sleep(float(response.headers.get("retry-after", 0)))

        async def send_for_ever() -> None:
            while True:
                await turn("loud")

        async def loud() -> None:
            await asyncio.gather(*(send_for_ever() for _ in range(_FLOOD)))

        return await _beside(lambda: turn("quiet"), loud)


async def batch_flood() -> Result:
    """The same beside a batch of 300 rows at a time, on a model that takes 32 calls at once."""
    model = Model("mock", base_url=setting("MODEL_URL"), api_key="none", max_concurrency=32)
    shared, numbers = Agent("bench", model=model, tools=agent.tools), itertools.count()
    async with Runtime(shared, store=STORE) as runtime:

        async def turn() -> None:
            session = runtime.session(shared, f"s{next(numbers)}", tenant="quiet")
            await (await session.send("What is 1 + 2?")).wait()

        async def loud() -> None:
            rows = (f"What is 1 + {each}?" for each in itertools.count())
            async for _ in runtime.map(shared, rows, concurrency=_FLOOD):
                pass

        return await _beside(turn, loud)


async def _beside(turn: Callable[[], Awaitable[None]], loud: Callable[[], Any]) -> Result:
    """The flood arrives all at once, so the turns of its first seconds are given apart."""

    async def user(number: int, times: dict[float, float], began: float, seconds: float) -> None:
        await asyncio.sleep(number / 2)
        while (start := time.perf_counter()) < began + seconds:
            await turn()
            times[start - began] = time.perf_counter() - start

    async def turns(seconds: float) -> dict[float, float]:
        times, began = dict[float, float](), time.perf_counter()
        await asyncio.gather(*(user(each, times, began, seconds) for each in range(_QUIET_USERS)))
        return times

    def p99(times: Iterable[float]) -> float:
        return quantiles(times, n=100, method="inclusive")[98]

    await turn()
    await asyncio.sleep(SETTLE_S)
    alone = p99((await turns(_ALONE_S)).values())
    flooding = asyncio.create_task(loud())
    beside = await turns(_BESIDE_S)
    if flooding.done():
        raise RuntimeError("the flood ended early") from flooding.exception()
    flooding.cancel()
    await asyncio.wait([flooding])
    return {
        "alone_s": alone,
        "ratio": p99(beside.values()) / alone,
        "ratio_after_onset": p99(took for at, took in beside.items() if at > _ONSET_S) / alone,
    }


async def three_journals(shop: Agent) -> list[list[codec.Entry]]:
    """Of a turn that completed, one that waits for an approval, and one that failed."""
    with TemporaryDirectory() as folder:
        async with Runtime(shop, store=folder, local=True) as runtime:
            for id in "abc":
                await (await runtime.session(shop, id).send("Where is my parcel?")).wait()
        files = (sorted(Path(folder, "sessions/shop", id).rglob("*.json")) for id in "abc")
        return [
            [codec.decode_entry(file.read_bytes(), n, "") for n, file in enumerate(each, 1)]
            for each in files
        ]


async def fill(journals: list[list[codec.Entry]], sessions: int) -> None:
    """Copies of those: 1% wait and 2% have failed. Half of the sessions have no tenant."""
    for number in range(sessions):
        tenant = f"tenant-{number // 2 % TENANTS}" if number % 2 else ""
        address = Address("shop", f"s{number}", tenant)
        for position, entry in enumerate(journals[{0: 1, 2: 2, 4: 2}.get(number % 100, 0)], 1):
            records = [
                each._replace(at=each.at - number, milestone=_moved(each.milestone, address))
                for each in entry.records
            ]
            file = Path(STORE, session_prefix(address), "journal", entry_name(position))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(codec.encode_entry(replace(entry, records=records)))


def _moved(milestone: Any, address: Address) -> Any:
    if not isinstance(milestone, SessionOpened):
        return milestone
    metadata = {"user": f"u{address.session}"}
    return replace(milestone, session=address.session, tenant=address.tenant, metadata=metadata)


async def _cold_reader() -> Result:
    """In a new process, since this one has kept the memory of the build."""
    code = f"import asyncio, {__name__} as fleet; asyncio.run(fleet.print_memory())"
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=PIPE)
    memory, disk = (await child.communicate())[0].split()
    return {"memory_mb": float(memory), "temporary_file_mb": float(disk)}


async def print_memory() -> None:
    process = psutil.Process()
    async with Runtime(store=STORE) as runtime:
        before = process.memory_info().rss
        await runtime.count()
        # SQLite's temporary file is in no folder, so it is the open file that has no links.
        opened = [each.stat() for each in Path("/proc/self/fd").iterdir() if each.exists()]
        sizes = (each.st_size for each in opened if each.st_nlink == 0)
        print((process.memory_info().rss - before) / 1e6, sum(sizes) / 1e6)


def counting(requests: Counter[str]) -> ExitStack:
    def counted(verb: str) -> Any:
        method = getattr(FolderStore, verb)

        async def request(*args: Any, **options: Any) -> Any:
            requests[verb] += 1
            return await method(*args, **options)

        return request

    stack = ExitStack()
    for verb in ("get", "put", "create", "delete", "keys", "folders"):
        stack.enter_context(patch.object(FolderStore, verb, counted(verb)))
    return stack
