"""The sessions that are awake in one process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from rayagent.concurrency import Notifier
from rayagent.core.api import views
from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command, stops_work
from rayagent.errors import RayAgentError, Unavailable
from rayagent.session.dependencies import Dependencies
from rayagent.session.driver import Driver
from rayagent.session.feed import Cursor, Page
from rayagent.session.interfaces import NotHere
from rayagent.storage.journal import Fenced
from rayagent.storage.markers import Marker

logger = logging.getLogger(__name__)
T = TypeVar("T")
Presence = Literal["here", "idle", "busy", "gone"]

_PAUSE_AFTER_FAULT = 0.5
_RESERVATION = 5.0
_REPORT_BUSY_AFTER = 1.0
"""A turn that is over sooner is not worth two messages to the directory."""


@dataclass(slots=True)
class _Hosted:
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    requests: int = 0
    forcing: int = 0
    """How many of the requests under way override another runtime's lease."""
    driver: Driver | None = None
    ready: Notifier = field(default_factory=Notifier)
    refusal: Exception | None = None
    """Why it could not be woken."""
    grace: float | None = None
    """Set once it has been asked to leave: the seconds that its running writes get."""
    reported_idle: bool = False

    @property
    def idle(self) -> bool:
        return self.driver is not None and self.driver.idle and not self.requests

    def recheck(self) -> None:
        """Have the task that keeps the session look at it again."""
        if self.driver:
            self.driver.feed.stored_change.notify()


