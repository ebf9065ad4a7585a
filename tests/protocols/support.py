"""The clients, and a few things that every protocol's tests do."""

import asyncio
import json
from dataclasses import dataclass

from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from rayagent.handles import Session

PNG = "iVBORw0KGgo="


@dataclass
class Clients:
    """`clients.mjs` or `clients.py`, running."""

    process: asyncio.subprocess.Process

    async def __call__(self, command, **given):
        self.process.stdin.write(json.dumps({"command": command, **given}).encode() + b"\n")
        answer = json.loads(await self.process.stdout.readline())
        warnings = answer.pop("warnings")
        assert not warnings, "\n".join(warnings)
        return answer


def openai_client(api, key="none", **options):
    """It checks every body and event against its own types, and repeats no request."""
    return AsyncOpenAI(
        base_url=str(api.http.base_url.join("/v1")),
        api_key=key,
        http_client=DefaultAsyncHttpxClient(trust_env=False, verify=False),
        _strict_response_validation=True,
        **{"max_retries": 0} | options,
    )


def session_of(api, id="s"):
    return Session(api.service, "shop", id)


def told(api):
    """The role and content of each message in the model's latest request."""
    return [(each["role"], each.get("content")) for each in api.script.requests[-1].messages]


async def until_text(session):
    """The first piece of text that the session streams."""
    return await anext(event async for event in session.events() if event.type == "text.delta")


async def chunks_of(response):
    assert response.status_code == 200, await response.aread()
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            data = line.removeprefix("data: ")
            yield data if data == "[DONE]" else json.loads(data)


def by_tenant(request, agent, session):
    """An authorize hook. The bearer token is the tenant, who owns the sessions under its name."""
    tenant = request.headers["authorization"].removeprefix("Bearer ")
    if agent == "shop" and (session is None or session.startswith(f"{tenant}/")):
        return {"tenant": tenant, "by": f"someone at {tenant}"}
    return False
