"""Claims, by which a tool with `once_per` runs once for its arguments in all of a tenant.

A claim is a row of numbered records in the store, and the last says how it stands. Each is made by
a conditional write, so of all who have read record 4, only one adds record 5.

    a call:   reads "free" as 4; stores its intent, which names 5; creates 5 as "held"; launches
    it ends:  creates 6 as "applied", "unknown" or "free"; only then records its result
    another:  reads "held" and waits; reads "applied" and takes the result that is in it

Since the intent comes first, whoever rebuilds a session knows of its claim. If record 5 is missing
they create it as "free", which shuts out a stalled owner and proves that nothing was launched.
"""

from dataclasses import dataclass
from typing import Literal

from rayagent.core.commands import Address
from rayagent.core.results import ToolResult

ClaimStatus = Literal["held", "unknown", "free", "applied"]


@dataclass(frozen=True, slots=True)
class ClaimId:
    key: str
    """A digest of the tool's name and of the arguments that `once_per` names."""
    number: int


@dataclass(frozen=True, slots=True)
class ClaimRecord:
    status: ClaimStatus
    holder: Address
    turn: str
    call: str
    attempt: int
    at: float
    overdue_at: float = 0
    """When a holder that is still silent is taken to be lost."""
    result: ToolResult | None = None
    """Of a call that was applied, unless it was an operator who said so."""
