"""The sessions that are awake in one process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from rayagent.core.api import views
from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command, stops_work
from rayagent.errors import RayAgentError, Unavailable
from rayagent.session.bell import Bell
from rayagent.session.driver import Driver
from rayagent.session.feed import Cursor, Page
from rayagent.session.hosting import NotHere
from rayagent.session.world import World
from rayagent.storage.journal import Fenced
from rayagent.storage.markers import Marker

logger = logging.getLogger(__name__)
T = TypeVar("T")
News = Literal["here", "idle", "busy", "gone"]

_PAUSE_AFTER_FAULT = 0.5
_RESERVATION = 5.0
_REPORT_BUSY_AFTER = 1.0
"""A turn that is over sooner is not worth two messages to the directory."""


@dataclass(slots=True)
class _Resident:
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    requests: int = 0
    forcing: int = 0
    """How many of the requests under way override another runtime's lease."""
    driver: Driver | None = None
    ready: Bell = field(default_factory=Bell)
    refusal: Exception | None = None
    """Why it could not be woken."""
    grace: float | None = None
    """Set once it has been asked to leave: the seconds that its running writes get."""
    reported_idle: bool = False

    @property
    def idle(self) -> bool:
        return self.driver is not None and self.driver.idle and not self.requests

    def nudge(self) -> None:
        if self.driver:
            self.driver.feed.stored_change.ring()


class Host:
    def __init__(
        self, world: World, idle_timeout: float, report: Callable[[Address, News], None]
    ) -> None:
        self._world, self._idle_timeout, self._report = world, idle_timeout, report
        self._residents: dict[Address, _Resident] = {}
        self._tasks: dict[asyncio.Task[None], Address] = {}
        self._closed = False

    @property
    def residents(self) -> list[Address]:
        return list(self._residents)

    @property
    def vacant(self) -> bool:
        """Whether no session is here, nor still on its way out."""
        return not self._tasks

    @property
    def busy(self) -> bool:
        return any(not each.idle for each in self._residents.values())

    def watch_anew(self) -> list[Address]:
        """Who is here, for a listener that has missed the reports so far."""
        for resident in self._residents.values():
            resident.reported_idle = False
            resident.nudge()
        return self.residents

    def has(self, address: Address) -> bool:
        return address in self._residents

    def admit(self, address: Address) -> None:
        """Keep a place for the session. The first request wakes it, and hears how that went."""
        if self._closed:
            raise Unavailable("This runtime is shutting down. Try again.", code="shutting_down")
        if address not in self._residents:
            resident = self._residents[address] = _Resident()
            task = asyncio.create_task(self._keep(address, resident))
            self._tasks[task] = address
            task.add_done_callback(self._tasks.pop)
            self._report(address, "here")

    def evict(self, address: Address) -> bool:
        """Put the session to sleep if that interrupts nothing."""
        resident = self._residents.get(address)
        if resident and not resident.idle:
            resident.reported_idle = False
            return False
        if resident:
            self._dismiss(address, resident, grace=0)
        return True

    async def drain(self, grace: float) -> None:
        """Let running writes finish, and hand every session over."""
        self._closed = True
        for address, resident in list(self._residents.items()):
            self._dismiss(address, resident, grace)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace + 10)
        for task, address in self._tasks.items():
            if task.cancel():
                logger.warning("The %s could not be handed over, and is left to a sweep.", address)

    async def obey(self, address: Address, command: Command) -> str:
        with self._request(address, force=stops_work(command)):
            return await self._with_driver(address, lambda driver: driver.obey(command))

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
        if (resident := self._residents.get(address)) is None:
            raise NotHere
        resident.asked.set()
        resident.requests += 1
        resident.forcing += force
        try:
            yield
        finally:
            resident.requests -= 1
            resident.forcing -= force
            if resident.idle:
                resident.nudge()

    async def _with_driver(self, address: Address, use: Callable[[Driver], Awaitable[T]]) -> T:
        resident = self._residents.get(address)
        while resident and resident.grace is None:
            if resident.refusal:
                raise resident.refusal
            if resident.driver is None or resident.driver.failure:
                await resident.ready.wait()
                continue
            # Whatever the old state led to is void. The request is tried again on the new one.
            with suppress(Fenced):
                return await use(resident.driver)
        raise NotHere

    async def _keep(self, address: Address, resident: _Resident) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(resident.asked.wait(), _RESERVATION)
            while resident.asked.is_set() and resident.grace is None:
                await self._stay(address, resident)
        except Exception as error:
            resident.refusal = error
            if not isinstance(error, RayAgentError | Fenced | NotHere):
                logger.exception("The %s could not be kept awake.", address)
        finally:
            if resident.driver:
                resident.driver.fail(Fenced())
            self._vacate(address, resident)
            self._world.observer.slept(address)

    async def _stay(self, address: Address, resident: _Resident) -> None:
        """Wake the session, and keep it until it sleeps or its driver fails."""
        began = self._world.now()
        deposed = resident.driver is not None and resident.driver.deposed
        driver = await Driver.wake(self._world, address, lambda: resident.forcing > 0, deposed)
        self._world.observer.woke(address, self._world.now() - began)
        resident.driver = driver
        resident.ready.ring()
        await self._until_idle_for_long(address, resident, driver)
        if driver.failure is None:
            self._dismiss(address, resident, resident.grace or 0)
            await driver.leave(resident.grace or 0)
        elif isinstance(driver.failure, Fenced):
            with suppress(Unavailable):
                await driver.stand_down()
        elif isinstance(driver.failure, RayAgentError):
            raise driver.failure
        else:
            logger.error("The %s is rebuilt after a fault.", address, exc_info=driver.failure)
            await asyncio.sleep(_PAUSE_AFTER_FAULT)

    async def _until_idle_for_long(
        self, address: Address, resident: _Resident, driver: Driver
    ) -> None:
        loop = asyncio.get_running_loop()
        # With no agent to run it, the session is wanted back by a runtime that has one.
        timeout = self._idle_timeout if driver.world.crew else 0
        leave_at = loop.time() + timeout
        while not driver.failure and resident.grace is None:
            if not resident.idle:
                await self._until_idle(address, resident, driver)
                leave_at = loop.time() + timeout
            elif loop.time() >= leave_at:
                return
            else:
                if not resident.reported_idle:
                    resident.reported_idle = True
                    self._report(address, "idle")
                await driver.feed.stored_change.wait(max(leave_at - loop.time(), 0.001))

    async def _until_idle(self, address: Address, resident: _Resident, driver: Driver) -> None:
        def report_busy() -> None:
            if resident.reported_idle and resident.grace is None:
                resident.reported_idle = False
                self._report(address, "busy")

        timer = asyncio.get_running_loop().call_later(_REPORT_BUSY_AFTER, report_busy)
        try:
            while not (resident.idle or driver.failure) and resident.grace is None:
                await driver.feed.stored_change.wait()
        finally:
            timer.cancel()

    def _dismiss(self, address: Address, resident: _Resident, grace: float) -> None:
        resident.grace = grace
        resident.asked.set()
        resident.nudge()
        self._vacate(address, resident)

    def _vacate(self, address: Address, resident: _Resident) -> None:
        # The place is free before the last writes of a stay, which need not hold anyone up.
        if self._residents.get(address) is resident:
            del self._residents[address]
            self._report(address, "gone")
        resident.refusal = resident.refusal or NotHere()
        resident.ready.ring()
