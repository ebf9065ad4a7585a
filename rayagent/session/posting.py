"""Leaving a command with a session for which no place is free."""

from dataclasses import replace

from rayagent.core.commands import Address, Command, stops_work
from rayagent.errors import Conflict, InvalidInput, Unavailable
from rayagent.session.driver import Driver
from rayagent.session.world import Observer, World
from rayagent.storage.journal import Fenced


async def leave_with(world: World, address: Address, command: Command) -> None:
    """Store it in the session's journal, and mark whatever follows for the next owner to do."""
    clerk = await Driver.wake(_clerical(world), address, lambda: stops_work(command))
    try:
        try:
            await clerk.obey(command)
        except (Conflict, InvalidInput):
            await clerk.leave()
            raise
        await clerk.leave()
    except Fenced:
        await clerk.stand_down()
        raise Unavailable(f"The {address} woke elsewhere in the meantime.") from None
    finally:
        clerk.fail(Fenced())


def _clerical(world: World) -> World:
    return replace(world, crew=None, observer=Observer())
