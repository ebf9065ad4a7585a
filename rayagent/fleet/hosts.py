"""What the fleet needs of whatever hosts the sessions."""

from typing import Protocol

from rayagent.core.api.overviews import PoolUse
from rayagent.core.commands import Address, Command
from rayagent.index.pending import Updates


class Hosts(Protocol):
    """The processes in which the deployment's sessions are awake."""

    async def unstored(self, tenant: str | None) -> Updates:
        """Of one tenant or all. A process that does not answer is left out."""

    async def store_updates(self) -> bool:
        """Store all that is pending in them, and return whether there was anything."""

    async def submit_without_waking(self, address: Address, command: Command) -> None:
        """Have a session take the command. One that sleeps is given no place for it."""

    def pool_use(self) -> PoolUse: ...
