"""Leaving a command with a session for which no place is free."""

from dataclasses import replace

from rayagent.core.commands import Address, Command, stops_work
from rayagent.errors import Conflict, InvalidInput, NotFound, Unavailable
from rayagent.session.dependencies import Dependencies, Observer
from rayagent.session.driver import Driver
from rayagent.storage.journal import Fenced


async def store_for(deps: Dependencies, address: Address, command: Command) -> str:
    """Store it in the session's journal, and mark whatever follows for the next owner to do."""
    store_only = replace(deps, executor=None, observer=Observer())
    driver = await Driver.wake(store_only, address, lambda: stops_work(command))
    try:
        try:
            receipt = await driver.submit(command)
        except (Conflict, InvalidInput, NotFound):
            await driver.leave()
            raise
        await driver.leave()
        return receipt
    except Fenced:
        await driver.drop_marker()
        message = f"The {address} woke elsewhere in the meantime."
        raise Unavailable(message, code="owned_elsewhere", retry_after=0) from None
    finally:
        driver.fail(Fenced())
