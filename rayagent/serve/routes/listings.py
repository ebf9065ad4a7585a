"""The agents and sessions that a caller may see."""

import re
import time
from dataclasses import replace
from typing import Annotated

import orjson
from fastapi import APIRouter, Depends, Query, Request
from pydantic import AwareDatetime

from rayagent.core.api import filters
from rayagent.core.api.filters import Conditions, Filter, Order
from rayagent.core.api.schemas import FinalStatus, Status
from rayagent.errors import InvalidInput
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.fleet import Fleet
from rayagent.index.database import SortKey
from rayagent.serve.bodies import AgentInfo, AgentPage, SessionCount, SessionPage, TotalsList
from rayagent.serve.context import AppState, AppStateDep, Name, Route
from rayagent.serve.routes.many_sessions import page_for, unless_left, within_reach
from rayagent.serve.routes.parameters import After, Limit, OneAgent, Tenant
from rayagent.storage.layout import agent_prefix

router = APIRouter(prefix="/v1", tags=["listings"], route_class=Route)

_ACTIVE = "It worked in one of the hours between these, or had that `failure` then."
_TIMES = {"id": "()", "recent": r"([0-9]{1,12}\.[0-9]{1,9})~"}
_FOLDER, _FOLDERS = "([a-z0-9_=-]{1,64})", "([a-z0-9_=/-]{1,300})"

Since = Annotated[AwareDatetime | None, Query(description="Changed at or after this time.")]
Until = Annotated[AwareDatetime | None, Query(description="Last changed before this time.")]
IncludeSubAgents = Annotated[
    bool, Query(description="Also those that are served only as another's sub-agent.")
]
AllTenants = Annotated[
    bool, Query(description="With no `tenant`, those of every tenant that the caller may see.")
]


async def _conditions(
    request: Request,
    status: Annotated[Status | None, Query(description="Only those with this status.")] = None,
    needs_input: Annotated[
        bool, Query(description="Only those with a pending call or an unknown effect.")
    ] = False,
    outcome: Annotated[FinalStatus | None, Query(description="Of the last turn.")] = None,
    metadata: Annotated[str | None, Query(description='A JSON object: {"user":"u7"}.')] = None,
    batch: Annotated[str | None, Query(description="The name of a batch.")] = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[str | None, Query(description="Part of the title or the id.")] = None,
) -> Conditions:
    advice = InvalidInput('Give metadata as one JSON object, as in metadata={"user":"u7"}.')
    if any(re.match(r"metadata\W", name) for name in request.query_params):
        raise advice  # Ignored, it would list every session.
    try:
        values = None if metadata is None else orjson.loads(metadata)
    except ValueError:
        raise advice from None
    return Conditions(
        status=status,
        needs_input=needs_input or None,
        outcome=outcome,
        metadata=values,
        batch=batch,
        since=since,
        until=until,
        search=search,
    )


GivenConditions = Annotated[Conditions, Depends(_conditions)]


@router.get("/agents")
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


@router.get("/agents/{agent}/sessions")
async def list_sessions(
    request: Request,
    app_state: AppStateDep,
    agent: Name,
    conditions: GivenConditions,
    after: After = None,
    limit: Limit = 100,
    tenant: Tenant = None,
    order: Annotated[Order, Query(description="`recent` is by the last change.")] = "id",
    all_tenants: AllTenants = False,
) -> SessionPage:
    """From the index, so no session is woken."""
    asked = filters.checked(agent, tenant, conditions, time.time())
    wanted, prefix = await within_reach(request, app_state, asked), ""
    if not all_tenants:
        wanted = replace(wanted, tenant=wanted.tenant or "")
        prefix = agent_prefix(agent, wanted.tenant or "")
    return await _page(request, app_state, wanted, order, prefix, after, limit)


