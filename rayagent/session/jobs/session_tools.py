"""The job for a tool that changes only its own session. Change and result are one commit."""

from dataclasses import replace

from rayagent.core import output
from rayagent.core.results import ToolResult
from rayagent.core.rules import outcomes
from rayagent.core.state import CallState
from rayagent.session.jobs import steps, tool_contexts
from rayagent.session.jobs.context import JobContext
from rayagent.tools.arguments import typed_arguments
from rayagent.tools.builtin.session_tools import SessionToolContext
from rayagent.tools.text import explain


async def run(session: JobContext, call: CallState) -> None:
    if not await steps.is_let_through(session, call):
        return
    await steps.begin(session, call)
    while True:
        ctx = session.rule_context
        scope = SessionToolContext(session.state, ctx.limits, ctx.now, session.blob)
        result = await _use(session, call, scope)
        shown = await steps.reviewed(session, call, result)
        # An upload can land, or a timer fire, while the tool reads or the hook runs.
        if not scope.is_out_of_date:
            break
    fitted = output.fit(session.state, call.id, shown)
    ended = outcomes.end_call(session.rule_context, call, outcomes.judge(call, result)[0], fitted)
    session.record([*scope.changes, *ended], scope.blobs | fitted.blobs)


async def _use(session: JobContext, call: CallState, scope: SessionToolContext) -> ToolResult:
    tool = session.resolved.tools[call.tool]
    context = replace(await tool_contexts.for_call(session, call.id), state=scope)
    try:
        return ToolResult(await tool.function(context, **typed_arguments(tool, call.arguments)))
    except Exception as error:
        scope.changes.clear()
        text = explain(error)
        return ToolResult(text, "error")
