"""What the store was made to hold, read as plain JSON and with none of the product's code."""

import re
from collections import defaultdict
from typing import NamedTuple

import orjson

_ENTRY = re.compile(r"(?:tenants/\w+/)?sessions/[^/]+/([^/]+)/journal/(\d+)/(\d+)\.json")


class Entry(NamedTuple):
    number: int
    body: dict
    request: object


class Fact(dict):
    """A milestone's fields, with where and when it was stored."""

    __slots__ = ("position", "stored_at", "type")

    @property
    def turn_id(self):
        return "t{}-{}".format(*self.position)


class Story:
    """One session's journal as it was first written, whatever has been erased since."""

    def __init__(self):
        self.entries, self.facts = [], []
        self.erasures = []
        self._by_type = defaultdict(list)

    def add(self, fact):
        self.facts.append(fact)
        self._by_type[fact.type].append(fact)

    def of(self, *types, by=float("inf"), **fields):
        """The facts of some types and with some fields, stored by some time."""
        return [
            fact
            for fact in (self.facts if types[1:] else self._by_type[types[0]])
            if fact.type in types and fact.stored_at <= by and fields.items() <= fact.items()
        ]

    def lives(self):
        """The facts, parted at each deletion."""
        lives = [[]]
        for fact in self.facts:
            if fact.type == "SessionDeleted":
                lives.append([])
            lives[-1].append(fact)
        return lives

    def life_of(self, fact):
        return next(life for life in self.lives() if life and life[-1].position >= fact.position)

    def standing(self, by=float("inf")):
        standing = Standing()
        for fact in self.facts:
            if fact.stored_at <= by:
                standing = Standing() if fact.type == "SessionDeleted" else standing
                standing.add(fact)
        return standing


class Standing:
    """What is open in a session."""

    def __init__(self):
        self.inputs, self.background, self.timers, self.questions = [], set(), set(), {}
        self._parked, self._scrubbed, self._active = False, True, None

    def unfinished(self):
        """What is left to do that needs nobody's answer."""
        expires = any(each.get("expires_at") for each in self.questions.values())
        waits_for_people = self._parked and self.questions and not expires
        return [
            *([] if waits_for_people else self.inputs),
            *sorted(self.background | self.timers),
            *([] if self._scrubbed else ["deletion"]),
        ]

    def add(self, fact):
        match fact.type:
            case "SessionDeleted" | "SessionScrubbed":
                self._scrubbed = fact.type == "SessionScrubbed"
            case "InputAccepted":
                self.inputs.append(fact.turn_id)
            case "Steered" | "TurnEnded":
                self.inputs.remove(fact.get("input") or fact["turn"])
            case "CallHeld":
                self.questions[fact["pending"]["call_id"]] = fact["pending"]
            case "TurnParked":
                self._parked = not fact.get("for_children")
            case "CallAnswered" if fact["call"] in self.questions:
                del self.questions[fact["call"]]
                self._parked = False
            case "SecretsGiven" if fact["turn"] == self._active:
                rest = {k: each for k, each in self.questions.items() if each["kind"] != "secrets"}
                self.questions, self._parked = rest, self._parked and rest == self.questions
            case "TurnStarted":
                self._active = fact["turn"]
            case "TurnStopping":
                self.questions, self._parked = {}, False
            case "ChildReported" | "CallEnded":
                self.questions = {
                    key: each
                    for key, each in self.questions.items()
                    if each.get("via") != fact["call"] or key in fact.get("pending", ())
                }
                self._parked = False
                if fact.get("outcome") == "background":
                    self.background.add(fact["call"])
            case "BackgroundEnded":
                self.background.discard(fact["call"])
            case "TimerSet":
                self.timers.add(fact["timer"])
            case "TimerFired" | "TimerCancelled" if "next_due" not in fact:
                self.timers.discard(fact["timer"])


class History(defaultdict):
    """Stories by the name of their session's folder."""

    def __init__(self):
        super().__init__(Story)

    def add(self, request):
        """Returns the facts that are new."""
        facts = []
        if entry := entry_in(request):
            story = self[_ENTRY.fullmatch(request.key)[1]]
            (story.erasures if "erased_by" in entry.body else story.entries).append(entry)
            for offset, fields in enumerate(entry.body["milestones"], 1):
                fact = Fact(fields)
                fact.type, fact.position = fields["type"], (entry.number, offset)
                fact.stored_at = request.landed_at
                story.add(fact)
                facts.append(fact)
        return facts


def entry_in(request):
    match = _ENTRY.fullmatch(request.key)
    if not match or request.data is None:
        return None
    return Entry(int(match[2] + match[3]), orjson.loads(request.data), request)
