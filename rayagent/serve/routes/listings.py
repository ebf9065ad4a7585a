"""The agents and sessions that a caller may see."""

import asyncio
import re
import time
from collections.abc import Coroutine
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Depends, Query, Request
from pydantic import AwareDatetime

from rayagent.core.api import filters
from rayagent.core.api.filters import Conditions, Filter, Order
from rayagent.core.api.schemas import FinalStatus, SessionStatus, Status
from rayagent.errors import InvalidInput, Unavailable
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.fleet import Fleet
from rayagent.index.database import Found, Position
from rayagent.serve.bodies import AgentInfo, AgentPage, SessionCount, SessionPage, TotalsList
from rayagent.serve.caller import Caller
from rayagent.serve.context import AppState, AppStateDep, Name, Route
from rayagent.serve.routes.parameters import After, Limit
from rayagent.session import listing
from rayagent.storage.layout import agent_prefix

T = TypeVar("T")

router = APIRouter(prefix="/v1/agents", tags=["listings"], route_class=Route)

_CHECKED_AT_ONCE = 32
_CURSORS = {
    "id": r"()([a-z0-9_=-]{1,64})",
    "recent": r"([0-9]{1,12}\.[0-9]{1,9})~([a-z0-9_=-]{1,64})",
}

Tenant = Annotated[
    str | None, Query(description="Under an `authorize` hook, only the caller's own.")
]
Since = Annotated[AwareDatetime | None, Query(description="Changed at or after this time.")]
Until = Annotated[AwareDatetime | None, Query(description="Last changed before this time.")]
IncludeSubAgents = Annotated[
    bool, Query(description="Also those that are served only as another's sub-agent.")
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
    conditions: GivenConditions,
    after: After = None,
    limit: Limit = 100,
    tenant: Tenant = None,
    order: Annotated[Order, Query(description="`recent` is by the last change.")] = "id",
) -> SessionPage:
    """From the index, so no session is woken."""
    caller = app_state.caller(request)
    tenant = caller.tenant_to_list(await app_state.permit(request, agent), tenant) or ""
    wanted = filters.checked(agent, tenant, conditions, time.time())
    start = _position(after, order, agent_prefix(agent, tenant)) if after else None
    return await _unless_left(request, _page(caller, wanted, order, start, limit))


@router.get("/{agent}/session-count")
async def count_sessions(
    request: Request,
    app_state: AppStateDep,
    agent: Name,
    conditions: GivenConditions,
    tenant: Tenant = None,
) -> SessionCount:
    """How many the listing has."""
    wanted = await _for_an_operator(request, app_state, agent, tenant, conditions)
    counting = app_state.service.hosting.fleet(
        Fleet.count, replace(wanted, tenant=wanted.tenant or "")
    )
    return SessionCount(count=await _unless_left(request, counting))


@router.get("/{agent}/totals")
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
    return TotalsList(totals=await _unless_left(request, summing))


async def _for_an_operator(
    request: Request, app_state: AppState, agent: str, tenant: str | None, conditions: Conditions
) -> Filter:
    caller = app_state.caller(request)
    await app_state.permit(request, agent)
    tenant = caller.tenant_to_list(await caller.require_operator(agent), tenant)
    return filters.checked(agent, tenant, conditions, time.time())


async def _page(
    caller: Caller, wanted: Filter, order: Order, after: Position | None, limit: int
) -> SessionPage:
    # A page is filled however many hidden sessions that takes. A cursor that stopped among them
    # would name one, and one that counted them could be used to search for their names.
    shown: list[tuple[Position, SessionStatus]] = []
    async with aclosing(listing.pages(caller.hosting, wanted, order, after, limit + 1)) as pages:
        async for page in pages:
            while page and len(shown) <= limit:
                some, page = page[:_CHECKED_AT_ONCE], page[_CHECKED_AT_ONCE:]
                statuses = await asyncio.gather(*(_if_allowed(caller, each) for each in some))
                shown += [(e.position, s) for e, s in zip(some, statuses, strict=True) if s]
            if len(shown) > limit:
                break
    cursor = _cursor(shown[limit - 1][0], order) if len(shown) > limit else None
    return SessionPage(sessions=[status for _, status in shown[:limit]], next=cursor)


async def _if_allowed(caller: Caller, found: Found) -> SessionStatus | None:
    address = found.address
    is_allowed = await caller.may_list(address.agent, address.session, address.tenant or None)
    return await listing.status_of(caller.store, found) if is_allowed else None


def _cursor(position: Position, order: Order) -> str:
    folder = position[1].split("/")[-2]
    return folder if order == "id" else f"{position[0]:.3f}~{folder}"


def _position(cursor: str, order: Order, prefix: str) -> Position:
    if not (parts := re.fullmatch(_CURSORS[order], cursor)):
        raise InvalidInput(
            f"{cursor[:80]!r} is no cursor. Pass the `next` of a page as it is, in its order."
        )
    return float(parts[1] or 0), f"{prefix}{parts[2]}/"


async def _unless_left(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """A server does not cancel a handler whose caller has hung up."""

    async def until_left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, left = asyncio.create_task(work), asyncio.create_task(until_left())
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Unavailable("The caller has left.")
        return working.result()
    finally:
        working.cancel()
        left.cancel()


def _describe(registry: AgentRegistry, name: str) -> AgentInfo:
    agent = registry.agents[name]
    return AgentInfo(
        name=name,
        model=agent.model.name,
        version=agent.version,
        tools=[tool.name for tool in agent.tools],
        takes_input=name in registry.public,
    )
