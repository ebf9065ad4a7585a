"""Who holds which of the slots that all sessions share."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from rayagent.core.fair_queue import NOBODYS, Lane
from rayagent.execution.pacing import FairGate
from rayagent.placement.interfaces import Cluster, Slots


class SlotBook:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._gates: dict[Slots, FairGate] = {}
        self._holders: dict[Slots, list[int]] = {}
        """How many each slot has, of those that have ever been given out."""
        self._idle: dict[str, Slots] = {}
        """Replicas that hold resources and have no call, by actor name, the longest idle first."""

    @asynccontextmanager
    async def hold(
        self, slots: Slots, after: int = -1, held: int | None = None, lane: Lane = NOBODYS
    ) -> AsyncIterator[int]:
        """A slot that was used before, if one is free, since its replica may be warm.

        One whose replica did not start is named as `after`, so that the others are tried in turn.
        A caller that `held` one from an earlier directory is still using it, so it gets that one.
        """
        async with self._gates.setdefault(slots, FairGate(slots.count)).hold(lane):
            holders = self._holders.setdefault(slots, [])
            while all(holders) if held is None else len(holders) <= held:
                holders.append(0)
            free = [index for index, count in enumerate(holders) if not count]
            index = next((e for e in free if e > after), free[0]) if held is None else held
            holders[index] += 1
            self._idle.pop(slots.actor(index), None)
            try:
                yield index
            finally:
                holders[index] -= 1
                if slots.resources and not holders[index]:
                    self._idle[slots.actor(index)] = slots

    async def make_room(self, needed: Mapping[str, float], asker: str) -> None:
        if all(slots.name == asker for slots in self._idle.values()):
            return
        # A replica that has retired by itself holds nothing, and removing it would free nothing.
        for actor in self._idle.keys() - await self._cluster.actor_names():
            del self._idle[actor]
        free = await self._cluster.free_resources()
        lacking = {name for name, amount in needed.items() if free.get(name, 0) < amount}
        for actor, slots in self._idle.items():
            if slots.name != asker and lacking.intersection(slots.resources):
                del self._idle[actor]
                await self._cluster.remove(actor)
                break
