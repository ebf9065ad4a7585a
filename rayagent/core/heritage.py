"""What a fork takes over from the session that it branches from."""

from dataclasses import dataclass

from rayagent.core.api_schemas import ForkPoint
from rayagent.core.messages import ModelMessage
from rayagent.core.unknown_writes import UnknownWrite


@dataclass(frozen=True, slots=True)
class ForkSnapshot:
    """The blobs that it names are the fork's own copies."""

    point: ForkPoint
    messages: tuple[ModelMessage, ...]
    context: dict[str, str]
    notices: tuple[str, ...]
    unknown_writes: tuple[UnknownWrite, ...]
    files: tuple[tuple[str, str, int], ...]
    """The path, blob and size of each."""
    history: tuple[str, ...]
    """Blobs that each hold a page of the full conversation."""
