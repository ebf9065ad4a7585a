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
