"""Starting, watching and cancelling turns."""

import math
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from rayagent.core import commands
from rayagent.core.api import inputs
from rayagent.core.api.schemas import TurnState
from rayagent.errors import Unavailable
from rayagent.handles import Turn
from rayagent.serve import overrides, sse
from rayagent.serve.bodies import NewTurn, TurnOptions
from rayagent.serve.closing import Closing
from rayagent.serve.context import (
    AppState,
    AppStateDep,
    AuthorizedRequest,
    MayRead,
    MaySend,
    Name,
    Route,
)
from rayagent.serve.routes.parameters import SESSION, RequestId, RequiredKey, ResumePoint, Wait
from rayagent.session.dependencies import random_token

router = APIRouter(prefix=SESSION, tags=["turns"], route_class=Route)

_AT_REST: dict[str, Any] = {"model": TurnState, "description": "It has ended, or is waiting."}
_Timeout = Annotated[
    float | None, Query(ge=0, description="After so many seconds of `wait`, answer as it is.")
]


@router.post(
    "/turns",
    status_code=202,
    response_model=TurnState,
    responses={200: sse.DOCUMENTED | _AT_REST},
)
async def send(
    authorized: MaySend,
    app_state: AppStateDep,
    request: Request,
    body: NewTurn,
    request_id: RequiredKey,
    after: ResumePoint,
    wait: Wait = False,
) -> Response:
    """Store an input, creating the session if need be. `Accept: text/event-stream` streams it."""
    turn = await authorized.session.send(
        body.content(),
        request_id=request_id,
        when_busy=body.when_busy,
        context=body.context,
        **_allowed(authorized, body),
    )
    return await _answer(turn, request, after, wait, app_state)


@router.post(
    "/regenerate",
    status_code=202,
    response_model=TurnState,
    responses={200: sse.DOCUMENTED | _AT_REST},
)
async def regenerate(
    authorized: MaySend,
    app_state: AppStateDep,
    request: Request,
    after: ResumePoint,
    body: TurnOptions | None = None,
    wait: Wait = False,
    request_id: RequestId = None,
) -> Response:
    """Ask again for the last answer. Tool results stand, and the new turn may only read."""
    options = _allowed(authorized, body or TurnOptions())
    turn = await authorized.session.regenerate(request_id=request_id, **options)
    return await _answer(turn, request, after, wait, app_state)


@router.post(
    "/retry",
    status_code=202,
    response_model=TurnState,
    responses={200: sse.DOCUMENTED | _AT_REST},
)
async def retry(
    authorized: MaySend,
    app_state: AppStateDep,
    request: Request,
    after: ResumePoint,
    body: TurnOptions | None = None,
    wait: Wait = False,
    request_id: RequestId = None,
) -> Response:
    """Go on from where the last turn failed. No call of it is made again."""
    options = _allowed(authorized, body or TurnOptions())
    turn = await authorized.session.retry(request_id=request_id, **options)
    return await _answer(turn, request, after, wait, app_state)


@router.post("/compact", status_code=202, response_model=TurnState, responses={200: _AT_REST})
async def compact(
    authorized: MaySend,
    app_state: AppStateDep,
    request: Request,
    wait: Wait = False,
    request_id: RequestId = None,
) -> Response:
    """Summarize the older messages. This takes its place in the queue like any turn."""
    await authorized.existing()
    command = commands.Send(
        inputs.identifier(request_id or random_token(), "request id"), purpose="compact"
    )
    turn = authorized.session.turn(await authorized.caller.submit(authorized.address, command))
    return _located(await _accepted(turn, wait, app_state.closing), request, turn)


@router.get("/turns/{turn}")
async def get_turn(
    authorized: MayRead,
    app_state: AppStateDep,
    turn: Name,
    wait: Wait = False,
    timeout: _Timeout = None,
) -> TurnState:
    if not wait:
        return await authorized.session.turn(turn).state()
    async with app_state.closing.interrupts():
        return await authorized.caller.turn(
            authorized.address, turn, math.inf if timeout is None else timeout
        )


@router.get("/turns/{turn}/events", response_class=Response, responses={200: sse.DOCUMENTED})
async def turn_events(
    authorized: MayRead, app_state: AppStateDep, turn: Name, after: ResumePoint
) -> Response:
    """One turn's events, until it ends or waits for a person."""
    handle = authorized.session.turn(turn)
    await handle.state()  # An unknown turn is a 404, which a stream could no longer say.
    return sse.event_stream(handle.events(after), after, app_state)


@router.post("/turns/{turn}/cancel")
async def cancel(
    authorized: MaySend, app_state: AppStateDep, turn: Name, wait: Wait = False
) -> TurnState:
    """Stop a turn, keeping what it has said. Answers once that is stored."""
    await authorized.session.turn(turn).cancel()
    return await get_turn(authorized, app_state, turn, wait)


def _allowed(authorized: AuthorizedRequest, asked: TurnOptions) -> dict[str, Any]:
    registry, agent = authorized.caller.registry, authorized.address.agent
    if asked.model:
        overrides.check_model(registry, agent, asked.model)
    return {
        "metadata": asked.metadata,
        "secrets": asked.secrets,
        "model": asked.model,
        "limits": overrides.lowered(registry.agents[agent].limits, asked.asked_limits()),
    }


async def _answer(
    turn: Turn, request: Request, after: str | None, wait: bool, app_state: AppState
) -> Response:
    if sse.MEDIA_TYPE in request.headers.get("accept", ""):
        return _located(sse.event_stream(turn.events(after), after, app_state), request, turn)
    return _located(await _accepted(turn, wait, app_state.closing), request, turn)


async def _accepted(turn: Turn, wait: bool, closing: Closing) -> Response:
    if wait:
        # The input is stored, so a wait that is cut short must not look like a refusal.
        with suppress(Unavailable):
            async with closing.interrupts():
                return _json(await turn.wait(), 200)
    return _json(await turn.state(), 202)


def _json(state: TurnState, status: int) -> Response:
    return Response(state.model_dump_json(), status, media_type="application/json")


def _located(response: Response, request: Request, turn: Turn) -> Response:
    session = request.scope["path"].rpartition("/")[0]
    response.headers["location"] = f"{session}/turns/{turn.id}"
    return response
