"""The `ctx` that a tool or a hook is given."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.digests import idempotency_key
from rayagent.core.fold.conversation import as_files
from rayagent.core.state import Input
from rayagent.session.jobs.context import JobContext
from rayagent.tools.context import Secrets, ToolContext
from rayagent.tools.files import Files


async def for_call(session: JobContext, call_id: str) -> ToolContext:
    """That of the turn which made it. A background call outlives that, and keeps what it needs."""
    if (apart := session.state.background.get(call_id)) and (kept := apart.result_input):
        return await _context(session, apart.turn, call_id, apart.agent, lambda: kept)
    own = session.rule_context.turn.input
    return await _context(
        session, own.id, call_id, session.state.active_agent, lambda: own.accepted
    )


async def for_input(session: JobContext, given: Input) -> ToolContext:
    """Its documents can be read even before it has joined the conversation."""
    state = session.state
    context = await _context(session, given.id, "", state.active_agent, lambda: given.accepted)
    if not (new := as_files(given.accepted.documents)):
        return context
    return replace(context, files=Files(state.files | new, session.blob, read_only=True))


async def _context(
    session: JobContext,
    turn_id: str,
    call_id: str,
    active_agent: str,
    accepted: Callable[[], m.InputAccepted],
) -> ToolContext:
    address = session.address
    return ToolContext(
        address.agent,
        address.session,
        turn_id,
        call_id,
        idempotency_key(address.agent, address.session, call_id or turn_id),
        deepcopy(accepted().metadata),
        tenant=address.tenant or None,
        secrets=await _secrets(session, accepted),
        files=Files(session.state.files, session.blob, read_only=True),
        active_agent=(active_agent in session.resolved.team.members and active_agent) or None,
    )


async def _secrets(session: JobContext, accepted: Callable[[], m.InputAccepted]) -> Secrets:
    keys, wanted = session.executor.keys, accepted().secrets
    found = {
        each.name: await keys.get(each.holder or session.address, each.key_id, not each.holder)
        for each in wanted
    }
    lost = [name for name, value in found.items() if value is None]
    if lost and wanted != accepted().secrets:  # They were just replaced.
        return await _secrets(session, accepted)
    return Secrets({name: value for name, value in found.items() if value is not None}, lost)
