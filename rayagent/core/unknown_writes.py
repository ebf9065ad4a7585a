"""Writes whose outcome is unknown, and what has become of each."""

from dataclasses import dataclass
from typing import Literal

from rayagent.core.api.schemas import UnknownEffect
from rayagent.core.text import quote_call


@dataclass(slots=True)
class UnknownWrite:
    effect: UnknownEffect
    digest: str
    status: Literal["unknown", "applied", "not applied", "superseded"] = "unknown"
    warned_after: int | None = None
    """How many inputs the session had when the user was warned. A later one may repeat it."""
    written: str | None = None
    """Its arguments as the model wrote them. Release 0.1.0 did not share those."""
    claim: str = ""
    """The key of the claim that it holds, if its tool has `once_per`."""
    only_unseen: bool = False
    """It was never in doubt: it succeeded, and the model got a failure or no output."""

    @property
    def is_unsettled(self) -> bool:
        return self.status == "unknown"

    @property
    def bars_a_repeat(self) -> bool:
        return self.status in ("unknown", "applied")

    def describe(self) -> str:
        verdict = {
            "unknown": "has an unknown outcome: it may have taken effect",
            "applied": "was applied: it did take effect, so do not repeat it",
            "not applied": "was not applied: it had no effect, and may be made again",
            "superseded": "had an unknown outcome and was made again later",
        }[self.status]
        return f"The call {quote_call(self.effect.tool, self.effect.arguments, 1000)} {verdict}."
