"""Changes to what a session knows of its sub-agents, and to what it owes them or its parent."""

from rayagent.core import milestones as m
from rayagent.core.digests import digest
from rayagent.core.state import Correspondence, State, Turn


def hear(state: State, turn: Turn, report: m.ChildReported) -> None:
    child = turn.call(report.call).child
    assert child
    child.heard, child.needs_answer, child.ending = report.number, report.waiting, report.ending
    turn.parked = None
    turn.pending = {
        key: each
        for key, each in turn.pending.items()
        if each.via != report.call or key in report.pending
    }
    if ending := report.ending:
        turn.usage += ending.usage
        state.usage += ending.usage
        turn.calls += ending.calls
        # Sub-agents that work side by side use up the same seconds.
        turn.worked = max(turn.worked, child.worked_before + ending.worked)


def stop_errand(state: State) -> None:
    assert state.errand
    state.errand.stopped = True
    for call in state.background.values():
        call.halted = True


def note_delivery(state: State, delivered: m.LetterDelivered) -> None:
    reader = state.call(delivered.call).child if delivered.call else state.errand
    assert reader
    reader.letters.delivered = delivered.number


def count_news(state: State) -> None:
    """Whenever the gist of a letter changes, another is owed."""
    turn, errand = state.turn, state.errand
    children = [call.child for call in turn.open_calls if call.child] if turn else []
    if not (children or errand):
        return
    doubts = [(key, each.status) for key, each in state.doubts.items()]
    for child in children:
        _count(child.letters, doubts, len(child.answers), bool(turn and turn.stopping))
    if errand:
        waits = turn and turn.pending and (list(turn.pending), turn.parked == "answer")
        _count(errand.letters, doubts, waits or None, state.errand_is_over)
        if not (state.inputs or errand.stopped):  # So far it knows only what its parent told it.
            errand.letters.delivered = errand.letters.written


def _count(letters: Correspondence, *gist: object) -> None:
    if (latest := digest(*gist)) != letters.gist:
        letters.gist, letters.written = latest, letters.written + 1