@router.get("/sessions")
async def list_all_sessions(
    request: Request,
    app_state: AppStateDep,
    conditions: GivenConditions,
    agent: OneAgent = None,
    tenant: Tenant = None,
    after: After = None,
    limit: Limit = 100,
    include_sub_agents: IncludeSubAgents = False,
    row: Annotated[str | None, Query(description="Its id in the `batch`.")] = None,
    failure: Annotated[str | None, Query(description="The code of any turn's error.")] = None,
    active_since: Annotated[AwareDatetime | None, Query(description=_ACTIVE)] = None,
    active_until: Annotated[AwareDatetime | None, Query(description=_ACTIVE)] = None,
) -> SessionPage:
    """Of every agent and tenant that the caller may see, with the latest change first."""
    now = time.time()
    wanted = replace(
        await within_reach(request, app_state, filters.checked(agent, tenant, conditions, now)),
        is_sub_agent=None if include_sub_agents else False,
        row=row,
        failure=failure or None,
        active_since=filters.timestamp(active_since, now),
        active_until=filters.timestamp(active_until, now),
    )
    return await _page(request, app_state, wanted, "recent", "", after, limit)


@router.get("/agents/{agent}/session-count")
async def count_sessions(
    request: Request,
    app_state: AppStateDep,
    agent: Name,
    conditions: GivenConditions,
    tenant: Tenant = None,
    all_tenants: AllTenants = False,
) -> SessionCount:
    """How many the listing has."""
    wanted = await _for_an_operator(request, app_state, agent, tenant, conditions)
    if not all_tenants:
        wanted = replace(wanted, tenant=wanted.tenant or "")
    counting = app_state.service.hosting.fleet(Fleet.count, wanted)
    return SessionCount(count=await unless_left(request, counting))


@router.get("/agents/{agent}/totals")
async def totals(
    request: Request,
    app_state: AppStateDep,
    agent: Name,
    tenant: Tenant = None,
    since: Annotated[AwareDatetime | None, Query(description="From this hour on.")] = None,
    until: Annotated[AwareDatetime | None, Query(description="Up to this hour.")] = None,
) -> TotalsList:
    """Turns, failures, tokens, dollars and waiting approvals, for each tenant and hour."""
    period = Conditions(since=since, until=until)
    wanted = await _for_an_operator(request, app_state, agent, tenant, period)
    summing = app_state.service.hosting.fleet(Fleet.totals, wanted)
    return TotalsList(totals=await unless_left(request, summing))


async def _for_an_operator(
    request: Request, app_state: AppState, agent: str, tenant: str | None, conditions: Conditions
) -> Filter:
    asked = filters.checked(agent, tenant, conditions, time.time())
    return await within_reach(request, app_state, asked, as_an_operator=True)


async def _page(
    request: Request,
    app_state: AppState,
    wanted: Filter,
    order: Order,
    prefix: str,
    after: str | None,
    limit: int,
) -> SessionPage:
    """`prefix` is what the keys of all its sessions begin with, which a cursor leaves out."""
    start = _sort_key(after, order, prefix) if after else None
    paging = page_for(app_state.caller(request), wanted, order, start, limit)
    shown, onward = await unless_left(request, paging)
    return SessionPage(sessions=shown, next=onward and _cursor(onward, order, prefix))


def _cursor(key: SortKey, order: Order, prefix: str) -> str:
    rest = key[1].removeprefix(prefix).removesuffix("/")
    return rest if order == "id" else f"{key[0]:.3f}~{rest}"


def _sort_key(cursor: str, order: Order, prefix: str) -> SortKey:
    if not (parts := re.fullmatch(_TIMES[order] + (_FOLDER if prefix else _FOLDERS), cursor)):
        raise InvalidInput(
            f"{cursor[:80]!r} is no cursor. Pass the `next` of a page as it is, in its order."
        )
    return float(parts[1] or 0), f"{prefix}{parts[2]}/"


def _describe(registry: AgentRegistry, name: str) -> AgentInfo:
    agent = registry.agents[name]
    return AgentInfo(
        name=name,
        model=agent.model.name,
        version=agent.version,
        tools=[tool.name for tool in agent.tools],
        takes_input=name in registry.public,
    )
