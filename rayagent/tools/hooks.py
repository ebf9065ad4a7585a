"""The application's say in a call. A hook that fails is taken to have given the cautious answer."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from rayagent.core.api.schemas import Call
from rayagent.core.results import ToolResult
from rayagent.core.text import valid_utf8
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool
from rayagent.tools.output import to_result
from rayagent.tools.running import call_user, comes_from_outside
from rayagent.tools.text import describe

logger = logging.getLogger(__name__)


async def needs_approval(
    tool: Tool[..., Any], context: ToolContext, arguments: dict[str, Any]
) -> bool:
    if not callable(tool.approval):
        return tool.approval
    try:
        return bool(await call_user(tool.approval, context, deepcopy(arguments)))
    except BaseException as error:
        if comes_from_outside(error):
            raise
        logger.exception("The approval rule of %s raised, so a person decides.", tool.name)
        return True


async def objection(before_tool: Callable[..., Any], context: ToolContext, call: Call) -> str:
    """Why the call may not run. Empty if it may."""
    try:
        verdict = await call_user(before_tool, context, call)
    except BaseException as error:
        if comes_from_outside(error):
            raise
        return describe(error)
    if verdict is False:
        return "the application does not allow this call."
    return valid_utf8(verdict) if isinstance(verdict, str) else ""


async def reviewed(
    after_tool: Callable[..., Any], context: ToolContext, call: Call, result: ToolResult
) -> ToolResult:
    try:
        replacement = await call_user(after_tool, context, call, result.text)
    except BaseException as error:
        if comes_from_outside(error):
            raise
        logger.exception("after_tool raised, so the output of %s is withheld.", call.tool)
        return withheld(f"raised {type(error).__name__}")
    if replacement is None:
        return result
    replaced = to_result(replacement, trim=result.trimmed is not None)
    return replace(replaced, images=replaced.images or result.images)


def withheld(what_the_hook_did: str) -> ToolResult:
    """The hook may be what redacts the output, so its failure must not let the output through."""
    text = f"The tool did run, but its output is withheld: a hook {what_the_hook_did}."
    return ToolResult(text, "discarded")
