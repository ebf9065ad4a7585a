"""`item_reference` inputs, which name an earlier reply or call in place of repeating it.

An item's id names its turn, so any replica can read it from the journal. A caller that keeps its
own history has a session for each request, and so every turn costs a read of its own.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from fastapi import Request

from rayagent.core.api.inputs import MAX_TEXT_BYTES
from rayagent.core.api.schemas import Call
from rayagent.errors import InvalidInput, NotFound
from rayagent.serve.context import AppState
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.content import IncomingMessage, incoming_call
from rayagent.serve.protocols.openai import ids
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import as_json
from rayagent.serve.protocols.translator import ANSWER_STEP, translate

_MAX_TURNS = 256
_MAX_BYTES = MAX_TEXT_BYTES // 2
_TURNS_AT_ONCE = 8


async def resolve(
    request: Request, app_state: AppState, given: Sequence[str]
) -> dict[str, list[IncomingMessage]]:
    """What each id stands for. In a very long history, the oldest are not read and are missing."""
    by_turn: dict[tuple[str, str, str], dict[str, ids.ItemId]] = defaultdict(dict)
    for text in reversed(given):
        if (item := ids.item(text)) is None:
            raise InvalidInput(
                f"The item_reference {text[:80]!r} names no item that this server can look up. "
                "Send the item itself.",
                code="unsupported_content",
                param="input",
            )
        by_turn[item[:3]][text] = item

    found: dict[str, list[IncomingMessage]] = {}
    turns, size = list(by_turn.items())[:_MAX_TURNS], 0
    for start in range(0, len(turns), _TURNS_AT_ONCE):
        # An id grants nothing: `authorize` is asked about each session before it is read.
        allowed = [
            (Segment(await app_state.authorize(request, agent, session, "read"), turn), items)
            for (agent, session, turn), items in turns[start : start + _TURNS_AT_ONCE]
        ]
        for read in await asyncio.gather(
            *(_read(app_state, segment, items) for segment, items in allowed)
        ):
            size += sum(len(each.text.encode()) for incoming in read.values() for each in incoming)
            if size > _MAX_BYTES:
                return found
            found |= read
    return found


async def _read(
    app_state: AppState, segment: Segment, items: dict[str, ids.ItemId]
) -> dict[str, list[IncomingMessage]]:
    step, texts = "", dict[str, str]()
    calls: dict[str, Call] = {}
    outputs: dict[str, str] = {}
    async for part in translate(segment, app_state.closing, follow=False):
        match part:
            case p.StepStarted():
                step = part.id
                texts[step] = ""
            case p.Retracted():
                texts[step] = ""
            case p.Wrote("text"):
                texts[step] += part.text
            case p.Asked(call) | p.Called(call):
                calls[call.call_id] = call
            case p.Returned():
                outputs[part.call.call_id] = part.output
            case p.Finished(turn):
                texts[ANSWER_STEP] = turn.output
            case p.Broken(error):
                raise error

    def incoming(item: ids.ItemId) -> list[IncomingMessage]:
        if item.kind == "msg" and item.name in texts:
            return [IncomingMessage("assistant", [texts[item.name]])]
        if item.kind == "msg" or item.name not in calls:
            raise NotFound(
                f"The {segment.authorized.address} lacks an item that the input refers to. It may "
                "have been deleted. Leave the reference out, or send the item itself.",
                param="input",
            )
        call = incoming_call(calls[item.name].tool, as_json(calls[item.name].arguments))
        # The other kinds of call have no output of their own: the caller's answer follows them.
        has_output = item.kind == "mcp" and item.name in outputs
        return [call, IncomingMessage("tool", [outputs[item.name]])] if has_output else [call]

    return {text: incoming(item) for text, item in items.items()}
