"""The job that takes a call to a function from its intent to its result."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rayagent.core import milestones as m
from rayagent.core.replies import Delta
from rayagent.core.results import ToolResult
from rayagent.core.rules import background, outcomes
from rayagent.core.state import CallState
from rayagent.session.calls import Ending
from rayagent.session.jobs import steps
from rayagent.session.work import Began, Needs, Signal, ToolWork, Waiting
from rayagent.tools.definition import Tool

if TYPE_CHECKING:
    from rayagent.session.driver import Driver


async def run(driver: "Driver", call: CallState, cancel: bool) -> None:
    keeper = driver.crew.calls.keeper
    if call.ticket:
        ending = await keeper.rejoin(call.ticket, cancel, partial(_relay, driver, call))
    elif call.in_background or await steps.is_let_through(driver, call):
        ending = await _start(driver, call)
    else:
        return
    ticket = call.ticket
    await _conclude(driver, call, ending, cancel)
    if ticket:
        await driver.stored()
        keeper.forget(ticket)


async def _start(driver: "Driver", call: CallState) -> Ending:
    calls, relay = driver.crew.calls, partial(_relay, driver, call)
    ticket = "" if call.check.effect == "read" else await calls.keeper.issue()
    work = replace(_work(driver, call), ticket=ticket)
    steps.begin(driver, call, ticket=ticket)
    # Only a plain read may run ahead of its commit.
    if ticket or call.check.approval:
        await driver.stored()
    return await (calls.keeper.launch(work, relay) if ticket else calls.run(work, relay))


async def _conclude(driver: "Driver", call: CallState, ending: Ending, cancel: bool) -> None:
    if again := outcomes.rerun(call, ending):
        return driver.record([again])
    outcome, result = outcomes.judge(call, ending)
    if outcome == "unknown" and (found := await _verify(driver, call, cancel)):
        outcome, result = "ok", found
    if result.deferred:
        return driver.record(background.defer(call, result.text))
    if outcome == "ok" or isinstance(ending, ToolResult):
        result = await steps.reviewed(driver, call, result, cancel)
    return steps.end(driver, call, outcome, result)


def _work(driver: "Driver", call: CallState) -> ToolWork:
    tool, limits = driver.resolved.tools[call.tool], driver.resolved.policy.limits
    return ToolWork(
        tool=call.tool,
        arguments=call.check.exact or call.arguments,
        context=steps.context_for(driver, call.id),
        needs=_needs(tool, suspect=call.losses > 0),
        timeout=tool.timeout or limits.tool_timeout,
        resource_timeout=limits.resource_timeout,
    )


def _needs(tool: Tool[..., Any], suspect: bool) -> Needs:
    names = ("num_cpus", "num_gpus", "resources", "runtime_env")
    options = {name: value for name in names if (value := getattr(tool, name))}
    # Ray ends a worker after each task that used a GPU, and a costly setup would go with it.
    replicas = tool.replicas or (1 if tool.setup and tool.num_gpus else 0)
    # Only a process can be killed, and a call that lost one worker may have taken it down itself.
    alone = suspect or bool(options) or (not tool.is_async and tool.effect != "read")
    return Needs(options, replicas, alone, sync=not tool.is_async)


def _relay(driver: "Driver", call: CallState, signal: Signal) -> None:
    # A call may linger for a moment after it was given up.
    if driver.failure or not call.running or not driver.state.has(call):
        return
    match signal:
        case Delta():
            driver.show(signal, call.turn, call.id)
        case Waiting():
            driver.record([m.CallWaiting(call.turn, call.id, signal.message)])
        case Began() if call.waiting:
            driver.record([m.CallWaiting(call.turn, call.id)])


async def _verify(driver: "Driver", call: CallState, stopping: bool) -> ToolResult | None:
    tool = driver.resolved.tools.get(call.tool)
    if tool is None or tool.verify is None or tool.spec.signature != call.check.signature:
        return None
    work = replace(_work(driver, call), verify=True)
    try:
        async with asyncio.timeout(steps.PATIENCE_WHILE_STOPPING if stopping else None):
            found = await driver.crew.calls.run(work, lambda _: None)
    except TimeoutError:
        return None
    return found if isinstance(found, ToolResult) and found.status == "ok" else None
