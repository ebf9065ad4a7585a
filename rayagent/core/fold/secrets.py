"""Changes to which secrets a turn has."""

from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.commands import Secret
from rayagent.core.state import Input, State


def merged(held: tuple[Secret, ...], given: tuple[Secret, ...]) -> tuple[Secret, ...]:
    """A later secret replaces one of its name, unless a `Grant` brought it for another person.

    Otherwise a customer's turn would go on with the token of the operator who approved its call.
    """
    secrets = {each.name: each for each in held}
    for new in given:
        if new.by is None or new.by == secrets.get(new.name, new).by:
            secrets[new.name] = new
    return tuple(secrets.values())


def add(target: Input, given: tuple[Secret, ...]) -> None:
    target.accepted = replace(target.accepted, secrets=merged(target.accepted.secrets, given))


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
