"""All that a driver needs from outside. A simulation supplies its own."""

import secrets
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass, field

from rayagent.core.commands import Address, Command
from rayagent.core.milestones import Record
from rayagent.core.replies import Capacity
from rayagent.execution.calls import Calls
from rayagent.execution.keys import Keys, LocalKeys
from rayagent.execution.pacing import Paces, Pacing
from rayagent.execution.registry import AgentRegistry
from rayagent.index.pending import PendingUpdates
from rayagent.session.store_deadline import StoreDeadline
from rayagent.storage.store import Store


def random_token() -> str:
    return secrets.token_hex(8)


class Observer:
    """Hears of what happens, once it is stored. This one does nothing with it."""

    def woke(self, address: Address, seconds: float) -> None: ...

    def committed(self, address: Address, records: list[Record], seconds: float) -> None: ...

    def slept(self, address: Address) -> None: ...


async def _undeliverable(address: Address, command: Command) -> None:
    raise NotImplementedError("Whoever hosts sessions supplies `post`.")


@dataclass(frozen=True, slots=True)
class Executor:
    """What it takes to run turns."""

    registry: AgentRegistry
    calls: Calls
    keys: Keys = field(default_factory=LocalKeys)
    catalog: dict[str, Capacity] = field(default_factory=dict)
    pacing: Pacing = field(default_factory=lambda: Pacing(Paces()))


@dataclass(frozen=True, slots=True)
class Dependencies:
    store: Store
    runtime: str
    """The name under which sessions are owned and the lease is held."""
    executor: Executor | None
    """Without one, a driver records what it is told and leaves the work for others."""
    now: Callable[[], float] = time.time
    token: Callable[[], str] = random_token
    observer: Observer = field(default_factory=Observer)
    store_deadline: StoreDeadline = field(default_factory=StoreDeadline)
    updates: PendingUpdates = field(default_factory=PendingUpdates)
    new_context: Callable[[], Context] = Context
    """For each job. It is empty, or one caller's context variables would reach another's tools."""
    post: Callable[[Address, Command], Awaitable[object]] = _undeliverable
    """Has another session store a command. It must not wait for a place that its caller holds."""
