"""One run of a tool, from checked arguments to a result. Timeouts are enforced from outside."""

import asyncio
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, Protocol

from typing_extensions import TypeIs

from rayagent.core.results import ResultWithFiles, ToolResult
from rayagent.core.text import valid_utf8
from rayagent.errors import ModelRetry, OutcomeUnknown
from rayagent.tools.arguments import typed_arguments
from rayagent.tools.context import ToolContext, without_secrets
from rayagent.tools.definition import Tool
from rayagent.tools.files import changes_in
from rayagent.tools.output import to_result
from rayagent.tools.setups import is_thread_safe, lock_for, warm_up
from rayagent.tools.signatures import asks_for_context
from rayagent.tools.text import describe
from rayagent.tools.threads import UserThread, call, is_async
from rayagent.tools.uncertainty import exception_is_uncertain
from rayagent.tools.user_code import is_our_cancellation, log_failure

logger = logging.getLogger(__name__)

WithDeps = Callable[[ToolContext], Awaitable[ToolContext]]


class Remote(Protocol):
    """A tool that another program runs. It alone knows when it begins, and what a failure means."""

    async def run_remotely(
        self, arguments: dict[str, Any], context: ToolContext, begin: Callable[[], Awaitable[bool]]
    ) -> ToolResult | None: ...


def _is_remote(tool: object) -> TypeIs[Remote]:
    return hasattr(tool, "run_remotely")


async def run_tool(
    tool: Tool[..., Any],
    arguments: dict[str, Any],
    context: ToolContext,
    report: Callable[[str], None],
    begin: Callable[[], Awaitable[bool]],
    with_deps: WithDeps | None = None,
) -> ToolResult | None:
    """Run the tool once. `begin` is asked just before it starts; if that says no, return None.

    `report` gets the tool's progress, on this event loop and only until this returns.
    """
    if _is_remote(tool):
        with _on_this_loop(report) as progress:
            return await tool.run_remotely(arguments, replace(context, _report=progress), begin)
    try:
        context = await with_deps(context) if with_deps else context
    except BaseException as error:
        _absorb(tool, error, context)
        # Only its kind, since such an error often quotes a connection string.
        why = f"the agent's lifespan or deps raised {type(error).__name__}."
        return ToolResult(f"The tool did not run: {why}", "error")
    async with AsyncExitStack() as until_done:
        try:
            state, thread = await until_done.enter_async_context(_set_up(tool, tool.function))
        except BaseException as error:
            raised = _absorb(tool, error, context)
            return ToolResult(f"The tool did not run: its setup raised {raised}", "error")
        try:
            values = typed_arguments(tool, arguments)
        except BaseException as error:
            raised = _absorb(tool, error, context)
            return ToolResult(f"The tool did not run: its arguments raised {raised}", "error")

        with _on_this_loop(report) as progress:
            context = replace(context, state=state, _report=progress)
            values |= {p.name: context for p in tool.parameters if p.is_context}
            if not await begin():
                return None
            try:
                value = await call(partial(tool.function, **values), thread)
            except BaseException as error:
                raised = _absorb(tool, error, context)
                return ToolResult(raised, "uncertain" if exception_is_uncertain(error) else "error")
        return await _convert(tool, value, context)


async def run_verify(
    tool: Tool[..., Any],
    arguments: dict[str, Any],
    context: ToolContext,
    with_deps: WithDeps | None = None,
) -> ToolResult | None:
    """The call's result if the tool's `verify` finds its effect. None proves nothing."""
    if tool.verify is None:
        return None
    try:
        context = await with_deps(context) if with_deps else context
        async with _set_up(tool, tool.verify) as (state, thread):
            values = _named_by(
                tool.verify, tool, typed_arguments(tool, arguments), replace(context, state=state)
            )
            value = await call(partial(tool.verify, **values), thread)
    except BaseException as error:
        _absorb(tool, error, context)
        return None
    if value is None or value is False:
        return None
    result = await _convert(tool, value, context)
    # "Error: could not check" is a failed look, not a found effect.
    return result if result.is_success("write") else None


@asynccontextmanager
async def _set_up(
    tool: Tool[..., Any], function: Callable[..., Any]
) -> AsyncIterator[tuple[Any, UserThread | None]]:
    """The tool's state, and the thread that a sync function must run in, if there is one."""
    if tool.setup is None:
        yield None, None
        return
    state = await warm_up(tool.setup_id, tool.setup).state()
    can_overlap = is_thread_safe(state) if tool.thread_safe is None else tool.thread_safe
    line = lock_for(tool.setup_id)
    # A call that is alone gets the setup's thread even so, with whatever the setup left in it.
    if is_async(function) or (can_overlap and line.locked()):
        yield state, None
        return
    # The wait comes before the call's timeout starts. The call ahead may leave its thread stuck,
    # and the setup then runs anew.
    async with line:
        warm = warm_up(tool.setup_id, tool.setup)
        yield await warm.state(), warm.thread


async def _convert(tool: Tool[..., Any], value: Any, context: ToolContext) -> ToolResult:
    redact = partial(without_secrets, context)
    convert = partial(to_result, value, trim=tool.trim, failures=tool.failures, redact=redact)
    # What an async tool returns may be shared with other tasks, so it is read on their loop.
    result: ToolResult = convert() if tool.is_async else await call(convert)
    if files := changes_in(context.files, redact):
        return ResultWithFiles(
            *(getattr(result, each.name) for each in fields(result)), files=files
        )  # type: ignore[misc]
    return result


def _named_by(
    verify: Callable[..., Any], tool: Tool[..., Any], values: dict[str, Any], context: ToolContext
) -> dict[str, Any]:
    context_names = {parameter.name for parameter in tool.parameters if parameter.is_context}
    chosen: dict[str, Any] = {}
    for name, parameter in inspect.signature(verify).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            chosen = values | chosen
        elif name in context_names or asks_for_context(parameter):
            chosen[name] = context
        elif name in values:
            chosen[name] = values[name]
    return chosen


def _absorb(tool: Tool[..., Any], error: BaseException, context: ToolContext) -> str:
    """Log and describe an exception of the user's code. One from outside is raised again."""
    if is_our_cancellation(error):
        raise error
    # These two are raised on purpose, as a way to say something.
    level = logging.INFO if isinstance(error, OutcomeUnknown | ModelRetry) else logging.WARNING
    log_failure(logger, level, f"The tool {tool.name} raised.", error, context)
    return describe(error, partial(without_secrets, context))


@contextmanager
def _on_this_loop(report: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    loop, loop_thread, running = asyncio.get_running_loop(), threading.get_ident(), True

    def deliver(text: str) -> None:
        if running:
            report(text)

    def progress(text: str) -> None:
        text = valid_utf8(str(text))
        if threading.get_ident() == loop_thread:
            deliver(text)
        else:
            with suppress(RuntimeError):  # An abandoned tool can outlive the loop.
                loop.call_soon_threadsafe(deliver, text)

    try:
        yield progress
    finally:
        running = False
