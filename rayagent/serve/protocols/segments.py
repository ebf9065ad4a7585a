"""The part of a turn that one response covers."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from rayagent.core.api.events import AnyEvent
from rayagent.core.milestones import Position
from rayagent.errors import NotFound
from rayagent.handles import Turn
from rayagent.serve.context import AuthorizedRequest
from rayagent.session.feed import Cursor


@dataclass(frozen=True, slots=True)
class Segment:
    """A turn from one wait for a person to another.

    These protocols end a response when the turn waits, and the answer starts the next response. So
    a turn's id and a count of its waits identify a response, and the journal alone can replay it.
    """

    authorized: AuthorizedRequest
    turn_id: str
    after_wait: int = 0
    until_wait: int | None = None
    """The wait at which the segment ends. With None, it ends where the turn now waits or ends."""
    answer_only: bool = False
    """Its one text is the turn's final answer. A client that asks for JSON parses all the text
    that it gets, and would fail on a remark between calls or on a reply that was rejected."""

    @property
    def turn(self) -> Turn:
        return self.authorized.session.turn(self.turn_id)

    def session_events(self) -> AsyncIterator[AnyEvent]:
        """All that has happened so far since the turn's input, in later turns too."""
        if (start := Position.of_turn(self.turn_id)) is None:
            raise NotFound(f"The {self.authorized.address} has no turn {self.turn_id[:80]!r}.")
        return self.authorized.session.events(str(Cursor(start.previous())), follow=False)

    async def events_so_far(self) -> AsyncIterator[AnyEvent]:
        async for event in self.session_events():
            if event.turn_id == self.turn_id:
                yield event
                if event.type == "turn.finished":
                    return

    async def next_input(self, *, only_from_users: bool = False) -> str | None:
        """The text of the first message that was sent after this turn's, if any was."""
        later: dict[str, str] = {}
        async for event in self.session_events():
            if event.type == "turn.queued" and (event.input or event.images or event.documents):
                if event.source == "user" or not only_from_users:
                    later[event.turn_id] = event.input
            elif event.type == "input.received" and event.turn_id == self.turn_id:
                later.pop(event.input_id or "", None)  # A steer is part of this turn.
            elif event.type == "turn.finished" and event.turn_id in later.keys() - {self.turn_id}:
                break
        later.pop(self.turn_id, None)
        return next(iter(later.values()), None)
