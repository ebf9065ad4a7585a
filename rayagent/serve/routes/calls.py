"""Answering and moving calls. A repeated answer changes nothing; a contrary one is a 409."""

from dataclasses import replace

from fastapi import APIRouter

from rayagent.core import commands, inputs
from rayagent.core.shapes import SessionStatus
from rayagent.serve.bodies import Decision, Result, Settlement
from rayagent.serve.context import Authorized, Name
from rayagent.serve.routes.parameters import SESSION
from rayagent.tools.output import to_result

router = APIRouter(prefix=SESSION + "/calls/{call}", tags=["calls"])


@router.post("/decision")
async def decide(visit: Authorized, call: Name, body: Decision) -> SessionStatus:
    """Approve or deny a call."""
    answer = visit.session.approve if body.approve else visit.session.deny
    await answer(call, by=visit.signer(body.by), reason=body.reason)
    return await visit.session.status()


@router.post("/result")
async def respond(visit: Authorized, call: Name, body: Result) -> SessionStatus:
    """Give a client-side tool or a deferred job its result."""
    result = replace(to_result(body.result), images=tuple(each.decoded() for each in body.images))
    by = inputs.note(visit.signer(body.by), "by")
    await visit.service.obey(visit.address, commands.Respond(call, result, by))
    return await visit.session.status()


@router.post("/settlement")
async def settle(visit: Authorized, call: Name, body: Settlement) -> SessionStatus:
    """Say whether a write with an unknown outcome took effect."""
    await visit.session.settle(call, body.applied, by=visit.signer(body.by), reason=body.reason)
    return await visit.session.status()


@router.post("/background")
async def move_to_background(visit: Authorized, call: Name) -> SessionStatus:
    """Let the model carry on without a running call. Its result arrives later, as input."""
    await visit.session.move_to_background(call)
    return await visit.session.status()


@router.post("/cancel")
async def cancel_call(visit: Authorized, call: Name) -> SessionStatus:
    """Stop a call that is in the background, or stop waiting for its outside job."""
    await visit.session.cancel_call(call)
    return await visit.session.status()
