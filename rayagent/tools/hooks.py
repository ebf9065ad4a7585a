"""The application's say in a call. A hook that fails is taken to have given the cautious answer."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from rayagent.core.api.schemas import Call
from rayagent.core.results import ToolResult
from rayagent.core.text import valid_utf8
from rayagent.tools.context import ToolContext, log_failure, without_secrets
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
        what = f"The approval rule of {tool.name} raised, so a person decides."
        log_failure(logger, logging.ERROR, what, error, context)
        return True


async def objection(before_tool: Callable[..., Any], context: ToolContext, call: Call) -> str:
    """Why the call may not run. Empty if it may."""
    try:
        verdict = await call_user(before_tool, context, call)
    except BaseException as error:
        if comes_from_outside(error):
            raise
        return describe(error, partial(without_secrets, context))
    if verdict is False:
        return "the application does not allow this call."
    return without_secrets(context, valid_utf8(verdict)) if isinstance(verdict, str) else ""


async def reviewed(
    after_tool: Callable[..., Any], context: ToolContext, call: Call, result: ToolResult
) -> ToolResult:
    try:
        replacement = await call_user(after_tool, context, call, result.text)
    except BaseException as error:
        if comes_from_outside(error):
            raise
        what = f"after_tool raised, so the output of {call.tool} is withheld."
        log_failure(logger, logging.ERROR, what, error, context)
        return withheld(f"raised {type(error).__name__}")
    if replacement is None:
        return result
    redact = partial(without_secrets, context)
    replaced = to_result(replacement, trim=result.trimmed is not None, redact=redact)
    # Whatever the hook makes of the note, the model still has no output.
    status = "discarded" if result.status == "discarded" else replaced.status
    return replace(replaced, status=status, images=replaced.images or result.images)


def withheld(what_the_hook_did: str) -> ToolResult:
    """The hook may be what redacts the output, so its failure must not let the output through."""
    text = f"The tool did run, but its output is withheld: a hook {what_the_hook_did}."
    return ToolResult(text, "discarded")
