"""What the caller may do, so that a page can offer only that. Asking is not audited."""

from typing import Any, get_args

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from rayagent.serve.context import AppStateDep, MayRead, Route
from rayagent.serve.grants import Action
from rayagent.serve.routes.parameters import SESSION

router = APIRouter(tags=["rights"], route_class=Route)


class AgentRights(BaseModel):
    all_tenants: bool
    metadata: dict[str, Any]
    may_send: bool = Field(description="To some session. The hook may still refuse an id.")
    is_operator: bool = Field(description="Whether it may see counts, totals and batches.")


class Rights(BaseModel):
    agents: dict[str, AgentRights]


class SessionRights(BaseModel):
    tenant: str | None
    actions: list[Action]
    signers: dict[Action, str | None] = Field(description="The `by` that the hook gives for each.")


@router.get("/v1/rights")
async def rights(request: Request, app_state: AppStateDep) -> Rights:
    """For each agent that the caller may see."""
    caller, agents = app_state.caller(request), {}
    for agent in await app_state.visible(request, app_state.service.registry.agents):
        grant = await caller.grant(agent, None, "read")
        may_settle = await caller.grant_if_any(agent, None, "settle") is not None
        agents[agent] = AgentRights(
            all_tenants=grant.all_tenants,
            metadata=dict(grant.metadata or {}),
            may_send=await caller.grant_if_any(agent, None, "send") is not None,
            is_operator=may_settle and caller.may_be_an_operator,
        )
    return Rights(agents=agents)


@router.get(SESSION + "/rights")
async def session_rights(authorized: MayRead) -> SessionRights:
    """The session need not exist."""
    caller, address = authorized.caller, authorized.address
    signers = {
        each: (await caller.require(address, each)).by
        for each in get_args(Action)
        if await caller.may(address, each)
    }
    return SessionRights(tenant=authorized.grant.tenant, actions=[*signers], signers=signers)
