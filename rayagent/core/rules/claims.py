"""What a call does about the claim that it finds, and what may be added to one."""

from dataclasses import replace
from typing import Any, Literal

from rayagent.core import milestones as m
from rayagent.core.api.schemas import UnknownEffect
from rayagent.core.api.views import moment
from rayagent.core.claims import ClaimRecord, ClaimStatus
from rayagent.core.digests import idempotency_key
from rayagent.core.messages import Outcome
from rayagent.core.results import ToolResult
from rayagent.core.state import CallState, State
from rayagent.core.unknown_writes import UnknownWrite
from rayagent.errors import Conflict

_CERTAINTY: tuple[ClaimStatus, ...] = ("held", "unknown", "free", "applied")
"""From the least that can be known of a claim to the most."""

REFUSED = ToolResult(
    "Refused, and not run: this is done only once, and an earlier call for it has an unknown "
    "outcome. An operator has to check that call and settle it. Tell the user.",
    "error",
)
NOT_APPLIED: tuple[Outcome, ToolResult] = (
    "error",
    ToolResult("The call was interrupted, and had no effect.", "error"),
)
_CONFIRMED = ToolResult("An operator has confirmed that this took effect. Its output was lost.")


def next_step(
    last: ClaimRecord | None, call: CallState, now: float, lifetime: float | None
) -> Literal["take", "wait", "refuse", "repeat"]:
    if last is None or last.status == "free":
        return "take"
    if last.status == "applied":
        has_lapsed = lifetime is not None and now >= last.at + lifetime and last.call != call.id
        return "take" if has_lapsed else "repeat"
    if last.call == call.id:  # An idempotent call that lost an attempt makes the next.
        return "take"
    return "wait" if last.status == "held" else "refuse"


def status_after(call: CallState, outcome: Outcome) -> ClaimStatus:
    if outcome == "ok":
        return "applied"
    return "unknown" if outcome == "unknown" or call.tainted else "free"


def for_repeats(result: ToolResult) -> ToolResult:
    """An outside job reports only to the call that started it."""
    return ToolResult(f"The job {result.text} was started.") if result.deferred else result


def outcome_in(record: ClaimRecord) -> tuple[Outcome, ToolResult]:
    return ("ok", record.result or _CONFIRMED) if record.status == "applied" else NOT_APPLIED


def is_same_attempt(one: ClaimRecord, other: ClaimRecord) -> bool:
    return (one.call, one.attempt) == (other.call, other.attempt)


def may_follow(new: ClaimRecord, last: ClaimRecord) -> bool:
    """Several may report on one attempt: a waiter, an operator, a stalled owner and its successor.

    A report counts only if it is more certain than the last, so their order does not matter.
    """
    is_news = _CERTAINTY.index(new.status) > _CERTAINTY.index(last.status)
    return is_news and is_same_attempt(new, last)


def is_still_running(holder: State, claim: ClaimRecord, now: float) -> bool:
    """A holder reports before it ends its call. So one that has no such call never will."""
    return now < claim.overdue_at and any(each.id == claim.call for each in holder.open_calls)


def lists(state: State, call_id: str) -> bool:
    return call_id in state.unknown_writes and state.unknown_writes[call_id].is_unsettled


def adopt(
    holder: State, claim: ClaimRecord, key: str, call: CallState, shared: dict[str, Any], now: float
) -> m.UnknownWriteShared | None:
    """Lists the unknown write in the session that it blocks, if its own cannot settle it.

    `shared` are the arguments that the two calls are known to have in common.
    """
    if lists(holder, claim.call) or is_still_running(holder, claim, now):
        return None
    effect = UnknownEffect(
        call_id=claim.call,
        tool=call.tool,
        arguments=shared,
        turn_id=claim.turn,
        at=moment(claim.at),
        idempotency_key=idempotency_key(claim.holder.agent, claim.holder.session, claim.call),
    )
    return m.UnknownWriteShared(UnknownWrite(effect, call.digest, written=call.written, claim=key))


def settlement(state: State, about: ClaimRecord | None, applied: bool) -> ClaimRecord | None:
    """The record that settles a call, given the last one about it. None if there is no need."""
    status: ClaimStatus = "applied" if applied else "free"
    if about is None or about.status == status:
        return None
    # An idempotent call keeps its claim between attempts, and can be cancelled there.
    has_ended_here = about.holder == state.address and lists(state, about.call)
    if about.status == "unknown" or (about.status == "held" and has_ended_here):
        return replace(about, status=status)
    if about.status == "held":
        raise Conflict(
            f"Call {about.call!r} is still running in the {about.holder}. Settle it there, if "
            "it ends as unknown."
        )
    raise Conflict(
        f"Call {about.call!r} is known elsewhere as {'not applied' if applied else 'applied'}. "
        "The first answer stands; give the same one here.",
        code="already_answered",
    )
