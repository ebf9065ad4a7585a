"""The agents and sessions that a caller may see."""

import asyncio
import re
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request

from rayagent.core.api.schemas import SessionStatus
from rayagent.errors import InvalidInput
from rayagent.execution.registry import AgentRegistry
from rayagent.serve.bodies import AgentInfo, AgentPage, SessionPage
from rayagent.serve.context import (
    AppStateDep,
    Name,
    Route,
)
from rayagent.serve.routes.parameters import After, Limit
from rayagent.storage.layout import agent_prefix, folder_name

router = APIRouter(prefix="/v1/agents", tags=["listings"], route_class=Route)

_BATCH = 32

Status = Annotated[
    Literal["idle", "running", "waiting"] | None, Query(description="Only those with this status.")
]
NeedsInput = Annotated[
    bool, Query(description="Only those with a pending call or an unknown effect.")
]
IncludeSubAgents = Annotated[
    bool, Query(description="Also those that are served only as another's sub-agent.")
]


@router.get("")
async def list_agents(
    request: Request,
    app_state: AppStateDep,
    after: After = None,
    limit: Limit = 100,
    include_sub_agents: IncludeSubAgents = False,
) -> AgentPage:
    """The agents that take input."""
    registry = app_state.service.registry
    names = await app_state.visible(
        request, registry.agents if include_sub_agents else registry.public
    )
    rest = [name for name in names if name > (after or "")]
    return AgentPage(
        agents=[_describe(registry, name) for name in rest[:limit]],
        next=rest[limit - 1] if len(rest) > limit else None,
    )


@router.get("/{agent}/sessions")
async def list_sessions(
    request: Request,
    app_state: AppStateDep,
    agent: Name,
    after: After = None,
    limit: Limit = 100,
    status: Status = None,
    needs_input: NeedsInput = False,
) -> SessionPage:
    """From the store alone, so no session is woken. A filter reads on until its page is full."""
    caller, tenant = app_state.caller(request), (await app_state.permit(request, agent)).tenant
    if after and not re.fullmatch(r"[a-z0-9_=-]{1,64}", after):
        raise InvalidInput(f"{after[:80]!r} is no cursor. Pass the `next` of a page as it is.")
    # A page is filled however many hidden sessions that takes. A cursor that stopped among them
    # would name one, and one that counted them could be used to search for their names.
    shown: list[SessionStatus] = []
    onward: str | None = after or ""
    while onward is not None and len(shown) <= limit:
        batch, onward = await caller.sessions(agent_prefix(agent, tenant or ""), onward, _BATCH)
        batch = [each for each in batch if _matches(each, status, needs_input)]
        verdicts = await asyncio.gather(
            *(caller.may_list(agent, each.id, tenant) for each in batch)
        )
        shown += [each for each, allowed in zip(batch, verdicts, strict=True) if allowed]
    last = folder_name(shown[limit - 1].id) if len(shown) > limit else None
    return SessionPage(sessions=shown[:limit], next=last)


def _matches(session: SessionStatus, status: str | None, needs_input: bool) -> bool:
    if needs_input and not (session.pending or session.unknown_effects):
        return False
    return status in (None, session.status)


def _describe(registry: AgentRegistry, name: str) -> AgentInfo:
    agent = registry.agents[name]
    return AgentInfo(
        name=name,
        model=agent.model.name,
        version=agent.version,
        tools=[tool.name for tool in agent.tools],
        takes_input=name in registry.public,
    )
