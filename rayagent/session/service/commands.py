"""Sessions as a caller meets them. The commands are here, and the queries in `queries.py`.

A command goes from here to the session's host, through the router if that is on a cluster, and on
to its driver. Each of those makes one attempt. Only this module tries again, which is safe because
the rules recognize a command that they have seen.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rayagent.concurrency import for_each
from rayagent.core.api.filters import Filter
from rayagent.core.api.overviews import QuotaUse
from rayagent.core.commands import (
    Address,
    Command,
    Delete,
    Fork,
    Opening,
    Send,
    WithSecrets,
)
from rayagent.core.milestones import InputAccepted
from rayagent.core.rules import requests
from rayagent.core.rules.quotas import Allowance
from rayagent.errors import ConfigError, Conflict, JournalError, Unavailable
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import Quotas
from rayagent.index.database import Found
from rayagent.models.model import Model, credentials_of
from rayagent.session.dependencies import random_token
from rayagent.session.interfaces import Hosting, NotHere
from rayagent.session.service import admission, audit, forking, listing
from rayagent.session.service.queries import Queries
from rayagent.storage.layout import CLAIMS, REQUESTS, session_prefix, tenant_prefix
from rayagent.storage.store import Store

_DEADLINE = 300.0
"""Beyond `max_wait`. Long enough for a frozen actor to be replaced, or for a node to be added."""
_WORTH_WAITING = ("owned_elsewhere", "shutting_down", "call_running")
_PAUSES, _LONGEST_PAUSE = (0, 0, 0.01, 0.02, 0.05, 0.1), 0.25
_ERASED_AT_ONCE = 32


class Service(Queries):
    def __init__(
        self,
        store: Store,
        hosting: Hosting,
        registry: AgentRegistry,
        max_wait: float,
        quotas: Quotas | None = None,
    ) -> None:
        super().__init__(store, hosting)
        self.registry, self._max_wait, self._quotas = registry, max_wait, quotas

    def with_model(self, agent: str, command: Send, model: Model | str) -> Send:
        """The journal gets the model's settings, and only a name for its credentials."""
        stored = self.registry.storable(agent, model)
        key_id = stored.get("key_id")
        if isinstance(model, Model) and key_id and not self.registry.has_credentials(key_id):
            return replace(
                command, model=stored, keys=command.keys | {key_id: credentials_of(model)}
            )
        return replace(command, model=stored)

    async def submit(self, address: Address, command: Command) -> str:
        if isinstance(command, Opening):
            self.registry.check_is_public(address.agent)
        is_served = address.agent in self.registry.agents
        if isinstance(command, Send) and (command.model or command.limits) and is_served:
            settings = InputAccepted(model=command.model, limits=command.limits)
            self.registry.check_prices(address.agent, settings)
        if isinstance(command, WithSecrets) and command.secrets and not self.registry.agents:
            raise ConfigError(
                "Secrets are never stored, so a runtime with no agent cannot pass them on. Give "
                "them to the runtime or the server that runs the turn."
            )
        if isinstance(command, Delete):
            await self._delete(address, command)
            await self.hosting.fleet(Fleet.purge)
            return ""
        if self._quotas and isinstance(command, Opening) and not isinstance(command, Fork):
            allowed = await self._allowance(address, command)
            submit = partial(self._submit, address, command)
            receipt = await admission.submit_within(
                self.store, self.hosting, allowed, address, command, submit
            )
        else:
            receipt = await self._submit(address, command)
        audit.taken(address, command)
        return str.__str__(receipt)  # A plain one: that it is a `Repeat` concerns only the quotas.

    async def erase(self, wanted: Filter, report: Callable[[int], None]) -> int:
        """Delete every session that matches, and return how many there were."""
        erased = 0

        async def delete(found: Found) -> None:
            await self._delete(found.address, Delete(), catch_up=False)
            report(1)

        # A sub-agent refuses while it works for its parent, and goes with that anyway.
        for some in (replace(wanted, is_sub_agent=False), wanted):
            async for page in listing.pages(self.hosting, some, "id", None, _ERASED_AT_ONCE):
                await for_each(page, delete)
                erased += len(page)
        await self.hosting.fleet(Fleet.purge)
        if wanted.tenant and wanted == Filter(tenant=wanted.tenant):
            for part in (CLAIMS, REQUESTS):
                await _empty(self.store, tenant_prefix(wanted.tenant) + part)
        return erased

    async def fork(
        self,
        source: Address,
        turn_id: str | None,
        target: Address,
        metadata: dict[str, Any],
        before: str | None,
    ) -> None:
        self.registry.check_is_public(target.agent)
        if self._quotas:  # Before its blobs are copied.
            allowed = await admission.allowance_of(self._quotas, target.tenant)
            await admission.check_room_for_a_fork(self.store, self.hosting, allowed, target)
        if command := await forking.prepare(self.store, source, turn_id, target, metadata, before):
            await self.submit(target, command)

    async def quota_use(self, tenants: Iterable[str]) -> list[QuotaUse]:
        if not (quotas := self._quotas):
            return []
        allowances = {each: await admission.allowance_of(quotas, each) for each in tenants}
        return await self.hosting.fleet(Fleet.quota_use, allowances)

    async def _allowance(self, address: Address, command: Opening) -> Allowance:
        assert self._quotas
        allowed = await admission.allowance_of(self._quotas, address.tenant)
        if isinstance(command, Send) and allowed.cost_per_day is not None:
            settings = InputAccepted(model=command.model)
            self.registry.check_prices(address.agent, settings, has_a_quota=True)
        return allowed

    async def _delete(self, address: Address, command: Delete, catch_up: bool = True) -> None:
        """With its branches. They go first, so that none is left once it is seen to be gone."""
        with_branches = [address]
        for source in with_branches:  # It grows meanwhile.
            wanted = Filter(source.agent, source.tenant, branch_of=session_prefix(source))
            async for page in listing.pages(self.hosting, wanted, "id", None, 64, catch_up):
                with_branches += [
                    each.address for each in page if each.address not in with_branches
                ]
            catch_up = False
        for each in with_branches if command.only_if_settled and with_branches[1:] else ():
            # Only to raise if one would refuse, before any is erased.
            with suppress(JournalError):
                requests.delete(await self.stored_state(each), command)
        for each in reversed(with_branches):
            await self._submit(each, command)
            audit.taken(each, command)

    async def _submit(self, address: Address, command: Command) -> str:
        try:
            return await self._until_taken(address, command)
        except JournalError as error:
            # What a newer version wrote is not ours to erase: it may keep more than we know of.
            if not isinstance(command, Delete) or error.code == "journal_too_new":
                raise
            if command.only_if_settled:
                raise Conflict(
                    f"{error.message} It may hold unsettled writes.", code="unsettled"
                ) from None
        await self._journal(address).erase_damaged(random_token(), time.time())
        return await self._until_taken(address, command)

    async def _until_taken(self, address: Address, command: Command) -> str:
        try:
            async with asyncio.timeout(self._max_wait + _DEADLINE):
                return await self._keep_trying(address, command)
        except TimeoutError:
            raise Unavailable(
                f"No actor has answered for the {address}. The request may have been stored; "
                "send it again with the same request id."
            ) from None

    async def _keep_trying(self, address: Address, command: Command) -> str:
        clock = asyncio.get_running_loop().time
        began, pauses = clock(), iter(_PAUSES)
        while True:
            try:
                return await self.hosting.submit(address, command)
            except NotHere:
                pause = next(pauses, _LONGEST_PAUSE)
            except Unavailable as refusal:
                pause = min(refusal.retry_after, _LONGEST_PAUSE)
                if refusal.code not in _WORTH_WAITING or clock() + pause - began > self._max_wait:
                    raise
            await asyncio.sleep(pause)


async def _empty(store: Store, prefix: str) -> None:
    while keys := await store.keys(prefix, limit=_ERASED_AT_ONCE):
        await for_each(keys, store.delete)
