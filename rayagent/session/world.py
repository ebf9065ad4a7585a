"""All that a driver needs from outside. A simulation supplies its own."""

import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from rayagent.core.commands import Address, Command
from rayagent.core.milestones import Record
from rayagent.core.replies import Capacity
from rayagent.session.calls import Calls
from rayagent.session.patience import Patience
from rayagent.session.registry import AgentRegistry
from rayagent.storage.store import Store


def random_token() -> str:
    return secrets.token_hex(8)


class Observer:
    """Hears of what happens, once it is stored. This one does nothing with it."""

    def woke(self, address: Address, seconds: float) -> None: ...

    def committed(self, address: Address, records: list[Record], seconds: float) -> None: ...

    def slept(self, address: Address) -> None: ...


async def _undeliverable(address: Address, command: Command) -> None:
    raise NotImplementedError("Whoever hosts sessions gives their world a `post`.")


@dataclass(frozen=True, slots=True)
class Crew:
    """What it takes to run turns."""

    registry: AgentRegistry
    calls: Calls
    catalog: dict[str, Capacity] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class World:
    store: Store
    runtime: str
    """The name under which sessions are claimed and the lease is held."""
    crew: Crew | None
    """Without one, a driver records what it is told and leaves the work for others."""
    now: Callable[[], float] = time.time
    token: Callable[[], str] = random_token
    observer: Observer = field(default_factory=Observer)
    patience: Patience = field(default_factory=Patience)
    post: Callable[[Address, Command], Awaitable[object]] = _undeliverable
    """Has another session store a command. It must not wait for a place that its caller holds."""
