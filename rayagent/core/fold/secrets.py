"""Changes to which secrets a turn has."""

from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.commands import Secret
from rayagent.core.state import State


def merged(target: m.InputAccepted, given: tuple[Secret, ...]) -> m.InputAccepted:
    """A later secret replaces one of its name. Those of another person's `Grant` are left out.

    Otherwise a customer's turn would go on with the token of the operator who approved its call.
    """
    own = (each for each in given if each.by in (None, target.by))
    secrets = {each.name: each for each in (*target.secrets, *own)}
    return replace(target, secrets=tuple(secrets.values()))


def give(state: State, given: m.SecretsGiven) -> None:
    target, turn = state.open_input(given.turn), state.turn
    assert target
    target.accepted = replace(target.accepted, secrets=given.secrets)
    if turn is None or target is not turn.input:
        return
    # Each call that waited looks again, and waits again if some are still missing.
    for pending in [each for each in turn.pending.values() if each.kind == "secrets"]:
        del turn.pending[pending.call_id]
        turn.parked = None
        if pending.via and (child := turn.call(pending.via).child):
            child.needs_answer = False
