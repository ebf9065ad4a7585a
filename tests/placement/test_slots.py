from unittest.mock import AsyncMock

from rayagent.placement.interfaces import Slots
from rayagent.placement.slots import SlotBook


async def test_a_call_whose_replica_cannot_start_tries_the_one_that_has():
    """The only GPU may have gone to the replica of a higher slot."""
    book, slots = SlotBook(cluster=None), Slots("infer", 3)
    async with book.hold(slots) as stuck, book.hold(slots) as running:
        assert (stuck, running) == (0, 1)
    for tried, following in [(stuck, running), (running, stuck)]:
        async with book.hold(slots, after=tried) as index:
            assert index == following


async def test_room_is_made_by_a_replica_that_has_not_retired_already():
    retired, idle = (Slots(name, 1, ("GPU",)) for name in ("retired", "idle"))
    cluster = AsyncMock()
    cluster.actor_names.return_value = [idle.actor(0)]
    cluster.free_resources.return_value = {"GPU": 0}
    book = SlotBook(cluster)
    for slots in (retired, idle):
        async with book.hold(slots):
            pass
    await book.make_room({"GPU": 1}, "another")
    cluster.remove.assert_awaited_once_with(idle.actor(0))
