"""What a reader of events may see, however often it reconnects and to whichever runtime."""

import re
from itertools import pairwise

from tests.simulation.verdicts import require

_ALWAYS_SHOWN = {
    "InputAccepted": "turn.queued",
    "TurnStarted": "turn.started",
    "AttemptStarted": "model.started",
    "ModelReplied": "model.replied",
    "CallHeld": "input.required",
    "CallStarted": "tool.started",
    "CallEnded": "tool.finished",
    "BackgroundEnded": "background.finished",
    "TurnParked": "turn.waiting",
    "Compacted": "context.compacted",
    "TurnEnded": "turn.finished",
    "SessionDeleted": "session.deleted",
}
_LIVE = ("text.delta", "tool.progress")


def check(reading, story):
    stored = [(at, event) for at, event in reading.seen if event.type not in _LIVE]
    facts = {fact.position: fact for fact in story.facts}
    for at, event in stored:
        fact = facts.get(_position(event))
        require(1, fact and fact.stored_at <= at, "shown before it was stored", event)
        agrees = _ALWAYS_SHOWN.get(fact.type, event.type) == event.type
        require(3, agrees and fact.get("turn", event.turn_id) == event.turn_id, "not", fact, event)
    positions = [_position(event) for _, event in stored]
    require(1, all(a < b for a, b in pairwise(positions)), "events repeat", positions)
    if reading.turn_id is None:
        _nothing_is_skipped(story, set(positions), reading.complete)
    # One who follows a steer joins its turn in the middle.
    if not story.of("Steered", input=reading.turn_id):
        _text_is_of_its_attempt([event for _, event in reading.seen])


def _nothing_is_skipped(story, seen, complete):
    """Except what was deleted before the reader came to it."""
    for life in story.lives():
        shown = [fact for fact in life if fact.type in _ALWAYS_SHOWN and "for_children" not in fact]
        due = [fact.position for fact in shown]
        got = [position for position in due if position in seen]
        require(1, got == due[: len(got)], "events were skipped", due, got)
    require(1, got == due or not complete, "events never came", due[len(got) :])


def _text_is_of_its_attempt(events):
    streamed = None
    for event in events:
        if event.type == "text.delta":
            require(3, streamed is not None, "text outside any attempt", event)
            streamed += event.text
            pieces = [piece.split(".") for piece in streamed.rstrip("!")[1:-1].split("><")]
            whole = [[pieces[0][0], str(index)] for index in range(len(pieces))]
            require(
                3,
                pieces == whole or re.fullmatch(r'passed \d+|{"serial": \d+}', streamed),
                "text was mixed, repeated or skipped",
                streamed,
            )
        elif event.type == "model.started":
            streamed = ""
        elif event.type == "model.replied":
            require(3, event.text.startswith(streamed or ""), "other text was streamed", event)
            streamed = None
        elif event.type in ("model.retrying", "session.deleted"):
            streamed = None


def _position(event):
    return tuple(map(int, event.cursor.split(".")[:2]))
