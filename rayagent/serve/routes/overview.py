"""Sums over many sessions. They are for operators, since the hook might hide some of those."""

import time
from dataclasses import replace
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import AwareDatetime, BaseModel, Field

from rayagent.core.api import filters
from rayagent.core.api.filters import Conditions, Filter
from rayagent.core.api.overviews import Activity, BatchProgress, BatchReport, PoolUse, QuotaUse
from rayagent.core.commands import Address
from rayagent.core.fold.listing import HOUR
from rayagent.errors import NotFound
from rayagent.fleet.fleet import Fleet
from rayagent.index import batch_reports, sums
from rayagent.index.batch_reports import RowOrder
from rayagent.serve.context import AppStateDep, Name, Route
from rayagent.serve.routes.many_sessions import unless_left, within_reach
from rayagent.serve.routes.parameters import Limit, OneAgent, Tenant

router = APIRouter(prefix="/v1", tags=["listings"], route_class=Route)


class Overview(Activity):
    pool: PoolUse | None = Field(description="All tenants share it, so none is shown it.")
    quotas: list[QuotaUse] = Field(description="Of the `tenants`, over all of their agents.")


class BatchList(BaseModel):
    batches: list[BatchProgress]


@router.get("/overview")
async def overview(
    request: Request,
    app_state: AppStateDep,
    agent: OneAgent = None,
    tenant: Tenant = None,
    since: Annotated[AwareDatetime | None, Query(description="A day ago, unless given.")] = None,
    period_hours: Annotated[int, Query(ge=1, le=24)] = 1,
) -> Overview:
    """Turns, failures, times, tokens and dollars, and the use of the pool and of quotas."""
    asked = filters.checked(agent, tenant, Conditions(since=since or timedelta(1)), time.time())
    wanted = await within_reach(request, app_state, asked, as_an_operator=True)
    fleet = app_state.service.hosting.fleet
    summing = fleet(Fleet.ask, sums.activity, wanted, period_hours * HOUR)
    activity: Activity = await unless_left(request, summing)
    tenants = [each.tenant or "" for each in activity.tenants]
    own = {tenant for _, tenant in wanted.within or ()}
    return Overview(
        **dict(activity),
        pool=None if all(own) else await fleet(Fleet.pool_use),
        quotas=await app_state.service.quota_use(dict.fromkeys([*tenants, *filter(None, own)])),
    )


@router.get("/batches")
async def list_batches(
    request: Request,
    app_state: AppStateDep,
    agent: OneAgent = None,
    tenant: Tenant = None,
    limit: Limit = 100,
) -> BatchList:
    """With the latest change first."""
    wanted = await within_reach(request, app_state, Filter(agent, tenant), as_an_operator=True)
    asking = app_state.service.hosting.fleet(Fleet.ask, batch_reports.latest, wanted, limit)
    return BatchList(batches=await unless_left(request, asking))


@router.get("/agents/{agent}/batches/{batch}")
async def get_batch(
    request: Request,
    app_state: AppStateDep,
    agent: Name,
    batch: Name,
    order: Annotated[RowOrder, Query(description="Of the rows, by mean score.")] = "lowest",
    offset: Annotated[int, Query(ge=0, le=1 << 40)] = 0,
    limit: Limit = 100,
) -> BatchReport:
    """Its progress, the distribution of its scores, and a page of its rows."""
    wanted = await within_reach(request, app_state, Filter(agent), as_an_operator=True)
    wanted = replace(wanted, batch=batch, tenant=wanted.tenant or "")
    asking = app_state.service.hosting.fleet(
        Fleet.ask, batch_reports.report, wanted, order, offset, limit
    )
    report: BatchReport | None = await unless_left(request, asking)
    if report is None:
        raise NotFound(f"The agent {agent!r} has no batch {batch[:80]!r}. See GET /v1/batches.")
    # An operator may see the sums, but a row's title quotes its input, so each row needs `read`.
    may = app_state.caller(request).may
    rows = [
        e for e in report.rows if await may(Address(agent, e.session, wanted.tenant or ""), "read")
    ]
    return report.model_copy(update={"rows": rows})
