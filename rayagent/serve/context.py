"""What routes are handed. The only way to a session leads past the authorize hook."""

from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import AfterValidator

from rayagent.core.api import inputs
from rayagent.core.api.schemas import SessionStatus
from rayagent.core.commands import Address
from rayagent.errors import InvalidInput, NotFound
from rayagent.handles import Session
from rayagent.serve.access import Access
from rayagent.serve.caller import Caller
from rayagent.serve.closing import Closing
from rayagent.serve.grants import Action, Grant
from rayagent.serve.slow_clients import TokenBucket
from rayagent.session.service.commands import Service
from rayagent.storage.opening import WriteCheck

CALLER = "rayagent.caller"
"""The key of a request's `Caller` in its scope."""


def _decoded(text: str) -> str:
    try:
        return inputs.identifier(unquote(text, errors="strict"), "name in a path")
    except UnicodeDecodeError:
        raise InvalidInput("A name in a path must be percent-encoded UTF-8.") from None


Name = Annotated[str, Path(description="Percent-encoded."), AfterValidator(_decoded)]


@dataclass(frozen=True, slots=True)
class AuthorizedRequest:
    """One request's permission to use one session. Each further action is asked for as it comes."""

    caller: Caller
    address: Address
    grant: Grant

    @property
    def session(self) -> Session:
        address = self.address
        return Session(self.caller, address.agent, address.session, tenant=self.grant.tenant)

    async def existing(self, missing_ok: bool = False) -> SessionStatus:
        status = await self.caller.status(self.address)
        if status.created_at is None and not missing_ok:
            raise NotFound(f"There is no {self.address}. Its first turn creates it.")
        return status


@dataclass(frozen=True, slots=True)
class AppState:
    """What all the requests to one server share."""

    service: Service
    access: Access
    closing: Closing
    write_check: WriteCheck
    long_streams: TokenBucket = field(
        default_factory=lambda: TokenBucket(32 << 20, a_second=1 << 20)
    )

    def caller(self, request: Request) -> Caller:
        if CALLER not in request.scope:
            request.scope[CALLER] = Caller(self.service, self.access.hook, request)
        caller: Caller = request.scope[CALLER]
        return caller

    async def permit(
        self, request: Request, agent: str, session: str | None = None, action: Action = "read"
    ) -> Grant:
        # The hook comes first, so that a stranger cannot learn which agents there are.
        grant = await self.caller(request).grant(agent, session, action)
        if agent not in self.service.registry.agents:
            raise NotFound(f"There is no agent {agent[:80]!r} here. GET /v1/agents lists them.")
        return grant

    async def visible(self, request: Request, agents: Collection[str]) -> list[str]:
        """Those that a listing may show, sorted. With none, it raises the hook's own refusal."""
        caller = self.caller(request)
        names = [name for name in sorted(agents) if await caller.grant_if_any(name, None, "read")]
        if not names:
            await self.permit(request, min(agents))
        return names

    async def authorize(
        self, request: Request, agent: str, session: str, action: Action
    ) -> AuthorizedRequest:
        grant = await self.permit(request, agent, session, action)
        address = Address(agent, session, grant.tenant or "")
        return AuthorizedRequest(self.caller(request), address, grant)


async def _app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


AppStateDep = Annotated[AppState, Depends(_app_state)]


@dataclass(frozen=True)
class _Permission:
    """For the session that the path names."""

    action: Action

    async def __call__(self, request: Request, agent: Name, session: Name) -> AuthorizedRequest:
        return await (await _app_state(request)).authorize(request, agent, session, self.action)


MayRead = Annotated[AuthorizedRequest, Depends(_Permission("read"))]
MaySend = Annotated[AuthorizedRequest, Depends(_Permission("send"))]
MayRespond = Annotated[AuthorizedRequest, Depends(_Permission("respond"))]
MayApprove = Annotated[AuthorizedRequest, Depends(_Permission("approve"))]
MaySettle = Annotated[AuthorizedRequest, Depends(_Permission("settle"))]
MayDelete = Annotated[AuthorizedRequest, Depends(_Permission("delete"))]


class Route(APIRoute):
    """FastAPI reads a body before any dependency. This asks the hook first, if the path allows."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        needs = [each.call for each in self.dependant.dependencies]
        permissions = [each for each in needs if isinstance(each, _Permission)]

        async def handle(request: Request) -> Response:
            for permission in permissions:
                names = (_decoded(request.path_params[each]) for each in ("agent", "session"))
                await permission(request, *names)
            await request.body()  # Here, since FastAPI would turn the gate's refusals into a 400.
            return await handler(request)

        return handle
