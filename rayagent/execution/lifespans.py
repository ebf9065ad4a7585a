"""The agents' lifespans that are open in this process, and the `ctx.deps` that comes from them."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import replace
from functools import partial
from typing import Any

from rayagent.agent import Agent
from rayagent.errors import ConfigError
from rayagent.tools.context import ToolContext
from rayagent.tools.threads import Captured, UserThread
from rayagent.tools.user_code import call_user

logger = logging.getLogger(__name__)

CLOSE_WITHIN = 10.0


class Lifespans:
    """Each is entered when it is first needed. Agents that have the same one share its value."""

    def __init__(self) -> None:
        self._open: dict[Callable[..., Any], _Open] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    async def with_deps(self, agent: Agent, context: ToolContext) -> ToolContext:
        if lifespan := agent.lifespan:
            if lifespan not in self._open or not self._open[lifespan].is_usable:
                self._open[lifespan] = _Open(lifespan)
            context = replace(context, deps=await self._open[lifespan].value())
        return (
            replace(context, deps=await call_user(agent.deps, context)) if agent.deps else context
        )

    def bound(self, agent: Agent, hook: Callable[..., Any]) -> Callable[..., Any]:
        """The hook, as one that supplies the agent's deps. A failure in that is the hook's."""

        async def with_deps(context: ToolContext, *args: Any) -> Any:
            return await call_user(hook, await self.with_deps(agent, context), *args)

        return with_deps if agent.lifespan or agent.deps else hook

    async def close(self) -> None:
        """The last to be opened is the first to be closed."""
        closing, self._open = list(self._open.values()), {}
        for each in reversed(closing):
            await each.close()


class _Open:
    """One task both enters and leaves it, as task groups and cancel scopes demand."""

    def __init__(self, lifespan: Callable[..., Any]) -> None:
        self._entered: asyncio.Future[Captured] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._hold(lifespan))

    @property
    def is_usable(self) -> bool:
        return not self._task.done() and self._task.get_loop() is asyncio.get_running_loop()

    async def value(self) -> Any:
        return (await asyncio.shield(self._entered)).unwrap()

    async def close(self) -> None:
        self._closing.set()
        if self.is_usable and not (await asyncio.wait([self._task], timeout=CLOSE_WITHIN))[0]:
            logger.error("A lifespan has not closed within %g s, and is cancelled.", CLOSE_WITHIN)
            self._task.cancel()

    async def _hold(self, lifespan: Callable[..., Any]) -> None:
        try:
            async with AsyncExitStack() as stack:
                self._entered.set_result(Captured(await _enter(lifespan, stack)))
                await self._closing.wait()
        except (Exception, SystemExit) as error:
            if self._entered.done():
                logger.exception("A lifespan raised after it was entered.")
            else:
                self._entered.set_result(Captured(error=error))
        finally:
            if not self._entered.done():
                self._entered.set_result(Captured(error=ConfigError("It was cancelled.")))


async def _enter(lifespan: Callable[..., Any], stack: AsyncExitStack) -> Any:
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    manager = lifespan()
    if isinstance(manager, AbstractAsyncContextManager):
        return await stack.enter_async_context(manager)
    if not isinstance(manager, AbstractContextManager):
        raise ConfigError("A lifespan must yield its value. Decorate it with @asynccontextmanager.")
    thread = UserThread()
    value = await thread.run(manager.__enter__)
    stack.push_async_callback(thread.run, partial(manager.__exit__, None, None, None))
    return value
