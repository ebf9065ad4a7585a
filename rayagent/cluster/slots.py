"""Numbered slots that all sessions share: a model's concurrent calls, or a tool's replicas."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import ray


@dataclass(frozen=True)
class Slots:
    name: str
    count: int
    resources: tuple[str, ...] = ()
    """The kinds of resource that the actor behind each slot holds, if there is one."""

    def actor(self, index: int) -> str:
        return f"{self.name}-{index}"


class SlotBook:
    def __init__(self, deployment: str) -> None:
        self._deployment = deployment
        self._gates: dict[Slots, asyncio.Semaphore] = {}
        self._taken: dict[Slots, list[bool]] = {}
        """For each slot that has ever been given out."""
        self._idle: dict[str, Slots] = {}
        """Replicas that hold resources and have no call, by actor name, the longest idle first."""

    @asynccontextmanager
    async def hold(self, slots: Slots, after: int = -1) -> AsyncIterator[int]:
        """A slot that was used before, if one is free, since its replica may be warm.

        One whose replica did not start is named as `after`, so that the others are tried in turn.
        """
        async with self._gates.setdefault(slots, asyncio.Semaphore(slots.count)):
            taken = self._taken.setdefault(slots, [])
            if all(taken):
                taken.append(False)
            free = [index for index, is_taken in enumerate(taken) if not is_taken]
            index = next((each for each in free if each > after), free[0])
            taken[index] = True
            self._idle.pop(slots.actor(index), None)
            try:
                yield index
            finally:
                taken[index] = False
                if slots.resources:
                    self._idle[slots.actor(index)] = slots

    def make_room(self, needed: Mapping[str, float], asker: str) -> None:
        """End an idle replica of another tool, if it holds what the asker cannot get."""
        others = {actor: slots for actor, slots in self._idle.items() if slots.name != asker}
        available = ray.available_resources() if others else {}
        lacking = {name for name, amount in needed.items() if available.get(name, 0) < amount}
        for actor, slots in others.items():
            if lacking.intersection(slots.resources):
                del self._idle[actor]
                with suppress(ValueError):
                    ray.kill(ray.get_actor(actor, self._deployment))
                    break
