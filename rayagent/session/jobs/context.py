"""All that a job may see and do of its session."""

from collections.abc import Callable, Mapping
from typing import Protocol

from rayagent.concurrency import Notifier
from rayagent.core.commands import Address, Command
from rayagent.core.milestones import InputAccepted, Milestone
from rayagent.core.replies import Delta
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import CallState, State
from rayagent.execution.resolved_agent import ResolvedAgent
from rayagent.session.dependencies import Executor
from rayagent.storage.store import Store


class JobContext(Protocol):
    """No job waits for a commit by hand. Each method here that reaches outside does, if it must."""

    address: Address
    state: State
    changed: Notifier
    failure: Exception | None
    streamed: list[str]
    """The text of the attempt in flight."""
    images: dict[str, bytes]
    """Those of the live context that have been read from the store."""

    @property
    def executor(self) -> Executor: ...

    @property
    def store(self) -> Store:
        """For claims, which sessions share."""

    @property
    def resolved(self) -> ResolvedAgent: ...

    @property
    def turn_settings(self) -> InputAccepted | None:
        """The active turn's input, with any model that its batch has set."""

    def resolved_for(self, call: CallState) -> ResolvedAgent:
        """A call in the background can outlast the time for which its agent is active."""

    @property
    def rule_context(self) -> RuleContext: ...

    def record(self, milestones: list[Milestone], blobs: Mapping[str, bytes] = ...) -> None:
        """The last thing that a job does."""

    async def record_and_go_on(self, milestone: Milestone) -> None:
        """For a job that has more to do. It ends here if it is no longer wanted."""

    def when_stored(self, callback: Callable[[], None]) -> None:
        """Call back once all that has been recorded is stored, if it ever is."""

    def show(self, delta: Delta, turn_id: str, call_id: str = "") -> None: ...

    async def blob(self, name: str) -> bytes | None: ...

    async def blobs_stored(self) -> None:
        """Return once another process can read every blob that the state names."""

    async def copy_blobs(self, address: Address, names: Mapping[str, str]) -> None:
        """To another session, from their names here to their names there."""

    async def post(self, address: Address, message: Command) -> None:
        """Have another session store the message, however long that takes."""

    async def erase(self, tombstone: int) -> None: ...
