"""Reading, forking and deleting one session. Reading never wakes it."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from rayagent.core.api import inputs
from rayagent.core.api.schemas import SessionStatus
from rayagent.serve import sse
from rayagent.serve.bodies import MessagePage, NewFork
from rayagent.serve.context import AppStateDep, Authorized
from rayagent.serve.routes.parameters import SESSION, After, Limit, MissingOk, ResumePoint

router = APIRouter(prefix=SESSION, tags=["sessions"])


@router.get("")
async def get_session(authorized: Authorized, missing_ok: MissingOk = False) -> SessionStatus:
    return await authorized.existing(missing_ok)


@router.delete("", status_code=204)
async def delete_session(authorized: Authorized) -> None:
    """Stop the session and erase its contents. Its id can then start a new one."""
    await authorized.session.delete()


@router.get("/events", response_class=Response, responses={200: sse.DOCUMENTED})
async def session_events(
    authorized: Authorized,
    app_state: AppStateDep,
    after: ResumePoint,
    follow: Annotated[bool, Query(description="False stops at the last event so far.")] = True,
    missing_ok: MissingOk = False,
) -> Response:
    await authorized.existing(missing_ok)
    return sse.event_stream(
        authorized.session.events(after, follow=follow), after, app_state.closing
    )


@router.get("/messages")
async def messages(
    authorized: Authorized, after: After = None, limit: Limit = 100, missing_ok: MissingOk = False
) -> MessagePage:
    """The full history, oldest first. A page runs past `limit` so as not to split a step."""
    found, onward = await authorized.service.messages(authorized.address, after, limit)
    if not found:
        await authorized.existing(missing_ok)
    return MessagePage(messages=found, next=onward)


@router.post("/fork", status_code=201)
async def fork(
    authorized: Authorized,
    app_state: AppStateDep,
    request: Request,
    response: Response,
    body: NewFork,
) -> SessionStatus:
    """Start a new session as this one was when a turn ended. Asking again changes nothing."""
    new = await app_state.authorize(
        request, authorized.address.agent, inputs.identifier(body.id, "session id")
    )
    await authorized.session.fork(body.id, turn=body.turn, metadata=new.metadata(body.metadata))
    sessions = request.scope["path"].rsplit("/", 2)[0]
    response.headers["location"] = f"{sessions}/{quote(body.id, safe='')}"
    return await new.session.status()
