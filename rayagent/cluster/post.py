"""How a session reaches another that may be asleep, or in another actor."""

from contextlib import suppress

from rayagent.cluster.link import Link, LinkLost
from rayagent.cluster.lookup import DirectoryLink, find_actor
from rayagent.core.commands import Address, Command
from rayagent.errors import Unavailable
from rayagent.session.hosting import NotHere
from rayagent.session.posting import leave_with
from rayagent.session.world import World


async def post(world: World, directory: DirectoryLink, address: Address, command: Command) -> None:
    name = await directory.call("place_at_once", address)
    if name is None:
        await leave_with(world, address, command)
        await directory.call("summon", address)
        return
    if actor := await find_actor(world.runtime, name):
        with suppress(NotHere, LinkLost):
            await Link(actor).call("obey", address, command)
            return
    raise Unavailable(f"The {address} is between actors.")
