"""Holding a command to its tenant's quotas, before it takes a place or is stored."""

import inspect

from rayagent.core import commands
from rayagent.core.commands import Address, Opening
from rayagent.core.rules import requests
from rayagent.core.rules.quotas import Allowance, Request
from rayagent.errors import ConfigError, Unavailable
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import Quotas
from rayagent.session.hosting import Hosting
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.store import Store


async def allowance_of(quotas: Quotas, tenant: str) -> Allowance:
    own = quotas.for_tenant(tenant or None) if quotas.for_tenant else None
    own = await own if inspect.isawaitable(own) else own
    if not isinstance(own, Quotas | None):
        raise ConfigError(f"for_tenant must give Quotas or None, not a {type(own).__name__}.")
    stated = own.model_fields_set if own else ()
    return Allowance(*(getattr(own if e in stated else quotas, e) for e in Allowance._fields))


async def admit(
    store: Store, hosting: Hosting, allowed: Allowance, address: Address, command: Opening
) -> None:
    """Raises `Unavailable`, but never for a request that the session has taken before."""
    key = session_prefix(address)
    request = Request(key, isinstance(command, commands.Send), _size(command))
    if allowed == Allowance() or not (request.starts_a_turn or allowed.stored_bytes is not None):
        return
    try:
        await hosting.fleet(Fleet.admit, address.tenant, allowed, request)
    except Unavailable as refusal:
        if not (refusal.details.pop("may_repeat", False) and isinstance(command, _Repeatable)):
            raise
        if not requests.is_known((await Journal(store, key).load()).state, command.request_id):
            raise


_Repeatable = commands.Send | commands.Schedule


def _size(command: Opening) -> int:
    """Of what it brings along. The rest is counted once it is stored."""
    match command:
        case commands.Send():
            attached = [each.data for each in command.images] + [e.data for e in command.documents]
            return len(command.text.encode()) + sum(map(len, attached))
        case commands.PutFile():
            return len(command.data)
    return 0
