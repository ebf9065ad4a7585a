"""Settling a write in every session that has it, as its source and the source's forks do."""

from contextlib import suppress
from dataclasses import replace

from rayagent.core.api.filters import Filter, label_of_effect
from rayagent.core.commands import Address, Settle
from rayagent.core.state import State
from rayagent.errors import Conflict, NotFound
from rayagent.serve.caller import Caller
from rayagent.session.service import listing

_PAGE = 64


async def settle_everywhere(caller: Caller, address: Address, command: Settle) -> None:
    """Settle a write in each fork that the caller may settle. An earlier verdict in any wins.

    Two people may be settling different forks at once. Both begin with the oldest session, whose
    journal takes one verdict, and only that one is passed on.
    """
    holders = await _holders(caller, address, command.call)
    open_ones = [each for each in holders if each.unknown_writes[command.call].is_unsettled]
    if open_ones and not _verdict(holders, command.call):
        oldest = open_ones[0].address
        with suppress(Conflict):
            await caller.submit(oldest, command if oldest == address else _passed_on(command))
        holders = [await caller.stored_state(oldest)]
    verdict = _verdict(holders, command.call) or _passed_on(command)
    if verdict.applied != command.applied:
        raise Conflict(
            f"This write has been settled as {'applied' if verdict.applied else 'not applied'}"
            f"{f' by {verdict.by}' if verdict.by else ''}, here or in a fork, and nothing was "
            "changed. Give the same verdict, or settle one session without `everywhere`.",
            code="already_answered",
        )
    for each in open_ones:
        with suppress(Conflict, NotFound):  # It was deleted, or has made the write again.
            await caller.pass_on(each.address, verdict)
    await caller.submit(address, command)  # A repeat by now, unless there is no such write.


async def _holders(caller: Caller, address: Address, call: str) -> list[State]:
    """Oldest first."""
    own = await caller.stored_state(address)
    if (write := own.unknown_writes.get(call)) is None:
        return []
    wanted = Filter(tenant=address.tenant, labels=(label_of_effect(write.effect.idempotency_key),))
    states = [own]
    async for page in listing.pages(caller.hosting, wanted, "id", None, _PAGE):
        for each in page:
            if each.address != address and await caller.may(each.address, "settle"):
                states.append(await caller.stored_state(each.address))
    having = (each for each in states if call in each.unknown_writes)
    return sorted(having, key=lambda each: (each.created_at, each.agent, each.session))


def _verdict(holders: list[State], call: str) -> Settle | None:
    for state in holders:
        write = state.unknown_writes.get(call)
        if write and write.status in ("applied", "not applied"):
            given = (e for e in state.last_answers if (e.call_id, e.kind) == (call, "settlement"))
            by, reason = next(((each.by, each.reason) for each in given), (None, None))
            return Settle(call, write.status == "applied", by, reason)
    return None


def _passed_on(command: Settle) -> Settle:
    """Secrets are for the turn that they were sent to."""
    return replace(command, secrets=(), keys={})
