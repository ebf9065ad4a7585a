"""Which turn a command's secrets go to, and how a call waits for those that were lost."""

from dataclasses import replace

from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.api.schemas import Pending
from rayagent.core.fold.secrets import merged
from rayagent.core.rules import requests
from rayagent.core.state import CallState, Input, State


def with_secrets(
    state: State, command: commands.Command, milestones: list[m.Milestone]
) -> list[m.Milestone]:
    """A command's milestones, with its secrets. One that is a repeat can still bring those."""
    if not isinstance(command, commands.WithSecrets | commands.SubAgentTask) or not command.secrets:
        return milestones
    for index, each in enumerate(milestones):
        if isinstance(each, m.InputAccepted):
            return [*milestones[:index], merged(each, command.secrets), *milestones[index + 1 :]]
    if (target := _recipient(state, command)) is None:
        return milestones
    held, now = target.accepted.secrets, merged(target.accepted, command.secrets).secrets
    return milestones if now == held else [m.SecretsGiven(target.id, now), *milestones]


def for_a_child(state: State) -> tuple[commands.Secret, ...]:
    """Only their names travel. The values stay with the session that was given them."""
    assert state.turn
    secrets = state.turn.input.accepted.secrets
    return tuple(replace(each, by=None, holder=each.holder or state.address) for each in secrets)


def hold(call: CallState) -> list[m.Milestone]:
    pending = Pending(call_id=call.id, tool=call.tool, arguments=call.arguments, kind="secrets")
    # A read that was running when its owner was lost still counts as running.
    stopped = [m.CallInterrupted(call.turn, call.id, began=False, lost=False)] * call.running
    return [*stopped, m.CallHeld(call.turn, pending)]


def _recipient(state: State, command: commands.Command) -> Input | None:
    turn = state.turn
    match command:
        case commands.Send():
            return state.open_input(requests.receipt(state, command))
        case commands.Decide() | commands.Respond() | commands.Settle() if turn:
            # A late repeat of an answer must not bring its secrets into somebody's later turn.
            is_ours = command.call in {*turn.pending, *(each.id for each in turn.step.calls)}
            return turn.input if is_ours else None
    return turn.input if turn else None
