"""Reading and deleting one session. Reading never wakes it."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from rayagent.core.shapes import SessionStatus
from rayagent.serve import sse
from rayagent.serve.bodies import MessagePage
from rayagent.serve.context import Authorized, Name, TheFront
from rayagent.serve.routes.parameters import SESSION, After, Limit, MissingOk, ResumePoint

router = APIRouter(prefix=SESSION, tags=["sessions"])

_BYTES = "application/octet-stream"


@router.get("")
async def get_session(visit: Authorized, missing_ok: MissingOk = False) -> SessionStatus:
    return await visit.existing(missing_ok)


@router.delete("", status_code=204)
async def delete_session(visit: Authorized) -> None:
    """Stop the session and erase its contents. Its id can then start a new one."""
    await visit.session.delete()


@router.get("/events", response_class=Response, responses={200: sse.DOCUMENTED})
async def session_events(
    visit: Authorized,
    front: TheFront,
    after: ResumePoint,
    follow: Annotated[bool, Query(description="False stops at the last event so far.")] = True,
    missing_ok: MissingOk = False,
) -> Response:
    await visit.existing(missing_ok)
    return sse.event_stream(visit.session.events(after, follow=follow), after, front.closing)


@router.get("/messages")
async def messages(
    visit: Authorized, after: After = None, limit: Limit = 100, missing_ok: MissingOk = False
) -> MessagePage:
    """The full history, oldest first. A page runs past `limit` so as not to split a step."""
    found, onward = await visit.service.messages(visit.address, after, limit)
    if not found:
        await visit.existing(missing_ok)
    return MessagePage(messages=found, next=onward)


@router.get(
    "/files/{path:path}", response_class=Response, responses={200: {"content": {_BYTES: {}}}}
)
async def file(visit: Authorized, path: Name) -> Response:
    """A stored file, such as a tool output that was too long to show the model."""
    # A tool wrote it, so a browser must never take it for a page of this origin.
    headers = {"x-content-type-options": "nosniff", "content-disposition": "attachment"}
    return Response(await visit.session.file(path), headers=headers, media_type=_BYTES)
