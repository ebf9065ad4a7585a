"""Ids that carry an address, since OpenAI's requests name no session. They grant nothing."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import NamedTuple

from rayagent.core.api import inputs
from rayagent.errors import InvalidInput, NotFound
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import as_json


class ResponseId(NamedTuple):
    agent: str
    session: str
    turn: str
    after_wait: int
    until_wait: int
    answer_only: bool


class CallId(NamedTuple):
    agent: str
    session: str
    turn: str
    call: str


class ItemId(NamedTuple):
    agent: str
    session: str
    turn: str
    kind: str
    """The id's prefix."""
    name: str
    """The id of a message's step, or of a call."""


def of_response(segment: Segment, prefix: str = "resp") -> str:
    marks = [True] if segment.answer_only else []
    return _encode(prefix, segment, segment.after_wait, segment.until_wait, *marks)


def of_call(segment: Segment, call_id: str, prefix: str = "call") -> str:
    return _encode(prefix, segment, call_id)


def of_message(segment: Segment, step_id: str, index: int) -> str:
    """With its index in the response, since a step may have a discarded message and a kept one."""
    return _encode("msg", segment, step_id, index)


def response(text: str) -> ResponseId:
    match _decode(text):
        case [str(agent), str(session), str(turn), int(after), int(until), *marks] if (
            0 <= after < until and marks in ([], [True])
        ):
            return ResponseId(agent, session, turn, after, until, bool(marks))
    raise NotFound(f"There is no response {text[:80]!r}. Pass the id of one as it is.")


def call(text: str) -> CallId | None:
    """None for an id that someone else made, as in a history from another provider."""
    match _decode(text):
        case [str(agent), str(session), str(turn), str(call_id)]:
            return CallId(agent, session, turn, call_id)
    return None


def item(text: str) -> ItemId | None:
    match _decode(text):
        case [str(agent), str(session), str(turn), str(name), *_]:
            return ItemId(agent, session, turn, text.partition("_")[0], name)
    return None


def _encode(prefix: str, segment: Segment, *rest: object) -> str:
    address = segment.authorized.address
    packed = as_json([address.agent, address.session, segment.turn_id, *rest]).encode()
    return f"{prefix}_{urlsafe_b64encode(packed).decode().rstrip('=')}"


def _decode(text: str) -> object:
    with suppress(ValueError, TypeError, RecursionError, InvalidInput):
        fields = json.loads(urlsafe_b64decode(text.partition("_")[2] + "=="))
        return [inputs.identifier(each, "name") if type(each) is str else each for each in fields]
    return None
