"""What a runtime does with nobody asking: wake the sessions that are due."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
from itertools import count, islice

from rayagent.core.commands import Address
from rayagent.errors import RayAgentError, Unavailable
from rayagent.storage import leases
from rayagent.storage.layout import folder_name
from rayagent.storage.markers import (
    Folders,
    Marker,
    address_of,
    due_markers,
    folders_of,
    markers_in,
)
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)

SWEEP_INTERVAL = 2.0
_WAKES_PER_SWEEP = 200
_PAUSE_AFTER_ERROR = 60.0
_SWEEPS_PER_LEASE_CLEARING = 15


class Sweeper:
    def __init__(
        self,
        store: Store,
        runtime: str,
        agents: Iterable[str],
        now: Callable[[], float],
        awake: Callable[[], Collection[Address]],
        wake: Callable[[Address, list[Marker]], Awaitable[None]],
        note_leases: Callable[[bool], Awaitable[None]],
    ) -> None:
        self._store, self._runtime, self._now = store, runtime, now
        self._agents = set(map(folder_name, agents))
        self._awake, self._wake, self._note_leases = awake, wake, note_leases
        self._resting: dict[Folders, float] = {}
        """Sessions not to be tried before some time, such as one with a damaged journal."""
        self._folders: dict[Address, Folders] = {}
        self._own_after = ""

    async def run(self, enabled: Callable[[], bool] = lambda: True) -> None:
        for number in count():
            try:
                if enabled():
                    await self.sweep()
                    if number % _SWEEPS_PER_LEASE_CLEARING == 0:
                        await self._note_leases(await leases.clear_lapsed(self._store, self._now()))
            except RayAgentError as error:
                logger.warning("The sweep failed, and will be repeated: %s", error)
            await asyncio.sleep(SWEEP_INTERVAL)

    async def sweep(self) -> None:
        now = self._now()
        self._resting = {key: until for key, until in self._resting.items() if until > now}
        sessions: dict[Folders, list[Marker]] = {}
        for marker in await self._unattended(now):
            sessions.setdefault(marker.folders, []).append(marker)
        # Kept from one sweep to the next, since a folder's name takes longer to make than to find.
        self._folders = {
            each: self._folders.get(each) or folders_of(each) for each in self._awake()
        }
        awake = set(self._folders.values())

        def is_in_hand(key: Folders) -> bool:
            return key in awake and [each.runtime for each in sessions[key]] == [self._runtime]

        due = (key for key in sessions if key not in self._resting and not is_in_hand(key))
        await asyncio.gather(
            *(self._try(key, sessions[key]) for key in islice(due, _WAKES_PER_SWEEP))
        )

    async def _unattended(self, now: float) -> list[Marker]:
        """Those that are due, but for other living runtimes', which look after their own."""
        alive: dict[str, bool] = {}

        async def is_alive(runtime: str) -> bool:
            if runtime not in alive:
                is_ours = runtime == self._runtime
                alive[runtime] = is_ours or bool(
                    await leases.seconds_left(self._store, runtime, now)
                )
            return alive[runtime]

        markers = await due_markers(self._store, now, is_alive)
        if self._runtime in alive:
            # Ours were passed over. An actor's death is heard of at once, so what is left to find
            # among them is rare, and a page at each sweep will do.
            page, self._own_after = await markers_in(self._store, self._runtime, self._own_after)
            markers = list(dict.fromkeys([*markers, *page]))
        return [
            each
            for each in markers
            if each.agent in self._agents
            and (each.runtime in ("", self._runtime) or not await is_alive(each.runtime))
        ]

    async def _try(self, key: Folders, markers: list[Marker]) -> None:
        try:
            if address := await address_of(self._store, markers[0]):
                await self._wake(address, markers)
        except Unavailable:
            # So that those which cannot be woken yet do not use up every sweep.
            self._resting[key] = self._now() + 1.5 * SWEEP_INTERVAL
        except Exception as error:
            logger.error("The session of the marker %s cannot be woken: %s", markers[0].key, error)
            self._resting[key] = self._now() + _PAUSE_AFTER_ERROR
