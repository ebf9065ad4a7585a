"""What handles ask: a runtime's own `Service`, or a server over HTTP."""

from collections.abc import AsyncIterator
from typing import Any, Protocol

from rayagent.core import commands
from rayagent.core.api.events import AnyEvent
from rayagent.core.api.schemas import (
    File,
    FileChange,
    Message,
    SessionStatus,
    TurnState,
)
from rayagent.core.api.trajectories import Trajectory
from rayagent.core.commands import Address
from rayagent.core.images import Image
from rayagent.core.workspace import NewFile
from rayagent.models.model import Model


class Backend(Protocol):
    async def submit(self, address: Address, command: commands.Command) -> str:
        """Returns once it is stored, with the id of the turn or timer that it made, if any."""

    async def fork(
        self,
        source: Address,
        turn_id: str | None,
        target: Address,
        metadata: dict[str, Any],
        before: str | None,
    ) -> None: ...

    def with_model(self, agent: str, command: commands.Send, model: Model | str) -> commands.Send:
        """The command, for a turn that has a model of its own."""

    async def status(self, address: Address) -> SessionStatus: ...

    async def turn(self, address: Address, turn_id: str, wait: float = 0) -> TurnState:
        """The turn's state once it is at rest, or as it is after `wait` seconds."""

    def events(
        self, address: Address, after: str | None, follow: bool
    ) -> AsyncIterator[AnyEvent]: ...

    def turn_events(
        self, address: Address, turn_id: str, after: str | None
    ) -> AsyncIterator[AnyEvent]: ...

    async def messages(self, address: Address) -> tuple[list[Message], str | None]: ...

    async def image(self, address: Address, blob: str) -> Image: ...

    async def files(self, address: Address) -> list[File]: ...

    async def file(self, address: Address, path: str) -> bytes: ...

    def folder(self, address: Address, prefix: str) -> AsyncIterator[tuple[str, NewFile]]:
        """The files whose paths begin with the prefix, under the rest of their paths."""

    async def diff(self, address: Address, turn_id: str) -> list[FileChange]: ...

    async def trajectory(self, address: Address) -> Trajectory: ...
