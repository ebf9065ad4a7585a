"""Parameters that several routes take."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request

from rayagent.serve.context import AppStateDep
from rayagent.session.feed import Cursor

SESSION = "/v1/agents/{agent}/sessions/{session}"

Wait = Annotated[bool, Query(description="Answer once the turn ends or waits for a person.")]
MissingOk = Annotated[
    bool, Query(description="Read a session that does not exist as an empty one, and not as a 404.")
]
RequestId = Annotated[
    str | None,
    Header(alias="Idempotency-Key", description="Sending it again repeats the first answer."),
]


async def _required_key(
    request: Request, app_state: AppStateDep, key: RequestId = None
) -> str | None:
    app_state.access.check_idempotency_key(request)
    return key


RequiredKey = Annotated[str | None, Depends(_required_key)]
"""If the server is set to require one."""
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
OneAgent = Annotated[str | None, Query(description="Only this agent's.")]
Tenant = Annotated[
    str | None, Query(description="Only this tenant's. A `Grant(tenant=)` can name no other.")
]


async def _resume_point(
    after: Annotated[str | None, Query(description="The cursor of the last event read.")] = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> str | None:
    # The header wins: a browser that reconnects sends it along with the URL that it began with.
    if cursor := last_event_id or after:
        Cursor.parse(cursor)
    return cursor or None


ResumePoint = Annotated[str | None, Depends(_resume_point)]
