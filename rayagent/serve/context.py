"""What routes are handed. The only way to a session leads past the authorize hook."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from pydantic import AfterValidator

from rayagent.core.api import inputs
from rayagent.core.api.schemas import SessionStatus
from rayagent.core.commands import Address
from rayagent.errors import NotFound
from rayagent.handles import Session
from rayagent.serve.access import Access
from rayagent.serve.closing import Closing
from rayagent.session.service import Service


def _decoded(text: str) -> str:
    return inputs.identifier(unquote(text, errors="strict"), "name in a path")


Name = Annotated[str, Path(description="Percent-encoded."), AfterValidator(_decoded)]


@dataclass(frozen=True, slots=True)
class AuthorizedRequest:
    """One request's permission to use one session."""

    service: Service
    address: Address
    trusted: dict[str, Any]

    @property
    def session(self) -> Session:
        return Session(self.service, self.address.agent, self.address.session)

    async def existing(self, missing_ok: bool = False) -> SessionStatus:
        status = await self.service.status(self.address)
        if status.created_at is None and not missing_ok:
            raise NotFound(f"There is no {self.address}. Its first turn creates it.")
        return status

    def metadata(self, claimed: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """For all that creates a session or starts a turn. The hook's keys replace the caller's."""
        return {**(claimed or {}), **self.trusted}

    def signer(self, claimed: str | None) -> str | None:
        """Who answers a call. The hook's word counts above the caller's."""
        return str(self.trusted["by"]) if "by" in self.trusted else claimed


@dataclass(frozen=True, slots=True)
class AppState:
    """What all the requests to one server share."""

    service: Service
    access: Access
    closing: Closing

    async def permit(self, request: Request, agent: str, session: str | None) -> dict[str, Any]:
        # The hook comes first, so that a stranger cannot learn which agents there are.
        trusted = await self.access.grant(request, agent, session)
        if agent not in self.service.registry.agents:
            raise NotFound(f"There is no agent {agent[:80]!r} here. GET /v1/agents lists them.")
        return trusted

    async def visible(self, request: Request, agents: Collection[str]) -> list[str]:
        """Those that a listing may show, sorted. With none, it raises the hook's own refusal."""
        names = [name for name in sorted(agents) if await self.access.allows(request, name, None)]
        if not names:
            await self.permit(request, min(agents), None)
        return names

    async def authorize(self, request: Request, agent: str, session: str) -> AuthorizedRequest:
        trusted = await self.permit(request, agent, session)
        return AuthorizedRequest(self.service, Address(agent, session), trusted)


async def _app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


AppStateDep = Annotated[AppState, Depends(_app_state)]


async def _authorized(
    request: Request, app_state: AppStateDep, agent: Name, session: Name
) -> AuthorizedRequest:
    return await app_state.authorize(request, agent, session)


Authorized = Annotated[AuthorizedRequest, Depends(_authorized)]
