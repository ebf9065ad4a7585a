"""The write supervisor launches each write at most once, and remembers how it ended.

A session stores the ticket in its intent, then launches. If it dies in between, or only seems to:

    old owner: stores the intent, stalls
    new owner: presents the ticket, learns that it is unused; now it is void. Starts anew.
    old owner: wakes, launches with the void ticket, and is turned away
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from rayagent.concurrency import take_error
from rayagent.core.results import Interruption
from rayagent.execution.calls import Ending
from rayagent.execution.work import Began, Emit, Signal, ToolWork

_USE_WITHIN = 30.0
"""An owner stalled for longer may have been replaced from a cluster that cannot reach us."""
_REMEMBER_FOR = 3600.0

VOID = Interruption("void", False, "The tool did not run.")
FORGOTTEN = Interruption("lost", True, "The process that was watching over the call died.")


@dataclass(slots=True)
class _Ticket:
    expiry: asyncio.TimerHandle
    ending: asyncio.Future[Ending]
    task: asyncio.Task[Ending] | None = None
    began: bool = False
    cancelled: bool = False
    listeners: list[Emit] = field(default_factory=list)

    def tell(self, signal: Signal) -> None:
        for emit in self.listeners:
            emit(signal)


class WriteSupervisor:
    def __init__(
        self, run: Callable[[ToolWork, Emit], Awaitable[Ending]], new_ticket: Callable[[], str]
    ) -> None:
        self._run = run
        self._new_ticket = new_ticket
        self._tickets: dict[str, _Ticket] = {}

    @property
    def is_idle(self) -> bool:
        """Whether every ticket's ending has been collected."""
        return not self._tickets

    @property
    def has_calls(self) -> bool:
        """Whether any is running, or may yet be launched."""
        return not all(each.ending.done() for each in self._tickets.values())

    async def issue(self) -> str:
        name, loop = self._new_ticket(), asyncio.get_running_loop()
        expiry = loop.call_later(_USE_WITHIN, self._end, name, VOID)
        self._tickets[name] = _Ticket(expiry, loop.create_future())
        return name

    async def launch(self, work: ToolWork, emit: Emit) -> Ending:
        ticket = self._tickets.get(work.ticket)
        if ticket is None:
            return VOID
        if ticket.task is None and not ticket.ending.done():
            ticket.expiry.cancel()
            ticket.task = asyncio.ensure_future(self._run(work, ticket.tell))
            ticket.task.add_done_callback(
                lambda task: self._end(work.ticket, _ending(ticket, task))
            )
        return await _follow(ticket, emit)

    async def rejoin(self, ticket: str, cancel: bool, emit: Emit) -> Ending:
        known = self._tickets.get(ticket)
        if known is None:
            return FORGOTTEN
        if known.task is None:
            self._end(ticket, VOID)
        elif cancel and not known.cancelled:
            known.cancelled = True
            known.task.cancel()
        elif known.began:
            emit(Began())
        return await _follow(known, emit)

    async def begin(self, ticket: str) -> bool:
        """A worker asks just before it enters the tool, so we know for certain whether it did."""
        known = self._tickets.get(ticket)
        if known is None or known.began or known.cancelled or known.ending.done():
            return False
        known.began = True
        return True

    def forget(self, ticket: str) -> None:
        if known := self._tickets.pop(ticket, None):
            known.expiry.cancel()

    def close(self) -> None:
        for ticket in self._tickets.values():
            ticket.expiry.cancel()
            if ticket.task:
                ticket.task.cancel()
        self._tickets.clear()

    def _end(self, name: str, ending: Ending) -> None:
        ticket = self._tickets.get(name)
        if ticket and not ticket.ending.done():
            ticket.ending.set_result(ending)
            ticket.expiry.cancel()
            ticket.expiry = asyncio.get_running_loop().call_later(_REMEMBER_FOR, self.forget, name)


def _ending(ticket: _Ticket, task: asyncio.Task[Ending]) -> Ending:
    error = take_error(task)  # Of a cancelled task too, which frees what its call held.
    if task.cancelled():
        when = "while this call ran" if ticket.began else "before this call ran"
        return Interruption("stopped", ticket.began, f"The turn was stopped {when}.")
    ending = Interruption("lost", True, repr(error)) if error else task.result()
    return replace(ending, began=ticket.began) if isinstance(ending, Interruption) else ending


async def _follow(ticket: _Ticket, emit: Emit) -> Ending:
    ticket.listeners.append(emit)
    try:
        return await asyncio.shield(ticket.ending)
    finally:
        ticket.listeners.remove(emit)
