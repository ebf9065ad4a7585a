"""The steps that `once_per` adds to a call. `core/claims.py` has the protocol."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import count

from rayagent.core import milestones as m
from rayagent.core.claims import ClaimId, ClaimRecord, ClaimStatus
from rayagent.core.commands import Settle
from rayagent.core.messages import Outcome
from rayagent.core.results import ToolResult
from rayagent.core.rules import claims
from rayagent.core.state import CallState, State
from rayagent.errors import JournalError
from rayagent.execution.work import ToolWork
from rayagent.session.jobs import steps
from rayagent.session.jobs.context import JobContext
from rayagent.storage.claims import Claim
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.retrying import pauses, persist
from rayagent.tools.identity import claim_key

_GRACE = 60.0
"""Beyond a tool's timeout, for its worker to start and its session to be rebuilt."""
_POLLS_PER_LOOK_AT_THE_HOLDER = 10


async def until_free(session: JobContext, call: CallState) -> ClaimId | None:
    """The record that the call may try to create. None if the claim has ended the call."""
    tool = session.resolved_for(call).tools[call.tool]
    key = claim_key(tool, call.arguments)
    claim, waits = _claim(session, key), pauses()
    try:
        for poll in count(1):
            number, last = await persist(claim.last)
            step = claims.next_step(last, call, session.rule_context.now, tool.once_for)
            if last is None or step != "wait":
                break
            if poll % _POLLS_PER_LOOK_AT_THE_HOLDER == 0 and await _is_abandoned(session, last):
                await persist(partial(claim.add, number + 1, replace(last, status="unknown")))
            await asyncio.sleep(next(waits))
        await _learn_of_settlements(session, key)
    except JournalError as error:
        steps.end(session, call, "error", ToolResult(f"Not run: {error.message}", "error"))
        return None
    if last is None or step == "take":
        return ClaimId(key, number + 1)
    if step == "refuse":
        await _refuse(session, call, key, last)
    else:
        await _repeat(session, call, last)
    return None


async def take(session: JobContext, call: CallState, work: ToolWork) -> bool:
    """Whether the attempt holds the claim, and so may be launched."""
    queues = work.needs.options or work.needs.replicas
    longest = work.timeout + _GRACE + (work.resource_timeout if queues else 0)
    return await _compete(session, call, "held", longest)


async def was_taken(session: JobContext, call: CallState) -> bool:
    """For an attempt that gave no result. After a no, it can never be launched."""
    return await _compete(session, call, claims.status_after(call, "cancelled"))


async def report(
    session: JobContext, call: CallState, outcome: Outcome, result: ToolResult
) -> tuple[Outcome, ToolResult]:
    """Say how the attempt that held the claim has ended. An earlier owner may have known better."""
    assert call.claim
    new = _record(session, call, claims.status_after(call, outcome))
    new = replace(new, result=claims.for_repeats(result)) if outcome == "ok" else new
    claim, last = _claim(session, call.claim.key), replace(new, status="held")
    number = call.claim.number
    while claims.may_follow(new, last):
        number += 1
        last = await persist(partial(claim.add, number, new))
    if outcome == "unknown" and claims.may_follow(last, new):
        return claims.outcome_in(last)
    return outcome, result


async def release(session: JobContext, call: CallState) -> None:
    await report(session, call, *claims.NOT_APPLIED)


async def settle(session: JobContext, command: Settle, now: float) -> None:
    """Comes before the session's own record, so that no two sessions can settle it differently."""
    write = session.state.unknown_writes.get(command.call)
    if write and write.claim and write.is_unsettled:
        claim = _claim(session, write.claim)
        number, about = await claim.last_about(command.call)
        while new := claims.settlement(session.state, about, command.applied):
            number += 1
            about = await claim.add(number, replace(new, at=now))


async def _compete(
    session: JobContext, call: CallState, status: ClaimStatus, seconds: float = 0
) -> bool:
    assert call.claim
    ours = _record(session, call, status)
    ours = replace(ours, overdue_at=ours.at + seconds) if seconds else ours
    first = await persist(partial(_claim(session, call.claim.key).add, call.claim.number, ours))
    return first.status == "held" and claims.is_same_attempt(first, ours)


async def _repeat(session: JobContext, call: CallState, applied: ClaimRecord) -> None:
    outcome, result = claims.outcome_in(applied)
    if applied.call == call.id:
        return steps.end(session, call, outcome, result)
    # This session's agent may have another hook than the one that has reviewed it.
    shown = await steps.reviewed(session, call, result)
    return steps.end(session, call, outcome, shown, repeat_of=applied.call)


async def _refuse(session: JobContext, call: CallState, key: str, unknown: ClaimRecord) -> None:
    holder = await _state_of_holder(session, unknown)
    names = session.resolved_for(call).tools[call.tool].once_per
    shared = {name: value for name, value in call.arguments.items() if name in names}
    adopted = claims.adopt(holder or State(), unknown, key, call, shared, session.rule_context.now)
    if adopted and not claims.lists(session.state, unknown.call):
        await session.record_and_go_on(adopted)
    steps.end(session, call, "error", claims.REFUSED)


async def _learn_of_settlements(session: JobContext, key: str) -> None:
    """A session lists an unknown write until it hears that another has settled it."""
    for call_id, write in list(session.state.unknown_writes.items()):
        if write.claim == key and write.is_unsettled:
            _, about = await persist(partial(_claim(session, key).last_about, call_id))
            if about and about.status in ("applied", "free") and write.is_unsettled:
                applied = about.status == "applied"
                answer = m.CallAnswered(write.effect.turn_id, call_id, "settlement", applied)
                await session.record_and_go_on(answer)


async def _is_abandoned(session: JobContext, held: ClaimRecord) -> bool:
    holder, now = await _state_of_holder(session, held), session.rule_context.now
    return not claims.is_still_running(holder, held, now) if holder else now >= held.overdue_at


async def _state_of_holder(session: JobContext, record: ClaimRecord) -> State | None:
    try:
        return (await persist(Journal(session.store, session_prefix(record.holder)).load)).state
    except JournalError:
        return None


def _claim(session: JobContext, key: str) -> Claim:
    return Claim(session.store, session.address.tenant, key)


def _record(session: JobContext, call: CallState, status: ClaimStatus) -> ClaimRecord:
    now = round(session.rule_context.now, 3)
    return ClaimRecord(status, session.address, call.turn, call.id, call.attempts, now)
