"""The job for a tool that changes only its own session. Change and result are one commit."""

from dataclasses import replace
from typing import TYPE_CHECKING

from rayagent.core import output
from rayagent.core.results import ToolResult
from rayagent.core.rules import outcomes
from rayagent.core.state import CallState
from rayagent.errors import RayAgentError
from rayagent.session.jobs import steps
from rayagent.tools.arguments import typed_arguments
from rayagent.tools.builtin.session_tools import SessionToolContext
from rayagent.tools.text import describe

if TYPE_CHECKING:
    from rayagent.session.driver import Driver


async def run(driver: "Driver", call: CallState) -> None:
    if not await steps.is_let_through(driver, call):
        return
    steps.begin(driver, call)
    while True:
        session = SessionToolContext(driver.state, driver.world.now(), driver.blob)
        result = await _use(driver, call, session)
        shown = await steps.reviewed(driver, call, result)
        # An upload can land, or a timer fire, while the tool reads or the hook runs.
        if not session.is_out_of_date:
            break
    fitted = output.fit(driver.state, call.id, shown)
    ended = outcomes.end_call(driver.rule_context, call, outcomes.judge(call, result)[0], fitted)
    driver.record([*session.changes, *ended], session.blobs | fitted.blobs)


async def _use(driver: "Driver", call: CallState, session: SessionToolContext) -> ToolResult:
    tool = driver.resolved.tools[call.tool]
    context = replace(steps.context_for(driver, call.id), state=session)
    try:
        return ToolResult(await tool.function(context, **typed_arguments(tool, call.arguments)))
    except Exception as error:
        session.changes.clear()
        text = error.message if isinstance(error, RayAgentError) else describe(error)
        return ToolResult(text, "error")
