"""Changes to what a session knows of its sub-agents, and to what it owes them or its parent."""

from rayagent.core import milestones as m
from rayagent.core.digests import digest
from rayagent.core.state import Child, Outbox, State, Turn


def apply_report(state: State, turn: Turn, report: m.ChildReported) -> None:
    child = turn.call(report.call).child
    assert child
    child.last_report = report.number
    child.needs_answer, child.ending = report.waiting, report.ending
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
        turn.sub_agents += ending.sub_agents
        # Sub-agents that work side by side use up the same seconds.
        turn.worked = max(turn.worked, child.worked_before + ending.worked)


def stop_delegation(state: State) -> None:
    assert state.delegation
    state.delegation.stopped = True
    for call in state.background.values():
        call.cancel_requested = True


def note_delivery(state: State, delivered: m.MessageDelivered) -> None:
    side = state.call(delivered.call).child if delivered.call else state.delegation
    assert side
    side.outbox.delivered = delivered.number
    if isinstance(side, Child):
        side.files = []


def update_outboxes(state: State) -> None:
    """Owe the parent or a child a new message whenever what it would say has changed."""
    turn, delegation = state.turn, state.delegation
    children = [call.child for call in turn.open_calls if call.child] if turn else []
    if not (children or delegation):
        return
    unknown_writes = [(key, each.status) for key, each in state.unknown_writes.items()]
    secrets = [each.key_id for each in turn.input.accepted.secrets] if turn else []
    stopping = bool(turn and turn.stopping)
    for child in children:
        _count(child.outbox, unknown_writes, secrets, len(child.answers), stopping)
    if delegation:
        waits = turn and turn.pending and (list(turn.pending), turn.parked == "answer")
        _count(delegation.outbox, unknown_writes, waits or None, state.delegation_is_over)
        if not (
            state.inputs or delegation.stopped
        ):  # So far it knows only what its parent told it.
            delegation.outbox.delivered = delegation.outbox.written


def _count(outbox: Outbox, *content_digest: object) -> None:
    if (latest := digest(*content_digest)) != outbox.content_digest:
        outbox.content_digest, outbox.written = latest, outbox.written + 1
