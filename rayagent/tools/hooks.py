"""Calling the application's hooks. One that fails is taken to have given the cautious answer."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from rayagent.core.api.schemas import Call
from rayagent.core.results import ToolResult
from rayagent.core.text import valid_utf8
from rayagent.errors import ModelRetry, RayAgentError
from rayagent.tools.context import ToolContext, without_secrets
from rayagent.tools.output import to_result
from rayagent.tools.text import describe
from rayagent.tools.user_code import call_user, is_our_cancellation, log_failure

logger = logging.getLogger(__name__)


async def needs_approval(
    rule: Callable[..., Any], tool: str, context: ToolContext, arguments: dict[str, Any]
) -> bool:
    try:
        return bool(await call_user(rule, context, deepcopy(arguments)))
    except BaseException as error:
        if is_our_cancellation(error):
            raise
        what = f"The approval rule of {tool} raised, so a person decides."
        log_failure(logger, logging.ERROR, what, error, context)
        return True


async def objection(before_tool: Callable[..., Any], context: ToolContext, call: Call) -> str:
    """Why the call may not run. Empty if it may."""
    try:
        verdict = await call_user(before_tool, context, call)
    except BaseException as error:
        if is_our_cancellation(error):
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
        if is_our_cancellation(error):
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


class HookFailed(Exception):
    """Its text names only the kind of error, since it is stored and the user may see it."""


class SecretsLost(HookFailed):
    pass


NOT_CHECKED = "This message could not be checked, so it was not answered. Please try again."


async def objection_to_input(
    before_turn: Callable[..., Any], context: ToolContext, text: str
) -> str:
    """Why the turn may not run, in words for the user. Empty if it may."""
    verdict = await _ask("before_turn", before_turn, context, text)
    if not isinstance(verdict, str | bool | None):
        # Such as another framework's verdict object, which must not pass for a yes.
        logger.error("before_turn must return a reason, False or None, not a %s.", type(verdict))
        return NOT_CHECKED
    if verdict is False:
        return "This message is not allowed here."
    return without_secrets(context, valid_utf8(verdict)) if isinstance(verdict, str) else ""


async def passed_reply(after_reply: Callable[..., Any], context: ToolContext, text: str) -> str:
    """The text to show and store. Raises `ModelRetry` or `HookFailed` if there is none."""
    try:
        replacement = await _ask("after_reply", after_reply, context, text, may_raise=(ModelRetry,))
    except ModelRetry as retry:
        raise ModelRetry(without_secrets(context, valid_utf8(str(retry)))) from None
    if replacement is None:
        return text
    return to_result(replacement, redact=partial(without_secrets, context)).text


async def instructions(compute: Callable[..., Any], context: ToolContext) -> str:
    text = await _ask("The instructions function", compute, context)
    if not isinstance(text, str):
        logger.error("The instructions function must return a string, not a %s.", type(text))
        raise HookFailed("TypeError")
    return without_secrets(context, valid_utf8(text))


async def _ask(
    name: str,
    hook: Callable[..., Any],
    context: ToolContext,
    *args: Any,
    may_raise: tuple[type[Exception], ...] = (),
) -> Any:
    try:
        return await call_user(hook, context, *args)
    except BaseException as error:
        if is_our_cancellation(error) or isinstance(error, may_raise):
            raise
        if isinstance(error, RayAgentError) and error.code == "missing_secret":
            raise SecretsLost from None
        log_failure(logger, logging.ERROR, f"{name} raised.", error, context)
        raise HookFailed(type(error).__name__) from None
