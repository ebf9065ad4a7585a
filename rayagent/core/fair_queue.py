"""A queue in which nobody's backlog keeps others waiting."""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)


class Lane(NamedTuple):
    """Whose work it is."""

    in_batch: bool = False
    tenant: str = ""


NOBODYS = Lane()


class FairQueue(Generic[T]):
    """People go before batches. Within each, tenants take turns, each in its own order."""

    def __init__(self) -> None:
        self._lanes: dict[Lane, dict[T, None]] = {}
        self._lane_of: dict[T, Lane] = {}

    def __len__(self) -> int:
        return len(self._lane_of)

    def __contains__(self, item: object) -> bool:
        return item in self._lane_of

    def __iter__(self) -> Iterator[T]:
        """In the order in which they would be served."""
        for in_batch in (False, True):
            turns = deque(iter(v) for lane, v in self._lanes.items() if lane.in_batch == in_batch)
            while turns:
                if (item := next(waiting := turns.popleft(), None)) is not None:
                    turns.append(waiting)
                    yield item

    def add(self, item: T, lane: Lane) -> None:
        if item not in self._lane_of:
            self._lane_of[item] = lane
            self._lanes.setdefault(lane, {})[item] = None

    def discard(self, item: T) -> None:
        if lane := self._lane_of.pop(item, None):
            del self._lanes[lane][item]
            if not self._lanes[lane]:
                del self._lanes[lane]

    def serve(self, item: T) -> None:
        """Remove it, and send its lane to the back."""
        lane = self._lane_of[item]
        self._lanes[lane] = self._lanes.pop(lane)
        self.discard(item)

    def clear(self) -> None:
        self._lanes.clear()
        self._lane_of.clear()
