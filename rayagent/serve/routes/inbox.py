"""All that waits for a person, across agents."""

from datetime import datetime

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from rayagent.core.api.filters import Filter
from rayagent.core.api.schemas import Pending, SessionRef, SessionStatus, UnknownEffect
from rayagent.core.commands import Address
from rayagent.serve.caller import Caller
from rayagent.serve.context import AppStateDep, Route
from rayagent.serve.grants import Action
from rayagent.serve.routes.many_sessions import page_for, unless_left, within_reach
from rayagent.serve.routes.parameters import Limit, OneAgent, Tenant

router = APIRouter(prefix="/v1", tags=["listings"], route_class=Route)

_NEEDS: dict[str, Action] = {
    "approval": "approve",
    "result": "respond",
    "settlement": "settle",
    "secrets": "send",
}


class InboxSession(SessionRef):
    tenant: str | None
    title: str | None


class InboxItem(Pending):
    asked_at: datetime
    session: InboxSession
    also_in: list[InboxSession] = Field(description="The forks that have the same unknown effect.")
    idempotency_key: str | None = Field(description="Of an unknown effect.")
    may_answer: bool


class Inbox(BaseModel):
    items: list[InboxItem]
    more: bool = Field(description="Whether more sessions wait than `limit`.")


@router.get("/inbox")
async def inbox(
    request: Request,
    app_state: AppStateDep,
    agent: OneAgent = None,
    tenant: Tenant = None,
    limit: Limit = 100,
) -> Inbox:
    """Pending calls and unknown effects, oldest first. A sub-agent's are listed as its parent's."""
    asked = Filter(agent, tenant, needs_input=True, is_sub_agent=False)
    caller, wanted = app_state.caller(request), await within_reach(request, app_state, asked)
    sessions, onward = await unless_left(request, page_for(caller, wanted, "waiting", None, limit))
    items: dict[object, InboxItem] = {}
    # A source comes before its forks.
    for session in sorted(sessions, key=lambda each: each.created_at or 0):
        for item in await _items_of(caller, session):
            key = session.tenant, item.idempotency_key or (session.agent, session.id, item.call_id)
            if (known := items.setdefault(key, item)) is not item:
                shown, other = (
                    (known, item) if known.may_answer >= item.may_answer else (item, known)
                )
                items[key] = shown.model_copy(update={"also_in": [*known.also_in, other.session]})
    return Inbox(items=sorted(items.values(), key=lambda each: each.asked_at), more=bool(onward))


async def _items_of(caller: Caller, status: SessionStatus) -> list[InboxItem]:
    address = Address(status.agent, status.id, status.tenant or "")
    session = InboxSession(
        agent=status.agent, id=status.id, tenant=status.tenant, title=status.title
    )
    # A turn that waits for a settlement has the call in both lists.
    keys = {each.call_id: each.idempotency_key for each in status.unknown_effects}
    calls = {e.call_id: e for e in (*map(_as_pending, status.unknown_effects), *status.pending)}
    return [
        InboxItem(
            **dict(each),
            session=session,
            also_in=[],
            idempotency_key=keys.get(each.call_id),
            may_answer=await caller.may(address, _NEEDS[each.kind]),
        )
        for each in calls.values()
    ]


def _as_pending(effect: UnknownEffect) -> Pending:
    call = {"call_id": effect.call_id, "tool": effect.tool, "arguments": effect.arguments}
    return Pending.model_validate(call | {"kind": "settlement", "asked_at": effect.at})
