"""The job that runs a script. Each call that it makes joins the step, like one of the model's.

A script that was interrupted starts again from its first line, and is handed the stored results of
the calls that it had made. So a paused interpreter is never stored, and no call runs twice.
"""

import json
from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.digests import digest
from rayagent.core.messages import ToolCall
from rayagent.core.results import ToolResult
from rayagent.core.rules import outcomes
from rayagent.core.state import CallState
from rayagent.session.jobs import steps
from rayagent.session.jobs.context import JobContext
from rayagent.tools.builtin.code import CallFailed, CodeTool, Script
from rayagent.tools.builtin.handoffs import HandoffTool


class _Diverged(Exception):
    """The script has not made the call that it made at this point before."""


async def run(session: JobContext, call: CallState) -> None:
    if not call.running:
        if not await steps.is_let_through(session, call):
            return
        await steps.begin(session, call)
    caller = _Caller(session, call)
    try:
        result = await caller.interpret()
    except _Diverged:
        text = "The script was interrupted, and stopped because it then took another course."
        result = ToolResult(text, "error")
    await caller.until_all_have_ended()
    outcome = outcomes.judge(call, result)[0]
    steps.end(session, call, outcome, await steps.reviewed(session, call, result))


class _Caller:
    def __init__(self, session: JobContext, script: CallState) -> None:
        self._session, self._script, self._turn = session, script, session.rule_context.turn
        self._earlier = [each.id for each in self._turn.step.calls if each.script == script.id]
        self._made = 0

    async def interpret(self) -> ToolResult:
        tools, call = self._session.resolved.tools, self._script
        tool = tools.get(call.tool)
        if not isinstance(tool, CodeTool):
            return ToolResult(f"The tool {call.tool} was changed or removed.", "error")
        functions = {
            name: tuple(each.spec.schema.parameters["properties"])
            for name, each in tools.items()
            if each.runs_on != "script" and not (each.final or isinstance(each, HandoffTool))
        }
        script = Script(call.arguments["code"], functions, self._call, call.id, call.started_at)
        result = await tool.interpret(script)
        if result.status == "ok" and self._made < len(self._earlier):
            raise _Diverged
        return result

    async def until_all_have_ended(self) -> None:
        while any(each.script == self._script.id for each in self._turn.open_calls):
            await self._session.changed.wait()

    async def _call(self, name: str, arguments: str) -> Any:
        session, script, index = self._session, self._script, self._made
        self._made += 1
        call_id = f"call_{digest(script.id, index, name, arguments)[:16]}"
        if index >= len(self._earlier):
            call = ToolCall(name, arguments, call_id)
            check = replace(await steps.check(session, call), final=False)
            await session.record_and_go_on(m.ScriptCalled(script.turn, script.id, call, check))
        elif self._earlier[index] != call_id:
            raise _Diverged
        while (ended := self._turn.call(call_id).ended) is None:
            await session.changed.wait()
        if ended.outcome not in ("ok", "background"):
            raise CallFailed(ended.text)
        if not ended.blob:
            return json.loads(ended.text) if ended.structured else ended.text
        if (whole := await session.blob(ended.blob)) is None:
            raise CallFailed("The call did run, but its output is gone from the store.")
        return json.loads(whole) if ended.structured else whole.decode()
