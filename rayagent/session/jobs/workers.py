"""The job that takes a call to a function from its intent to its result."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.replies import Delta
from rayagent.core.results import Interruption, ToolResult
from rayagent.core.rules import background, files, outcomes
from rayagent.core.state import CallState
from rayagent.execution.calls import Ending
from rayagent.execution.supervisor import VOID
from rayagent.execution.work import Began, Needs, Signal, ToolWork, Waiting
from rayagent.session.jobs import claims, steps, tool_contexts
from rayagent.session.jobs.context import JobContext
from rayagent.shell.tool import ShellSession, ShellTool
from rayagent.tools.definition import Tool
from rayagent.tools.files import Files


async def run(session: JobContext, call: CallState, cancel: bool) -> None:
    supervisor = session.executor.calls.supervisor
    ending: Ending | None = None
    if call.ticket:
        ending = await supervisor.rejoin(call.ticket, cancel, partial(_relay, session, call))
    elif call.in_background or await steps.is_let_through(session, call):
        ending = await _start(session, call)
    if ending is None:
        return
    ticket = call.ticket
    await _conclude(session, call, ending, cancel)
    if ticket:
        session.when_stored(partial(supervisor.forget, ticket))


async def _start(session: JobContext, call: CallState) -> Ending | None:
    """None if the call has been ended, or held, without an attempt."""
    calls, relay = session.executor.calls, partial(_relay, session, call)
    tool, claim = session.resolved_for(call).tools[call.tool], None
    if tool.once_per and (claim := await claims.until_free(session, call)) is None:
        return None
    work = await _work(session, call)
    if _takes_context(session, call, tool) and steps.is_held_for_secrets(
        session, call, work.context
    ):
        return None
    if call.check.effect == "read":
        await steps.begin(session, call)
        return await calls.run(work, relay)
    work = replace(work, ticket=await calls.supervisor.issue())
    await steps.begin(session, call, ticket=work.ticket, claim=claim)
    if claim and not await claims.take(session, call, work):
        return await calls.supervisor.rejoin(work.ticket, True, relay)  # This voids the ticket.
    return await calls.supervisor.launch(work, relay)


async def _conclude(session: JobContext, call: CallState, ending: Ending, cancel: bool) -> None:
    has_claim = call.claim is not None
    if has_claim and isinstance(ending, Interruption) and not await claims.was_taken(session, call):
        has_claim, ending = False, VOID
    if again := outcomes.rerun(call, ending):
        # If it may have taken effect, it keeps the claim for its next attempt.
        if has_claim and not (again.began or call.tainted):
            await claims.release(session, call)
        return session.record([again])
    outcome, result = outcomes.judge(call, ending)
    if outcome == "unknown" and (found := await _verify(session, call, cancel)):
        outcome, result = "ok", found
    made = result
    if not result.deferred and (outcome == "ok" or isinstance(ending, ToolResult)):
        result = await steps.reviewed(session, call, result, cancel)
    if has_claim:
        outcome, result = await claims.report(session, call, outcome, result)
    if result.deferred:
        written, blobs = files.changed_by(session.state, made)
        return session.record([*written, *background.defer(call, result.text)], blobs)
    return steps.end(session, call, outcome, result, made=made)


async def _work(session: JobContext, call: CallState) -> ToolWork:
    tool, limits = session.resolved_for(call).tools[call.tool], session.resolved.policy.limits
    stored = dict(session.state.files) if _takes_context(session, call, tool) else {}
    if stored:
        await session.blobs_stored()  # A read runs ahead of its commit.
    context = replace(await tool_contexts.for_call(session, call.id), files=Files())
    if isinstance(tool, ShellTool):
        context.state = ShellSession(
            session.store.url, session.state.origin, session.state.created_at, session.state.shell
        )
    return ToolWork(
        tool=call.tool,
        arguments=call.check.exact or call.arguments,
        context=context,
        files=stored,
        needs=_needs(tool, suspect=call.losses > 0),
        timeout=tool.timeout or limits.tool_timeout,
        resource_timeout=limits.resource_timeout,
    )


def _takes_context(session: JobContext, call: CallState, tool: Tool[..., Any]) -> bool:
    asks = any(each.is_context for each in tool.parameters)
    return bool(asks or tool.verify or session.resolved_for(call).agent.deps)


def _needs(tool: Tool[..., Any], suspect: bool) -> Needs:
    names = ("num_cpus", "num_gpus", "resources", "runtime_env")
    options = {name: value for name in names if (value := getattr(tool, name))}
    # Ray ends a worker after each task that used a GPU, and a costly setup would go with it.
    replicas = tool.replicas or (1 if tool.setup and tool.num_gpus else 0)
    # Only a process can be killed, and a call that lost one worker may have taken it down itself.
    alone = suspect or bool(options) or (not tool.is_async and tool.effect != "read")
    takes_turns = bool(tool.setup and not (tool.is_async or tool.thread_safe))
    may_share_worker = tool.effect == "read" and not (alone or takes_turns)
    return Needs(options, replicas, alone, may_share_worker, sync=not tool.is_async)


def _relay(session: JobContext, call: CallState, signal: Signal) -> None:
    # A call may linger for a moment after it was given up.
    if session.failure or not call.running or not session.state.has(call):
        return
    match signal:
        case Delta():
            session.show(signal, call.turn, call.id)
        case Waiting():
            session.record([m.CallWaiting(call.turn, call.id, signal.message)])
        case Began() if call.waiting:
            session.record([m.CallWaiting(call.turn, call.id)])


async def _verify(session: JobContext, call: CallState, stopping: bool) -> ToolResult | None:
    tool = session.resolved_for(call).tools.get(call.tool)
    if tool is None or tool.verify is None or tool.spec.signature != call.check.signature:
        return None
    work = replace(await _work(session, call), verify=True)
    try:
        async with asyncio.timeout(steps.TIMEOUT_WHILE_STOPPING if stopping else None):
            found = await session.executor.calls.run(work, lambda _: None)
    except TimeoutError:
        return None
    return found if isinstance(found, ToolResult) else None
