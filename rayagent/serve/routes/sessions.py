"""Reading, forking and deleting one session. Reading never wakes it."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from rayagent.core.api.schemas import SessionStatus
from rayagent.core.api.trajectories import Trajectory
from rayagent.serve import sse
from rayagent.serve.bodies import AnswerList, ImportedMessages, MessagePage, NewFork, WithSecrets
from rayagent.serve.context import (
    AppStateDep,
    MayDelete,
    MayRead,
    MaySend,
    MaySettle,
    Route,
)
from rayagent.serve.routes.parameters import SESSION, After, Limit, MissingOk, ResumePoint

router = APIRouter(prefix=SESSION, tags=["sessions"], route_class=Route)


@router.get("")
async def get_session(authorized: MayRead, missing_ok: MissingOk = False) -> SessionStatus:
    return await authorized.existing(missing_ok)


@router.delete("", status_code=204)
async def delete_session(
    authorized: MayDelete,
    by: Annotated[str | None, Query(description="Who does, for the audit log.")] = None,
) -> None:
    """Stop the session and erase its contents. Its id can then start a new one."""
    await authorized.session.delete(by=by)


@router.post("/resume")
async def resume(authorized: MaySend, body: WithSecrets | None = None) -> SessionStatus:
    """Give the active turn the secrets that a restart has lost."""
    await authorized.existing()
    await authorized.session.resume(secrets=body.secrets if body else None)
    return await authorized.session.status()


@router.get("/events", response_class=Response, responses={200: sse.DOCUMENTED})
async def session_events(
    authorized: MayRead,
    app_state: AppStateDep,
    after: ResumePoint,
    follow: Annotated[bool, Query(description="False stops at the last event so far.")] = True,
    missing_ok: MissingOk = False,
) -> Response:
    await authorized.existing(missing_ok)
    return sse.event_stream(authorized.session.events(after, follow=follow), after, app_state)


@router.get("/messages")
async def messages(
    authorized: MayRead, after: After = None, limit: Limit = 100, missing_ok: MissingOk = False
) -> MessagePage:
    """The full history, oldest first. A page runs past `limit` so as not to split a step."""
    found, onward = await authorized.caller.messages(authorized.address, after, limit)
    if not found:
        await authorized.existing(missing_ok)
    return MessagePage(messages=found, next=onward)


@router.get("/answers")
async def answers(authorized: MayRead) -> AnswerList:
    """The last 100 decisions, results and settlements, oldest first, with who gave each."""
    state = await authorized.caller.stored_state(authorized.address)
    return AnswerList(answers=state.last_answers)


@router.post("/messages", status_code=201)
async def import_messages(authorized: MaySend, body: ImportedMessages) -> SessionStatus:
    """Begin a session with a conversation from elsewhere. It needs the right to `settle` too."""
    await authorized.session.import_messages(body.messages, metadata=body.metadata)
    return await authorized.session.status()


@router.post("/fork", status_code=201)
async def fork(
    authorized: MayRead,
    request: Request,
    response: Response,
    body: NewFork,
) -> SessionStatus:
    """Start a new session as this one was when a turn ended. Asking again changes nothing."""
    new = await authorized.session.fork(
        body.id, turn=body.turn, before=body.before, metadata=body.metadata
    )
    sessions = request.scope["path"].rsplit("/", 2)[0]
    response.headers["location"] = f"{sessions}/{quote(body.id, safe='')}"
    return await new.status()


@router.get("/trajectory")
async def get_trajectory(authorized: MaySettle, missing_ok: MissingOk = False) -> Trajectory:
    """For training. It shows the agent's instructions, so it takes an operator's right."""
    await authorized.existing(missing_ok)
    return await authorized.session.trajectory()
