"""Calls as plain stateless functions: a request in, signals and one outcome out."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from rayagent.core.replies import Delta, Prompt, Reply
from rayagent.core.results import ToolResult
from rayagent.models.credentials import Credentials
from rayagent.models.model import Model, with_credentials
from rayagent.tools.context import ToolContext
from rayagent.tools.files import Files
from rayagent.tools.running import run_tool, run_verify

if TYPE_CHECKING:
    from rayagent.core.milestones import FileWritten
    from rayagent.execution.registry import AgentRegistry
    from rayagent.storage.store import Store


class Chunk(NamedTuple):
    """Some of a prompt's messages. `chunks.py` explains."""

    name: str
    pickled: bytes
    """Empty if the worker should have them already."""


@dataclass(frozen=True, slots=True)
class ModelWork:
    model: Model
    prompt: Prompt
    pickled_credentials: bytes = b""
    """The model's, if they hold code and the call is made in another process."""
    chunks: tuple[Chunk, ...] = ()
    """These come before the prompt's own messages."""


@dataclass(frozen=True, slots=True)
class Needs:
    """What kind of process a tool must have."""

    options: dict[str, Any] = field(default_factory=dict)
    """Resources and environment, as Ray takes them."""
    replicas: int = 0
    alone: bool = False
    """It may not share a worker, whatever `calls_per_worker` says."""
    may_share_worker: bool = False
    """It loses nothing by sharing one: it can run again, and need not wait for other calls."""
    sync: bool = False


@dataclass(frozen=True, slots=True)
class ToolWork:
    tool: str
    arguments: dict[str, Any]
    context: ToolContext
    needs: Needs
    timeout: float
    resource_timeout: float
    ticket: str = ""
    verify: bool = False
    """Ask the tool's `verify` function instead."""
    files: "dict[str, FileWritten]" = field(default_factory=dict)
    """The session's, if the tool takes a context."""

    @property
    def agent(self) -> str:
        """Whose tool it is."""
        return self.context.active_agent or self.context.agent


@dataclass(frozen=True, slots=True)
class Waiting:
    message: str


@dataclass(frozen=True, slots=True)
class Began:
    can_wait: ClassVar = True
    """For the next batch of signals."""


# Write supervisors send these to the session actors of other releases, which know only this path.
Waiting.__module__ = Began.__module__ = "rayagent.session.work"

Work = ModelWork | ToolWork
Signal = Delta | Waiting | Began
Emit = Callable[[Signal], None]


class WorkerLost(Exception):
    """The process died under the call."""


class Unschedulable(Exception):
    """The call never started, for want of a process to run in."""


class Runner(Protocol):
    """Performs work somewhere. Cancelling it stops the work."""

    async def __call__(self, work: Work, emit: Emit) -> Any: ...


class Worker(Protocol):
    """What the process that performs work provides."""

    async def registry(self) -> "AgentRegistry": ...

    async def store(self) -> "Store": ...

    async def begin(self, ticket: str) -> bool:
        """Ask the ticket's supervisor. After a no, the tool must not be entered."""


@lru_cache(maxsize=1000)
def unpickled(credentials: bytes) -> Credentials:
    """One copy in each process, so that a token or an Auth's state outlasts a call."""
    loaded: Credentials = pickle.loads(credentials)
    return loaded


async def perform(work: Work, emit: Emit, worker: Worker) -> Reply | ToolResult | None:
    """None when the tool was not let in, or when `verify` found nothing."""
    if isinstance(work, ModelWork):
        # Only here, so that actors which make no calls start without the HTTP client.
        from rayagent.models.client import call_model

        model = work.model
        if work.pickled_credentials:
            await worker.registry()  # Loading it makes the application's modules importable.
            model = with_credentials(model, unpickled(work.pickled_credentials))
        return await call_model(model, work.prompt, emit)
    registry = await worker.registry()
    resolved = registry.resolve(work.agent)
    tool = resolved.tools[work.tool]
    with_deps = partial(registry.lifespans.with_deps, resolved.agent)
    context = replace(work.context, files=Files(work.files, partial(_blob, worker, work.context)))
    if work.verify:
        emit(Began())
        return await run_verify(tool, work.arguments, context, with_deps)

    async def begin() -> bool:
        if work.ticket and not await worker.begin(work.ticket):
            return False
        emit(Began())
        return True

    def report(text: str) -> None:
        emit(Delta("progress", text))

    return await run_tool(tool, work.arguments, context, report, begin, with_deps)


async def _blob(worker: Worker, context: ToolContext, name: str) -> bytes | None:
    # Only here, since most workers never touch the store.
    from rayagent.core.commands import Address
    from rayagent.storage.journal import Journal
    from rayagent.storage.layout import session_prefix
    from rayagent.storage.retrying import persist

    address = Address(context.agent, context.session_id, context.tenant or "")
    return await persist(partial(Journal(await worker.store(), session_prefix(address)).blob, name))
