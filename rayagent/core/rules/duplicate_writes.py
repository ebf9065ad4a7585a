"""A write whose outcome is unknown blocks an identical one, which could do the same thing twice.

The block lifts when an operator settles the write as not applied, or when a person asks again after
being warned. A session and its sub-agents share their unknown writes, so all of them are blocked.
"""

from collections.abc import Iterable
from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.fold.calls import as_unknown
from rayagent.core.messages import Outcome
from rayagent.core.results import ToolResult
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import CallState, State
from rayagent.core.unknown_writes import UnknownWrite


def find_original(ctx: RuleContext, call: CallState) -> UnknownWrite | None:
    """The earlier write that this call would duplicate, if one blocks it."""
    state, spec = ctx.state, ctx.policy.tools.get(call.tool)
    for write in state.unknown_writes.values():
        if write.claim and write.claim == call.check.claim and spec and spec.claims:
            continue  # The claim decides, since it may have been settled in another session.
        if write.digest == call.digest and write.bars_a_repeat and not _confirmed(state, write):
            return write
    return None


def bar_unseen(
    ctx: RuleContext, call: CallState, outcome: Outcome, result: ToolResult
) -> list[m.Milestone]:
    """A model is apt to repeat a write whose output it never got, or whose script then failed."""
    unseen = []
    if outcome == "ok" and result.status == "discarded" and call.check.effect != "read":
        unseen = [call]
    elif outcome != "ok" and call.check.runs_on == "script":
        unseen = [
            each
            for each in ctx.turn.step.calls
            if each.script == call.id and each.ended and each.ended.outcome == "ok"
            if (each.check.effect, each.check.runs_on) == ("write", "worker")
        ]
    writes = (as_unknown(ctx.state, each, ctx.now) for each in unseen)
    return [m.UnknownWriteShared(replace(w, status="applied", only_unseen=True)) for w in writes]


def for_a_child(state: State) -> tuple[UnknownWrite, ...]:
    """The unknown writes to hand to a sub-agent.

    It may repeat exactly those that its parent may. They get `warned_after=0`, which makes its
    first input count as a request made after the warning.
    """
    return tuple(
        replace(each, warned_after=0 if _confirmed(state, each) else None)
        for each in state.unknown_writes.values()
    )


def merge(
    state: State, unknown_writes: Iterable[UnknownWrite], from_below: bool
) -> list[m.Milestone]:
    """Take in the unknown writes of the parent, or of a sub-agent if `from_below`.

    A status never goes back to unknown, so the order in which messages arrive does not matter.
    """
    learnt: list[m.Milestone] = []
    for theirs in unknown_writes:
        call_id = theirs.effect.call_id
        ours = state.unknown_writes.get(call_id)
        if ours is None:
            if theirs.bars_a_repeat:
                warned_after = None if from_below else theirs.warned_after
                learnt.append(
                    m.UnknownWriteShared(replace(theirs, warned_after=warned_after), from_below)
                )
        elif ours.bars_a_repeat and theirs.status == "superseded":
            learnt.append(m.UnknownWriteShared(replace(ours, status="superseded")))
        elif ours.is_unsettled and not theirs.is_unsettled:
            applied = theirs.status == "applied"
            learnt.append(m.CallAnswered(ours.effect.turn_id, call_id, "settlement", applied))
    return learnt


def _confirmed(state: State, write: UnknownWrite) -> bool:
    """Whether a person started this turn after the warning. A timer, tool or retry does not count.

    A timer or a tool's result may repeat a write that succeeded without the model seeing it.
    Otherwise a daily job would be barred for good.
    """
    asked = state.turn.input if state.turn else None
    if asked is None or write.warned_after is None or asked.accepted.purpose == "retry":
        return False
    may_ask = write.only_unseen or asked.accepted.source in ("user", "parent")
    return may_ask and asked.number > write.warned_after
