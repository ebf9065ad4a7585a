"""How a session makes model calls and tool calls, and what becomes of one that is lost or late."""

import asyncio
from typing import Protocol

from rayagent.core.fair_queue import Lane
from rayagent.core.replies import Capacity, Failure, Reply
from rayagent.core.results import Interruption, ToolResult
from rayagent.execution.work import (
    Began,
    Emit,
    ModelWork,
    Runner,
    Signal,
    ToolWork,
    Unschedulable,
    WorkerLost,
)
from rayagent.models.model import Model

Ending = ToolResult | Interruption


class Supervision(Protocol):
    """Calls that change things go through a supervisor, to outlive their session's actor."""

    async def issue(self) -> str:
        """A ticket for one launch."""

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        """Use the work's ticket. Cancelling this leaves the call running."""

    async def rejoin(self, ticket: str, cancel: bool, emit: Emit) -> Ending:
        """Learn how the ticket's call ends, stopping it first if asked. Voids an unused ticket."""

    def forget(self, ticket: str) -> None:
        """The ending is in the journal."""


class Calls(Protocol):
    @property
    def supervisor(self) -> Supervision: ...

    async def ask(self, work: ModelWork, emit: Emit, lane: Lane) -> Reply: ...

    async def run(self, work: ToolWork, emit: Emit) -> Ending:
        """Run a read. Cancelling this stops it."""

    async def capacity(self, model: Model) -> Capacity:
        """What the model's catalog says."""


async def ask_model(runner: Runner, work: ModelWork, emit: Emit) -> Reply:
    try:
        reply: Reply = await runner(work, emit)
    except WorkerLost:
        message = f"The worker that was calling {work.model.name} died."
        return Reply(failure=Failure("transient", "transient", message))
    return reply


async def run_timed(runner: Runner, work: ToolWork, emit: Emit) -> Ending:
    """A tool's timeout starts when the tool does, not while it waits for a process."""

    def relay(signal: Signal) -> None:
        if isinstance(signal, Began) and not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time() + work.timeout)
        emit(signal)

    try:
        async with asyncio.timeout(None) as deadline:
            result: ToolResult | None = await runner(work, relay)
    except TimeoutError:
        message = f"The tool was stopped after its timeout of {work.timeout:g} s."
        return Interruption("timeout", True, message)
    except WorkerLost:
        message = "The tool's process died. It may have exited, crashed or run out of memory."
        return Interruption("lost", True, message)
    except Unschedulable as error:
        return Interruption("unschedulable", False, f"The tool did not run: {error}")
    return result or Interruption("void", False, "The tool did not run.")
