"""The steps that every call takes, wherever it runs: check, hook, intent, hook, result."""

import asyncio
import json
from copy import deepcopy
from typing import Any, cast

from rayagent.core import milestones as m
from rayagent.core import output
from rayagent.core.api.schemas import Call
from rayagent.core.digests import digest
from rayagent.core.messages import Outcome, ToolCall
from rayagent.core.results import ToolResult
from rayagent.core.rules import budgets, duplicate_writes, files, outcomes, prompts, secrets
from rayagent.core.state import CallState
from rayagent.session.jobs import tool_contexts
from rayagent.session.jobs.context import JobContext
from rayagent.tools import hooks
from rayagent.tools.arguments import check_arguments
from rayagent.tools.context import Secrets, ToolContext
from rayagent.tools.definition import Tool
from rayagent.tools.identity import EarlierCall, claim_key, identify

TIMEOUT_WHILE_STOPPING = 10.0
"""For `verify` and for `after_tool`, where no turn's timeout bounds them."""


async def check(session: JobContext, call: ToolCall) -> m.Check:
    tool = session.resolved.tools.get(call.name)
    if tool is None:
        offered = ", ".join(schema.name for schema in prompts.offered_tools(session.rule_context))
        remedy = f"Call one of: {offered}." if offered else "There are no tools; just answer."
        return m.Check(arguments={}, problem=f"There is no tool {call.name[:100]!r}. {remedy}")
    checked = check_arguments(tool, call.arguments)
    return m.Check(
        signature=tool.spec.signature,
        effect=tool.effect,
        serial=not tool.parallel,
        final=tool.final,
        runs_on=tool.runs_on,
        approval=not checked.problem
        and await _needs_approval(session, tool, call, checked.arguments),
        arguments=None if _spells(call.arguments, checked.arguments) else checked.arguments,
        exact=None if checked.exact == checked.arguments else checked.exact,
        repairs=checked.repairs,
        problem=checked.problem,
        only_raises=tool.failures == "raised",
        identity="" if checked.problem else _identity(session, tool, checked.arguments),
        claim=claim_key(tool, checked.arguments) if tool.once_per and not checked.problem else "",
    )


async def is_let_through(session: JobContext, call: CallState) -> bool:
    """If `before_tool` objects, that ends the call. If a hook lacks its secrets, the call waits."""
    resolved = session.resolved
    guards = resolved.hooks("before_tool")
    if not (guards or resolved.hooks("after_tool")):
        return True
    context = await tool_contexts.for_call(session, call.id)
    if is_held_for_secrets(session, call, context):
        return False
    for guard in guards:
        if why := await hooks.objection(guard, context, _as_call(call)):
            end(session, call, "error", ToolResult(f"Blocked, and not run: {why}", "error"))
            return False
    return True


def is_held_for_secrets(session: JobContext, call: CallState, context: ToolContext) -> bool:
    """A call in the background has no turn that could wait."""
    if is_held := bool(cast(Secrets, context.secrets).lost) and not call.in_background:
        session.record(secrets.hold(call))
    return is_held


async def begin(session: JobContext, call: CallState, **more: Any) -> None:
    attempt = call.attempts + 1
    started = m.CallStarted(
        call.turn, call.id, call.tool, call.arguments, attempt, script=call.script, **more
    )
    await session.record_and_go_on(started)


async def reviewed(
    session: JobContext, call: CallState, result: ToolResult, stopping: bool = False
) -> ToolResult:
    if not (guards := session.resolved_for(call).hooks("after_tool")):
        return result
    if budgets.may_cause_crashes(session.rule_context, call):
        return hooks.withheld("may be what keeps crashing the session")
    try:
        async with asyncio.timeout(
            TIMEOUT_WHILE_STOPPING if stopping or call.in_background else None
        ):
            context = await tool_contexts.for_call(session, call.id)
            for guard in guards:
                result = await hooks.reviewed(guard, context, _as_call(call), result)
            return result
    except TimeoutError:
        return hooks.withheld("did not return in time")


def end(
    session: JobContext,
    call: CallState,
    outcome: Outcome,
    result: ToolResult,
    repeat_of: str = "",
    made: ToolResult | None = None,
) -> None:
    """`made` is the result as the tool gave it, before any hook replaced it."""
    fitted = output.fit(session.state, call.id, result)
    ctx = session.rule_context
    barred = duplicate_writes.bar_unseen(ctx, call, outcome, result)
    ended = outcomes.end_call(ctx, call, outcome, fitted, repeat_of=repeat_of)
    written, blobs = files.changed_by(session.state, made)
    session.record([*written, *barred, *ended], fitted.blobs | blobs)


async def _needs_approval(
    session: JobContext, tool: Tool[..., Any], call: ToolCall, arguments: dict[str, Any]
) -> bool:
    if session.resolved.approves_writes and tool.effect != "read":
        return True
    if not callable(tool.approval):
        return tool.approval
    rule = session.resolved.with_deps(tool.approval)
    context = await tool_contexts.for_call(session, call.id)
    return await hooks.needs_approval(rule, tool.name, context, arguments)


def _identity(session: JobContext, tool: Tool[..., Any], arguments: dict[str, Any]) -> str:
    """Empty where the digest of the arguments as they are will do."""
    state = session.state
    earlier = [
        EarlierCall(each.digest, each.arguments, each.written)
        for each in state.background.values()
        if each.tool == tool.name
    ]
    earlier += [
        EarlierCall(each.digest, each.effect.arguments, each.written)
        for each in state.unknown_writes.values()
        if each.effect.tool == tool.name and each.bars_a_repeat
    ]
    identity = identify(tool, arguments, earlier)
    return "" if identity == digest(tool.name, arguments) else identity


def _spells(raw: str, arguments: dict[str, Any]) -> bool:
    """Whether the model's own text gives these very arguments, so that they need no second copy."""
    try:
        return json.dumps(json.loads(raw)) == json.dumps(arguments)
    except (ValueError, RecursionError):
        return False


def _as_call(call: CallState) -> Call:
    return Call(call_id=call.id, tool=call.tool, arguments=deepcopy(call.arguments))
