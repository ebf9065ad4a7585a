"""Calling the application's own functions, and logging what they raise."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

from rayagent.core.text import inert
from rayagent.tools.context import ToolContext, without_secrets
from rayagent.tools.threads import call


async def call_user(function: Callable[..., Any], *args: Any) -> Any:
    """Await an async function, or run a sync one in a thread. Its exceptions pass through."""
    return await call(partial(function, *args))


def is_our_cancellation(error: BaseException) -> bool:
    """Whether we are being stopped. Users' code can raise anything too, even CancelledError."""
    task = asyncio.current_task()
    cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
    return bool(cancelled) or isinstance(error, GeneratorExit)


def log_failure(
    logger: logging.Logger, level: int, what: str, error: BaseException, context: ToolContext
) -> None:
    if not logger.isEnabledFor(level):
        return
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames):
        frames = frames.tb_next
    # A traceback often quotes a request or a model's arguments, and a log is often a terminal.
    trace = "".join(traceback.format_exception(type(error), error, frames))
    if context.secrets or inert(trace) != trace:
        logger.log(level, "%s\n%s", what, inert(without_secrets(context, trace)))
    else:
        logger.log(level, "%s", what, exc_info=(type(error), error, frames))


def _is_ours(frames: TracebackType) -> bool:
    """The frames that lead to the user's function tell them nothing."""
    return str(frames.tb_frame.f_globals.get("__name__")).startswith("rayagent.")
