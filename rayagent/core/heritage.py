"""What a fork takes over from the session that it branches from."""

from dataclasses import dataclass

from rayagent.core.doubts import Doubt
from rayagent.core.messages import ModelMessage
from rayagent.core.shapes import ForkPoint


@dataclass(frozen=True, slots=True)
class Heritage:
    """The blobs that it names are the fork's own copies."""

    point: ForkPoint
    messages: tuple[ModelMessage, ...]
    context: dict[str, str]
    notices: tuple[str, ...]
    doubts: tuple[Doubt, ...]
    files: tuple[tuple[str, str, int], ...]
    """The path, blob and size of each."""
    history: tuple[str, ...]
    """Blobs that each hold a page of the full conversation."""
