"""Answering and moving calls. A repeated answer changes nothing; a contrary one is a 409."""

from dataclasses import replace

from fastapi import APIRouter

from rayagent.core import commands
from rayagent.core.api import inputs
from rayagent.core.api.schemas import SessionStatus
from rayagent.handles import settlement, with_secrets
from rayagent.serve.bodies import Decision, Result, Settlement
from rayagent.serve.context import (
    MayApprove,
    MayRespond,
    MaySend,
    MaySettle,
    Name,
    Route,
)
from rayagent.serve.routes.parameters import SESSION
from rayagent.serve.settle_forks import settle_everywhere
from rayagent.tools.output import to_result

router = APIRouter(prefix=SESSION + "/calls/{call}", tags=["calls"], route_class=Route)


@router.post("/decision")
async def decide(authorized: MayApprove, call: Name, body: Decision) -> SessionStatus:
    """Approve or deny a call."""
    answer = authorized.session.approve if body.approve else authorized.session.deny
    await answer(call, by=body.by, reason=body.reason, secrets=body.secrets)
    return await authorized.session.status()


@router.post("/result")
async def respond(authorized: MayRespond, call: Name, body: Result) -> SessionStatus:
    """Give a client-side tool or a deferred job its result."""
    result = replace(to_result(body.result), images=tuple(each.decoded() for each in body.images))
    command = commands.Respond(call, result, inputs.note(body.by, "by"))
    await authorized.caller.submit(authorized.address, with_secrets(command, body.secrets))
    return await authorized.session.status()


@router.post("/settlement")
async def settle(authorized: MaySettle, call: Name, body: Settlement) -> SessionStatus:
    """Say whether a write with an unknown outcome took effect."""
    command = settlement(call, body.applied, body.by, body.reason, body.secrets)
    if body.everywhere:
        await settle_everywhere(authorized.caller, authorized.address, command)
    else:
        await authorized.caller.submit(authorized.address, command)
    return await authorized.session.status()


@router.post("/background")
async def move_to_background(authorized: MaySend, call: Name) -> SessionStatus:
    """Let the model carry on without a running call. Its result arrives later, as input."""
    await authorized.session.move_to_background(call)
    return await authorized.session.status()


@router.post("/cancel")
async def cancel_call(authorized: MaySend, call: Name) -> SessionStatus:
    """Stop a call that is in the background, or stop waiting for its outside job."""
    await authorized.session.cancel_call(call)
    return await authorized.session.status()
