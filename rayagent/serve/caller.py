"""One request's way to sessions. Every command passes `Caller.submit`, whatever route brought it.

So that is where the hook is told the action, and where its grant is put on the command.
"""

import logging
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request

from rayagent.core import commands
from rayagent.core.api import inputs
from rayagent.core.commands import Address, Command
from rayagent.errors import Conflict, RayAgentError
from rayagent.handles import with_secrets
from rayagent.models.model import Model
from rayagent.serve.failures import Refused, failure
from rayagent.serve.grants import TENANT_HEADER, Action, Grant, Hook
from rayagent.session.service import audit
from rayagent.session.service.commands import Service
from rayagent.session.service.queries import Queries

logger = logging.getLogger(__name__)

_ACTIONS: dict[type, Action] = {
    commands.Send: "send",
    commands.Cancel: "send",
    commands.Resume: "send",
    commands.Rewind: "send",
    commands.Import: "send",
    commands.Schedule: "send",
    commands.Unschedule: "send",
    commands.PutFiles: "send",
    commands.DeleteFile: "send",
    commands.MoveToBackground: "send",
    commands.CancelCall: "send",
    commands.Respond: "respond",
    commands.Decide: "approve",
    commands.Settle: "settle",
    commands.Delete: "delete",
}
_Signed = commands.Send | commands.Decide | commands.Respond | commands.Settle | commands.Delete


class Caller(Queries):
    """A `Backend` for handles. Whoever may act on a session may read what came of it."""

    def __init__(self, service: Service, hook: Hook | None, request: Request) -> None:
        super().__init__(service.store, service.hosting)
        self.registry = service.registry
        self._service, self._hook, self._request = service, hook, request
        self._grants: dict[tuple[str, str | None, Action | None], Grant] = {}

    @property
    def is_known(self) -> bool:
        """Whether the hook has allowed it anything yet."""
        return self._hook is None or bool(self._grants)

    async def grant(self, agent: str, session: str | None, action: Action) -> Grant:
        """Raises if the hook refuses."""
        try:
            return await self._ask(agent, session, action)
        except (HTTPException, RayAgentError) as error:
            if failure(error).status_code < 429:
                self._audit_refusal(agent, session, action)
            raise

    async def grant_if_any(self, agent: str, session: str | None, action: Action) -> Grant | None:
        """For what is only left out if refused. A hook that cannot decide now fails the request."""
        try:
            return await self._ask(agent, session, action)
        except (HTTPException, RayAgentError) as error:
            if failure(error).status_code >= 429:
                raise
            return None

    async def may(self, address: Address, action: Action) -> bool:
        grant = await self.grant_if_any(address.agent, address.session, action)
        return grant is not None and _covers(grant, address)

    def tenant_to_list(self, grant: Grant, asked: str | None) -> str | None:
        """Empty for the sessions that have none, and None for those of all."""
        if grant.all_tenants:
            return inputs.tenant(asked) or None
        if asked not in (None, grant.tenant):
            raise Refused("These credentials are not that tenant's. Leave `tenant` out.")
        return grant.tenant or ""

    @property
    def may_be_an_operator(self) -> bool:
        return self._hook is None or self._hook.takes_action

    async def require_operator(self, agent: str) -> Grant:
        """For a sum over sessions, some of which the hook might hide from an ordinary caller."""
        if not self.may_be_an_operator:
            raise Refused(
                "Counts and totals are for those whom `authorize` allows to settle. Give the hook "
                "its fourth parameter, action."
            )
        return await self.grant(agent, None, "settle")

    async def require(self, address: Address, action: Action) -> Grant:
        grant = await self.grant(address.agent, address.session, action)
        if not _covers(grant, address):
            self._audit_refusal(address.agent, address.session, action)
            raise Refused("One request cannot act for two tenants.")
        return grant

    async def submit(self, address: Address, command: Command) -> str:
        command = _granted(command, await self.require(address, _ACTIONS[type(command)]))
        if isinstance(command, commands.Import):
            # It states what tools returned and what the model said, and passes no guard.
            await self.require(address, "settle")
        if isinstance(command, commands.Delete):
            try:
                return await self._service.submit(address, replace(command, only_if_settled=True))
            except Conflict as refusal:
                if refusal.code != "unsettled":
                    raise
            await self.require(address, "settle")
        return await self._service.submit(address, command)

    async def pass_on(self, address: Address, verdict: commands.Settle) -> None:
        """Under the name of whoever gave it first."""
        await self.require(address, "settle")
        await self._service.submit(address, verdict)

    async def fork(
        self,
        source: Address,
        turn_id: str | None,
        target: Address,
        metadata: dict[str, Any],
        before: str | None,
    ) -> None:
        await self.require(source, "read")
        grant = await self.require(target, "send")
        await self._service.fork(source, turn_id, target, _overridden(metadata, grant), before)

    def with_model(self, agent: str, command: commands.Send, model: Model | str) -> commands.Send:
        return self._service.with_model(agent, command, model)

    async def _ask(self, agent: str, session: str | None, action: Action) -> Grant:
        if self._hook is None:
            return self._for_the_named_tenant(Grant(all_tenants=True))
        question = agent, session, action if self._hook.takes_action else None
        if question not in self._grants:
            try:
                grant = await self._hook.ask(self._request, agent, session, action)
            except (HTTPException, RayAgentError):
                raise
            except Exception as error:
                if not isinstance(error, PermissionError):
                    logger.exception("authorize raised, so the request is refused.")
                grant = None
            if grant is None:
                raise Refused(
                    f"These credentials do not give access to that agent or session, to {action}."
                )
            self._grants[question] = self._for_the_named_tenant(grant)
        return self._grants[question]

    def _for_the_named_tenant(self, grant: Grant) -> Grant:
        if (header := self._request.headers.get(TENANT_HEADER)) is None:
            return grant
        named = inputs.tenant(unquote(header.encode("latin-1")))
        if not (grant.all_tenants or grant.tenant == named):
            raise Refused(f"These credentials are not that tenant's. Leave {TENANT_HEADER} out.")
        return replace(grant, tenant=named, all_tenants=False)

    def _audit_refusal(self, agent: str, session: str | None, action: Action) -> None:
        # A refusal names nobody, but the hook may have allowed this request something else.
        known = next(iter(self._grants.values()), Grant())
        audit.log(
            "refused",
            by=known.by,
            tenant=known.tenant,
            agent=agent[: inputs.MAX_ID_CHARACTERS],
            session_id=session,
            action=action,
            client=self._request.client and self._request.client.host,
        )


def _covers(grant: Grant, address: Address) -> bool:
    return grant.all_tenants or (grant.tenant or "") == address.tenant


def _granted(command: Command, grant: Grant) -> Command:
    """The hook's word counts above the caller's."""
    if isinstance(command, commands.Send | commands.Schedule | commands.PutFiles | commands.Import):
        command = replace(command, metadata=_overridden(command.metadata, grant))
    if isinstance(command, _Signed) and grant.by is not None:
        command = replace(command, by=grant.by)
    if isinstance(command, commands.WithSecrets) and grant.secrets:
        command = with_secrets(command, grant.secrets, grant.by)
    return command


def _overridden(metadata: dict[str, Any], grant: Grant) -> dict[str, Any]:
    return inputs.metadata({**metadata, **(grant.metadata or {})})
