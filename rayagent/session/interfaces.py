"""Where sessions are awake: in this process, or in actors on a cluster."""

from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command
from rayagent.fleet.fleet import Fleet
from rayagent.rpc import Refusal
from rayagent.session.feed import Cursor, Page

P = ParamSpec("P")
R = TypeVar("R")
FleetMethod = Callable[Concatenate[Fleet, P], Awaitable[R]]


class NotHere(Refusal):
    """The session is not awake in the host that was asked, or that host is gone. Ask again."""


class Hosting(Protocol):
    """Only `submit` wakes a session. The others give None for one that sleeps."""

    async def submit(self, address: Address, command: Command) -> str:
        """One attempt. After `NotHere`, the command may or may not have been stored."""

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None: ...

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None: ...

    async def status(self, address: Address) -> SessionStatus | None: ...

    async def until_awake(self, address: Address, timeout: float) -> None:
        """Return when the session is awake here, or after the timeout."""

    async def fleet(self, method: FleetMethod[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Ask the deployment's `Fleet`. Each of its methods is safe to call again."""

    async def close(self, hand_over: bool = False) -> None:
        """With `hand_over`, the last to leave stops the work, for another runtime to resume."""
