"""When an unknown write bars an identical one, and how sessions of one family share that."""

from collections.abc import Iterable
from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.doubts import Doubt
from rayagent.core.state import CallState, State


def twin(state: State, call: CallState) -> Doubt | None:
    for doubt in state.doubts.values():
        if doubt.digest == call.digest and doubt.bars_a_repeat and not _confirmed(state, doubt):
            return doubt
    return None


def for_a_child(state: State) -> tuple[Doubt, ...]:
    """A child's first input comes after a warning at zero, so it may repeat what its parent may."""
    return tuple(
        replace(each, warned_after=0 if _confirmed(state, each) else None)
        for each in state.doubts.values()
    )


def merge(state: State, doubts: Iterable[Doubt], from_below: bool) -> list[m.Milestone]:
    """Learn from a relative. A doubt only ever closes, so the order of letters does not matter."""
    learnt: list[m.Milestone] = []
    for theirs in doubts:
        call_id = theirs.effect.call_id
        ours = state.doubts.get(call_id)
        if ours is None:
            if theirs.bars_a_repeat:
                warned_after = None if from_below else theirs.warned_after
                learnt.append(m.DoubtShared(replace(theirs, warned_after=warned_after), from_below))
        elif ours.bars_a_repeat and theirs.status == "superseded":
            learnt.append(m.DoubtShared(replace(ours, status="superseded")))
        elif ours.status == "unknown" and theirs.status != "unknown":
            applied = theirs.status == "applied"
            learnt.append(m.CallAnswered(ours.effect.turn_id, call_id, "settlement", applied))
    return learnt


def _confirmed(state: State, doubt: Doubt) -> bool:
    """Whether a person asked for this turn after the warning. No timer or tool speaks for them."""
    asked = state.turn.input if state.turn else None
    if asked is None or doubt.warned_after is None:
        return False
    return asked.accepted.source in ("user", "parent") and asked.number > doubt.warned_after
