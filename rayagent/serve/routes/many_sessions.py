"""What the routes over many sessions share: the caller's reach, and a page of what it may see."""

import asyncio
from collections.abc import Coroutine
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from fastapi import Request

from rayagent.concurrency import first_of
from rayagent.core.api.filters import Filter, IndexOrder
from rayagent.core.api.schemas import SessionStatus
from rayagent.errors import Unavailable
from rayagent.index.database import Found, SortKey
from rayagent.serve.caller import Caller
from rayagent.serve.context import AppState
from rayagent.session.service import listing

T = TypeVar("T")

_CHECKED_AT_ONCE = 32


async def within_reach(
    request: Request, app_state: AppState, asked: Filter, as_an_operator: bool = False
) -> Filter:
    """Narrowed to the agents that the caller may see, and for each to the tenant that it has."""
    caller = app_state.caller(request)
    if asked.agent is None:
        agents = await app_state.visible(request, app_state.service.registry.agents)
    else:
        await app_state.permit(request, asked.agent)
        agents = [asked.agent]
    if as_an_operator:
        # If it operates none, the first is kept, for the hook to refuse in its own way.
        operated = [each for each in agents if await caller.grant_if_any(each, None, "settle")]
        grants = {each: await caller.require_operator(each) for each in operated or agents[:1]}
    else:
        grants = {each: await caller.grant(each, None, "read") for each in agents}
    reach = {agent: caller.tenant_to_list(grant, asked.tenant) for agent, grant in grants.items()}
    tenant, *others = set(reach.values())
    return replace(asked, tenant=None if others else tenant, within=tuple(reach.items()))


async def page_for(
    caller: Caller, wanted: Filter, order: IndexOrder, after: SortKey | None, limit: int
) -> tuple[list[SessionStatus], SortKey | None]:
    """With the position after which the next page begins, if there is one."""
    # A page is filled however many hidden sessions that takes. A cursor that stopped among them
    # would name one, and one that counted them could be used to search for their names.
    shown: list[tuple[SortKey, SessionStatus]] = []
    async with aclosing(listing.pages(caller.hosting, wanted, order, after, limit + 1)) as pages:
        async for page in pages:
            while page and len(shown) <= limit:
                some, page = page[:_CHECKED_AT_ONCE], page[_CHECKED_AT_ONCE:]
                statuses = await asyncio.gather(*(_if_allowed(caller, each) for each in some))
                shown += [(e.position, s) for e, s in zip(some, statuses, strict=True) if s]
            if len(shown) > limit:
                break
    onward = shown[limit - 1][0] if len(shown) > limit else None
    return [status for _, status in shown[:limit]], onward


async def _if_allowed(caller: Caller, found: Found) -> SessionStatus | None:
    is_allowed = await caller.may(found.address, "read")
    return await listing.status_of(caller.store, found) if is_allowed else None


async def unless_left(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """A server does not cancel a handler whose caller has hung up."""

    async def fail_on_disconnect() -> T:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise Unavailable("The caller has left.")

    return await first_of(work, fail_on_disconnect())
