"""Turns a caller's command into the milestones and blobs to store for it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, assert_never

from rayagent.core import commands, output
from rayagent.core import milestones as m
from rayagent.core.limits import Limits
from rayagent.core.rules import (
    background,
    files,
    forks,
    imported_messages,
    requests,
    rollouts,
    secrets,
    sub_agents,
    timers,
)
from rayagent.core.state import State
from rayagent.errors import Conflict


class Change(NamedTuple):
    milestones: list[m.Milestone]
    blobs: Mapping[str, bytes] = {}
    """To be stored first."""


def handle(
    state: State,
    address: commands.Address,
    command: commands.Command,
    limits: Limits,
    now: float,
    token: Callable[[], str],
) -> Change:
    """Raises if the command is refused. One that was handled before changes nothing."""
    if state.delegation and isinstance(command, commands.Send | commands.Rewind):
        raise Conflict(
            f"The {address} is a sub-agent. Send to the {state.delegation.began.parent}."
        )
    milestones, blobs = _handle(state, address, command, limits, now, token)
    change = Change(secrets.with_secrets(state, command, milestones), blobs)
    if state.session or not isinstance(command, commands.Opening | commands.SubAgentTask):
        return change
    opened = m.SessionOpened(
        address.agent, address.session, token(), command.metadata, address.tenant
    )
    return Change([opened, *change.milestones], change.blobs)


def _handle(
    state: State,
    address: commands.Address,
    command: commands.Command,
    limits: Limits,
    now: float,
    token: Callable[[], str],
) -> Change:
    match command:
        case commands.Send():
            content = output.attach(state, command.text, command.images, command.documents)
            max_queued = command.limits.get("max_queued", limits.max_queued)
            sent = requests.send(state, address, command, content, max_queued)
            adjusted = rollouts.adjust(state, command.batch_settings, is_new=bool(sent))
            return Change([*adjusted, *sent], content.blobs)
        case commands.Score():
            return Change(rollouts.score(state, command))
        case commands.Respond():
            content = output.fit(state, command.call, command.result)
            return Change(requests.respond(state, command, content, now), content.blobs)
        case commands.Cancel():
            return Change(requests.cancel(state, command))
        case commands.Decide():
            return Change(requests.decide(state, command, now))
        case commands.Settle():
            return Change(requests.settle(state, command))
        case commands.MoveToBackground():
            return Change(background.move_to_background(state, command.call))
        case commands.CancelCall():
            return Change(background.cancel_call(state, command.call))
        case commands.Schedule():
            when = command.at, command.delay, command.cron, command.timezone
            if not (request := requests.new_request(state, command.request_id, command.text, when)):
                return Change([])
            timer = timers.set_timer(state, command, f"timer_{token()}", now)
            return Change([replace(timer, request=request)])
        case commands.Unschedule():
            return Change(timers.cancel(state, command.timer))
        case commands.PutFiles():
            if command.only_at_the_start and state.inputs:
                return Change([])
            return Change(*files.put(state, command.files))
        case commands.DeleteFile():
            return Change([m.FileDeleted(command.path)] if command.path in state.files else [])
        case commands.Fork():
            return Change(forks.begin(state, address, command))
        case commands.Rewind():
            return Change(forks.rewind(state, command))
        case commands.Import():
            return Change(*imported_messages.begin(state, address, command))
        case commands.SubAgentTask():
            return Change(sub_agents.take_task(state, command, now))
        case commands.SubAgentReport():
            return Change(sub_agents.take_report(state, command))
        case commands.Delete():
            return Change(requests.delete(state, command))
        case commands.Resume():
            return Change([])
        case _:
            assert_never(command)
