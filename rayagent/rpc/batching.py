"""Signals cross between processes in batches: Ray passes only a few thousand messages a second."""

from rayagent.core.replies import Delta

INTERVAL = 0.025


class Urgency:
    """Which of one call's signals cannot wait for the next batch."""

    def __init__(self) -> None:
        self._streaming = False

    def is_urgent(self, signal: object) -> bool:
        if isinstance(signal, Delta):
            first, self._streaming = not self._streaming, True
            return first
        return not getattr(signal, "can_wait", False)


def joined(earlier: object, later: object) -> Delta | None:
    """The two as one, if they are pieces of the same text."""
    if isinstance(earlier, Delta) and isinstance(later, Delta):  # noqa: SIM102
        if earlier.kind == later.kind != "progress":
            return Delta(later.kind, earlier.text + later.text)
    return None
