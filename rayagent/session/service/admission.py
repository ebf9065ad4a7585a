"""Holding a command to its tenant's quotas, before it takes a place or is stored."""

import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rayagent.core import commands
from rayagent.core.commands import Address, Opening
from rayagent.core.rules import requests
from rayagent.core.rules.quotas import Allowance, Request
from rayagent.errors import ConfigError, Conflict, InvalidInput, NotFound, Unavailable
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.settings import Quotas
from rayagent.session.dependencies import random_token
from rayagent.session.interfaces import Hosting
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.store import Store

_StartsATurn = commands.Send | commands.Schedule


async def allowance_of(quotas: Quotas, tenant: str) -> Allowance:
    own = quotas.for_tenant(tenant or None) if quotas.for_tenant else None
    own = await own if inspect.isawaitable(own) else own
    if not isinstance(own, Quotas | None):
        raise ConfigError(f"for_tenant must give Quotas or None, not a {type(own).__name__}.")
    stated = own.model_fields_set if own else ()
    return Allowance(*(getattr(own if e in stated else quotas, e) for e in Allowance._fields))


async def submit_within(
    store: Store,
    hosting: Hosting,
    allowed: Allowance,
    address: Address,
    command: Opening,
    submit: Callable[[], Awaitable[str]],
) -> str:
    """Submit it if there is room. A request that the session has taken before always has."""
    # A timer counts as its turn, since that is not refused when it fires.
    starts_a_turn = isinstance(command, _StartsATurn)
    if allowed == Allowance() or not (starts_a_turn or allowed.stored_bytes is not None):
        return await submit()
    request = Request(session_prefix(address), starts_a_turn, _size(command), random_token())
    try:
        await hosting.fleet(Fleet.admit, address.tenant, allowed, request)
    except Unavailable as refusal:
        if refusal.details.pop("may_repeat", False) and await _is_known(store, address, command):
            return await submit()
        raise

    async def give_back() -> None:
        with suppress(Unavailable):
            await hosting.fleet(Fleet.give_back, address.tenant, request)

    try:
        receipt = await submit()
    except (Conflict, InvalidInput, NotFound):  # After any other error it may have been stored.
        await give_back()
        raise
    if isinstance(receipt, requests.Repeat):
        await give_back()
    return receipt


async def check_room_for_a_fork(
    store: Store, hosting: Hosting, allowed: Allowance, address: Address
) -> None:
    """Its size is not known beforehand. One that exists already takes no more room."""
    if allowed.stored_bytes is None:
        return
    request = Request(session_prefix(address), False, 0, random_token())
    try:
        await hosting.fleet(Fleet.admit, address.tenant, allowed, request)
    except Unavailable as refusal:
        may_exist = refusal.details.pop("may_repeat", False)
        if not (may_exist and (await Journal(store, request.key).load()).state.session):
            raise


async def _is_known(store: Store, address: Address, command: Opening) -> bool:
    if not isinstance(command, _StartsATurn):
        return False
    state = (await Journal(store, session_prefix(address)).load()).state
    return requests.is_known(state, command.request_id)


def _size(command: Opening) -> int:
    """Of what it brings along. The rest is counted once it is stored."""
    size = len(json.dumps(command.metadata))
    match command:
        case commands.Send():
            attached = [each.data for each in command.images] + [e.data for e in command.documents]
            return size + len(command.text.encode()) + sum(map(len, attached))
        case commands.Schedule():
            return size + len(command.text.encode())
        case commands.PutFiles():
            return size + sum(len(each.data) for each in command.files.values())
        case commands.Import():
            return size + len(json.dumps(command.messages))
    return size
