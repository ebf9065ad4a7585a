"""Input that is sent later, once or on a schedule."""

from fastapi import APIRouter

from rayagent.serve.bodies import NewTimer, TimerId, TimerList
from rayagent.serve.context import (
    MayRead,
    MaySend,
    Name,
    Route,
)
from rayagent.serve.routes.parameters import SESSION, RequiredKey

router = APIRouter(prefix=SESSION + "/timers", tags=["timers"], route_class=Route)


@router.post("", status_code=201)
async def set_timer(authorized: MaySend, body: NewTimer, request_id: RequiredKey) -> TimerId:
    """Set a timer, creating the session if need be."""
    # Nobody is there to authorize when it fires, so its turns get what the hook says now.
    timer = await authorized.session.schedule(
        body.input,
        at=body.at,
        delay=body.delay,
        cron=body.cron,
        timezone=body.timezone,
        request_id=request_id,
        metadata=body.metadata,
    )
    return TimerId(id=timer)


@router.get("")
async def list_timers(authorized: MayRead) -> TimerList:
    """Those that are set, soonest first."""
    return TimerList(timers=(await authorized.existing()).timers)


@router.delete("/{timer}", status_code=204)
async def cancel_timer(authorized: MaySend, timer: Name) -> None:
    await authorized.session.cancel_timer(timer)
