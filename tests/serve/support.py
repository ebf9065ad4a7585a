"""The API on uvicorn with no Ray, an agent to talk to, and a reader of event streams."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from rayagent import Agent, OutcomeUnknown, Scaling, ToolContext, tool
from rayagent.execution.registry import AgentRegistry
from rayagent.serve.access import Access
from rayagent.serve.local import LocalServer, listen
from rayagent.session.in_process import Local
from rayagent.session.service.commands import Service
from rayagent.storage.opening import open_store
from rayagent.telemetry.observer import Telemetry
from rayagent.testing import ScriptedModel
from tests.support.waiting import until

SESSIONS = "/v1/agents/shop/sessions"
S = f"{SESSIONS}/s"
STREAM = {"accept": "text/event-stream"}


@tool(effect="read")
def whoami(ctx: ToolContext) -> dict:
    """Give the turn's metadata."""
    return dict(ctx.metadata)


@tool(effect="read")
def catalogue() -> str:
    """List everything."""
    return "<script>" + "item " * 20_000


@tool(approval=True)
def refund(cents: int) -> str:
    """Give money back."""
    return f"refunded {cents}"


@tool(client=True)
def ask(question: str) -> str:
    """Ask the customer."""


@tool
def ship() -> str:
    """Send the parcel."""
    raise OutcomeUnknown("The carrier hung up.")


def held_tool(hold: threading.Event, **options):
    @tool(effect="read", **options)
    async def survey() -> str:
        """Take a long look."""
        await until(hold.is_set)
        return "42 parcels"

    return survey


@dataclass
class Served:
    http: httpx.AsyncClient
    script: ScriptedModel
    service: Service
    server: LocalServer

    @property
    def url(self):
        return str(self.http.base_url)

    async def turn(self, text="Hi", session=S, headers=None, **body):
        response = await self.http.post(
            f"{session}/turns?wait=true", json={"input": text, **body}, headers=headers
        )
        assert response.status_code == 200, response.text
        return response.json()

    async def history(self, path=S, **options):
        params = {"follow": "false", **options.pop("params", {})}
        async with self.http.stream("GET", f"{path}/events", params=params, **options) as response:
            return [event async for event in read_events(response)]


def shop(script, more_tools=(), **options):
    tools = [whoami, catalogue, refund, ask, ship, *more_tools]
    return Agent("shop", model=script.model(), tools=tools, **options)


@asynccontextmanager
async def serving(store, *, access=None, environ=None, respond=None, **agent_options):
    with ScriptedModel(respond=respond or (lambda _: "Hello there.")) as script:
        agents = [shop(script, **agent_options), Agent("back office", model=script.model())]
        async with serving_agents(store, script, agents, access=access, environ=environ) as served:
            yield served


@asynccontextmanager
async def serving_with_a_clerk(store, **options):
    """The shop has a sub-agent that can refund. They take turns at one script."""
    with ScriptedModel(respond=lambda _: "Hello there.") as script:
        clerk = Agent("clerk", model=script.model(), tools=[refund])
        async with serving_agents(store, script, [shop(script, [clerk])], **options) as served:
            yield served


@asynccontextmanager
async def serving_agents(
    store, script, agents, *, access=None, environ=None, port=0, sweep=False, quotas=None
):
    registry, opened = AgentRegistry(agents, environ or {}), open_store(store)
    hosting = Local(opened, registry, Scaling(drain_timeout=1), Telemetry(), sweep=sweep)
    service = Service(opened, hosting, registry, max_wait=1, quotas=quotas)
    server = LocalServer(service, access or Access())
    with listen("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(
                base_url=url, timeout=60, trust_env=False, verify=False
            ) as http:
                await http.get("/healthz")
                yield Served(http, script, service, server)
        finally:
            server.should_exit = True
            await running


async def read_events(response):
    assert response.status_code == 200, await response.aread()
    assert response.headers["content-type"].startswith("text/event-stream")
    last_id = None
    async for line in response.aiter_lines():
        if line.startswith("id: "):
            last_id = line.removeprefix("id: ")
        elif line.startswith("data: "):
            event = json.loads(line.removeprefix("data: "))
            assert last_id in (event["cursor"], None)
            yield event


async def read_until(events, kind):
    seen = []
    async for event in events:
        seen.append(event)
        if event["type"] == kind:
            return seen
    raise AssertionError(f"The stream ended with no {kind}: {seen}")


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text.delta")


def refusal(response):
    """The status and code of a response, which must have the one shape of errors."""
    body = response.json()
    assert list(body) == ["error"] and list(body["error"]) == ["code", "message"], body
    return response.status_code, body["error"]["code"]