class Host:
    def __init__(
        self, deps: Dependencies, idle_timeout: float, report: Callable[[Address, Presence], None]
    ) -> None:
        self._deps, self._idle_timeout, self._report = deps, idle_timeout, report
        self._sessions: dict[Address, _Hosted] = {}
        self._tasks: dict[asyncio.Task[None], Address] = {}
        self._closed = False

    @property
    def sessions(self) -> Collection[Address]:
        return self._sessions.keys()

    @property
    def is_empty(self) -> bool:
        """Whether no session is here, nor still on its way out."""
        return not self._tasks

    @property
    def busy(self) -> bool:
        return any(not each.idle for each in self._sessions.values())

    def report_anew(self) -> list[Address]:
        """Who is here, for a listener that has missed the reports so far."""
        for hosted in self._sessions.values():
            hosted.reported_idle = False
            hosted.recheck()
        return list(self._sessions)

    def has(self, address: Address) -> bool:
        return address in self._sessions

    def admit(self, address: Address) -> None:
        """Keep a place for the session. The first request wakes it, and hears how that went."""
        if self._closed:
            raise Unavailable("This runtime is shutting down. Try again.", code="shutting_down")
        if address not in self._sessions:
            hosted = self._sessions[address] = _Hosted()
            task = asyncio.create_task(self._keep(address, hosted))
            self._tasks[task] = address
            task.add_done_callback(self._tasks.pop)
            self._report(address, "here")

    def evict(self, address: Address) -> bool:
        """Put the session to sleep if that interrupts nothing."""
        hosted = self._sessions.get(address)
        if hosted and not hosted.idle:
            hosted.reported_idle = False
            return False
        if hosted:
            self._dismiss(address, hosted, grace=0)
        return True

    async def drain(self, grace: float) -> None:
        """Let running writes finish, and hand every session over."""
        self._closed = True
        for address, hosted in list(self._sessions.items()):
            self._dismiss(address, hosted, grace)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace + 10)
        for task, address in self._tasks.items():
            if task.cancel():
                logger.warning("The %s could not be handed over, and is left to a sweep.", address)

    async def submit(self, address: Address, command: Command) -> str:
        with self._request(address, force=stops_work(command)):
            return await self._with_driver(address, lambda driver: driver.submit(command))

    async def wake(self, address: Address, markers: list[Marker]) -> None:
        """Resume whatever the session has left to do, and clear the markers that said so."""
        with self._request(address):
            await self._with_driver(address, lambda driver: driver.adopt(markers))

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None:
        """What follows the cursor, waiting a while for something. None if it is not at hand."""

        async def attempt(driver: Driver) -> Page | None:
            if wait and driver.feed.after(cursor) == []:
                await driver.feed.any_change.wait(wait)
            if (page := driver.feed.after(cursor)) == []:
                await driver.confirm()  # Silence may mean that the session has moved elsewhere.
            return page

        return await self._with_driver(address, attempt)

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None:
        """The turn's state, waiting a while for it to come to rest. None if it is not at hand."""
        deadline = asyncio.get_running_loop().time() + wait

        async def attempt(driver: Driver) -> TurnState | None:
            followed = turn_id
            while not driver.failure:
                if turn := views.open_turn(driver.state, followed):
                    left = deadline - asyncio.get_running_loop().time()
                    if not turn.at_rest and left > 0:
                        await driver.feed.stored_change.wait(left)
                        continue
                    await driver.confirm()
                    return views.seen_from(turn_id, turn)
                await driver.stored_promptly()
                onward, ended = views.trace_turn(driver.feed.records, followed)
                if ended or onward == followed:
                    return ended and views.seen_from(turn_id, ended)
                followed = onward
            raise driver.failure

        return await self._with_driver(address, attempt)

    async def status(self, address: Address) -> SessionStatus:
        async def attempt(driver: Driver) -> SessionStatus:
            status = views.session_status(driver.state, address)
            await driver.confirm()
            return status

        return await self._with_driver(address, attempt)

    @contextmanager
    def _request(self, address: Address, force: bool = False) -> Iterator[None]:
        if (hosted := self._sessions.get(address)) is None:
            raise NotHere
        hosted.asked.set()
        hosted.requests += 1
        hosted.forcing += force
        try:
            yield
        finally:
            hosted.requests -= 1
            hosted.forcing -= force
            if hosted.idle:
                hosted.recheck()

    async def _with_driver(self, address: Address, use: Callable[[Driver], Awaitable[T]]) -> T:
        hosted = self._sessions.get(address)
        while hosted and hosted.grace is None:
            if hosted.refusal:
                raise hosted.refusal
            if hosted.driver and not hosted.driver.failure:
                # Once fenced, all that the old state led to is void, and the caller asks again.
                with suppress(Fenced):
                    return await use(hosted.driver)
                break
            await hosted.ready.wait()
        raise NotHere

    async def _keep(self, address: Address, hosted: _Hosted) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(hosted.asked.wait(), _RESERVATION)
            while hosted.asked.is_set() and hosted.grace is None:
                await self._activate(address, hosted)
        except Exception as error:
            hosted.refusal = error
            if not isinstance(error, RayAgentError | Fenced | NotHere):
                logger.exception("The %s could not be kept awake.", address)
        finally:
            if hosted.driver:
                hosted.driver.fail(Fenced())
            self._vacate(address, hosted)
            if address not in self._sessions:  # Or it has woken here again, while this one left.
                self._deps.observer.slept(address)

    async def _activate(self, address: Address, hosted: _Hosted) -> None:
        """Wake the session, and keep it until it sleeps or its driver fails."""
        began = self._deps.now()
        was_fenced = hosted.driver is not None and hosted.driver.was_fenced
        driver = await Driver.wake(self._deps, address, lambda: hosted.forcing > 0, was_fenced)
        self._deps.observer.woke(address, self._deps.now() - began)
        hosted.driver = driver
        hosted.ready.notify()
        await self._until_idle_for_long(address, hosted, driver)
        if driver.failure is None:
            self._dismiss(address, hosted, hosted.grace or 0)
            await driver.leave(hosted.grace or 0)
        elif isinstance(driver.failure, Fenced):
            with suppress(Unavailable):
                await driver.drop_marker()
        elif isinstance(driver.failure, RayAgentError):
            raise driver.failure
        else:
            logger.error("The %s is rebuilt after a fault.", address, exc_info=driver.failure)
            await asyncio.sleep(_PAUSE_AFTER_FAULT)

    async def _until_idle_for_long(self, address: Address, hosted: _Hosted, driver: Driver) -> None:
        loop = asyncio.get_running_loop()
        # With no agent to run it, the session is wanted back by a runtime that has one.
        timeout = self._idle_timeout if driver.deps.executor else 0
        leave_at = loop.time() + timeout
        while not driver.failure and hosted.grace is None:
            if not hosted.idle:
                await self._until_idle(address, hosted, driver)
                leave_at = loop.time() + timeout
            elif loop.time() >= leave_at:
                return
            else:
                if not hosted.reported_idle:
                    hosted.reported_idle = True
                    self._report(address, "idle")
                await driver.feed.stored_change.wait(max(leave_at - loop.time(), 0.001))

    async def _until_idle(self, address: Address, hosted: _Hosted, driver: Driver) -> None:
        def report_busy() -> None:
            if hosted.reported_idle and hosted.grace is None:
                hosted.reported_idle = False
                self._report(address, "busy")

        timer = asyncio.get_running_loop().call_later(_REPORT_BUSY_AFTER, report_busy)
        try:
            while not (hosted.idle or driver.failure) and hosted.grace is None:
                await driver.feed.stored_change.wait()
        finally:
            timer.cancel()

    def _dismiss(self, address: Address, hosted: _Hosted, grace: float) -> None:
        hosted.grace = grace
        hosted.asked.set()
        hosted.recheck()
        self._vacate(address, hosted)

    def _vacate(self, address: Address, hosted: _Hosted) -> None:
        # The place is free before the last writes of an activation, which need not hold anyone up.
        if self._sessions.get(address) is hosted:
            del self._sessions[address]
            self._report(address, "gone")
        hosted.refusal = hosted.refusal or NotHere()
        hosted.ready.notify()
