"""Vercel's UI message stream. A chat is a session, and an assistant message is a turn."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field

from rayagent.core import inputs
from rayagent.core.shapes import Call
from rayagent.errors import InvalidInput
from rayagent.serve.bodies import Body
from rayagent.serve.context import Authorized, Name, TheFront, Visit
from rayagent.serve.protocols import beats as b
from rayagent.serve.protocols import intake
from rayagent.serve.protocols.content import Said, parts_of
from rayagent.serve.protocols.ignored import reporting, unknown_tools
from rayagent.serve.protocols.intake import Answer, Message
from rayagent.serve.protocols.legs import Leg
from rayagent.serve.protocols.narration import narrate
from rayagent.serve.protocols.streaming import RETRACTION, Chunk, Dialect

router = APIRouter(prefix="/v1/agents/{agent}/ai-sdk")

_MAX_OUTPUT_NESTING = 32
"""Outputs come back inside every later request, which the gate refuses if it is nested deeply."""

# Versions 6 and 7 send the same request, so the application has to say which it has.
Version = Annotated[int, Header(alias="rayagent-ai-sdk-version", ge=6)]

# `ai` 6 fails at this chunk and quotes it in its error. `ai` 7 ignores the extra field.
_RESET_STEP = {
    "type": "reset-step",
    "advice": "This needs ai 7. With ai 6, send the header Rayagent-AI-SDK-Version: 6.",
}


class _UiMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]


class _Empty(Body):
    pass


class ChatRequest(Body):
    id: str
    messages: list[_UiMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = Field(None, alias="messageId")
    metadata: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    # The transport of assistant-ui adds these four to every request.
    system: str | None = None
    tools: dict[str, Any] | None = None
    call_settings: _Empty | None = Field(None, alias="callSettings")
    config: _Empty | None = None


@router.post("")
async def chat(
    request: Request, front: TheFront, agent: Name, body: ChatRequest, version: Version = 7
) -> Response:
    visit = await front.visit(request, agent, inputs.identifier(body.id, "chat id"))
    history = body.messages
    replaced = [each.role for each in history if each.id == body.message_id]
    if body.trigger == "submit-message" and "user" in replaced:
        raise _history_is_fixed("A message that was sent cannot be edited.")

    replies = [index for index, each in enumerate(history) if each.role == "assistant"]
    reply = history[replies[-1]] if replies else None
    unanswered = history[max(replies, default=-1) + 1 :]
    said = [(each.id, Said(each.role, parts_of(each.parts))) for each in unanswered]
    if body.system and said:
        said.insert(0, ("", Said("system", [body.system])))
    messages = intake.new_messages(said, metadata=body.metadata or {}, context=body.context)
    if body.trigger == "regenerate-message":
        leg = await _regenerate(visit, messages)
    elif reply is None:
        leg = await intake.begin(visit, messages)
    else:
        leg = await intake.begin(visit, messages, list(_answers(reply)), reply.id.partition(".")[0])
    if reply and not messages:
        dialect = _Reply(reply.id, version, reply.parts)
    else:
        # If a message came with the answers, the turn goes on below it and needs a second id.
        message_id = f"{leg.turn_id}.{leg.after_wait}" if leg.after_wait else leg.turn_id
        dialect = _Reply(message_id, version)
    return reporting(_stream(leg, front, dialect), visit, unknown_tools(visit, body.tools or {}))


@router.get("/{session}/stream")
async def reconnect(visit: Authorized, front: TheFront, version: Version = 7) -> Response:
    """The whole of the turn that runs or waits, for a page that was reloaded."""
    turn = (await visit.session.status()).turn
    if turn is None:
        return Response(status_code=204)
    return _stream(Leg(visit, turn.id), front, _Reply(turn.id, version))


def _stream(leg: Leg, front: TheFront, dialect: Dialect) -> Response:
    return dialect.stream(narrate(replace(leg, until_wait=None), front.closing))


async def _regenerate(visit: Visit, messages: list[Message]) -> Leg:
    """The same button retries a request that failed, whose message may never have arrived."""
    before = await visit.session.status()
    leg = await intake.begin(visit, messages)
    turn = await leg.turn.state()
    if before.updated_at is None or turn.created_at > before.updated_at:
        return leg
    if await leg.next_input() is not None:
        raise _history_is_fixed("Only the last answer can be regenerated.")
    if before.turn:
        return Leg(visit, before.turn.id)
    again = await visit.session.regenerate(metadata=visit.metadata(messages[-1].metadata))
    return Leg(visit, again.id)


def _history_is_fixed(what: str) -> InvalidInput:
    return InvalidInput(f"{what} Send a new message, or start another chat.", code="history_fixed")


def _answers(message: _UiMessage) -> Iterator[Answer]:
    for part in message.parts:
        match part:
            case {"state": "approval-responded", "approval": {"id": str(call_id), **decision}}:
                if not isinstance(approved := decision.get("approved"), bool):
                    raise InvalidInput("An approval needs `approved`: true or false.")
                reason = inputs.note(decision.get("reason"), "reason")
                yield Answer("approval", call_id, approved, reason)
            case {"providerExecuted": True}:
                pass
            case {"state": "output-available", "toolCallId": str(call_id)}:
                yield Answer("result", call_id, part.get("output"))
            case {"state": "output-error", "toolCallId": str(call_id)}:
                yield Answer("result", call_id, {"error": part.get("errorText") or "It failed."})


class _Reply(Dialect):
    headers: ClassVar = {"x-vercel-ai-ui-message-stream": "v1"}
    last_frame = b"data: [DONE]\n\n"

    def __init__(self, message_id: str, version: int, parts: Iterable[Chunk] = ()) -> None:
        """`parts` are those that the client holds already, of a message that it continues."""
        self._message_id, self._version = message_id, version
        self._step, self._has_text = "", False
        self._known = {str(part["toolCallId"]): part for part in parts if "toolCallId" in part}

    def opening(self) -> Iterator[Chunk]:
        yield {"type": "start", "messageId": self._message_id}

    def chunks(self, beat: b.Beat) -> Iterator[Chunk]:
        match beat:
            case b.Step():
                yield from self._end_step()
                self._step, self._has_text = beat.id, False
                yield {"type": "start-step"}
            case b.Opened():
                self._has_text = beat.channel == "text"
                yield {"type": f"{beat.channel}-start", "id": self._step}
            case b.Wrote():
                yield {"type": f"{beat.channel}-delta", "id": self._step, "delta": beat.text}
            case b.Closed():
                yield {"type": f"{beat.channel}-end", "id": self._step}
            case b.Retracted() if self._has_text and self._version == 6:
                yield {"type": "text-delta", "id": self._step, "delta": RETRACTION}
                yield {"type": "text-end", "id": self._step}
            case b.Retracted() if self._has_text:
                yield _RESET_STEP
            case b.Called():
                yield from self._announce(beat.call)
            case b.Returned():
                yield from self._announce(beat.call)
                yield self._output(beat)
            case b.Paused():
                for pending in beat.pending:
                    yield from self._ask(pending, pending.kind)
                yield from self._end({"type": "finish", "finishReason": "tool-calls"})
            case b.Finished(turn) if turn.error:
                yield from self._fail(turn.error.message)
            case b.Finished(turn) if turn.status == "cancelled":
                # The first releases of `ai` 6 refuse an abort that has a reason.
                why = {"reason": turn.stop_reason or "cancelled"} if self._version > 6 else {}
                yield from self._end({"type": "abort", **why})
            case b.Finished(turn):
                reason = "length" if turn.stop_reason == "truncated" else "stop"
                yield from self._end({"type": "finish", "finishReason": reason})
            case b.Stuck(error) | b.Broken(error):
                yield from self._fail(error.message)

    def _announce(self, call: Call) -> Iterator[Chunk]:
        if call.call_id not in self._known:
            self._known[call.call_id] = {}
            yield _input(call, on_server=True)

    def _ask(self, call: Call, kind: str) -> Iterator[Chunk]:
        known = self._known.get(call.call_id)
        if kind == "approval":
            yield from self._announce(call)
            ids = {"approvalId": call.call_id, "toolCallId": call.call_id}
            yield {"type": "tool-approval-request", **ids}
        elif known is None or known.get("providerExecuted"):
            # This chunk makes the client run the tool, so it must not get it twice.
            yield _input(call, on_server=False)

    def _output(self, returned: b.Returned) -> Chunk:
        named = {"toolCallId": returned.call.call_id}
        if returned.outcome == "denied" and not returned.by_client:
            return {"type": "tool-output-denied", **named}
        # A client's own result comes back marked as ours, so that it is not sent as new again.
        ours = {**named, "providerExecuted": True}
        given = self._known[returned.call.call_id] if returned.by_client else {}
        if returned.failed and "output" not in given:
            error = given.get("errorText", returned.output)
            return {"type": "tool-output-error", **ours, "errorText": error}
        output = given.get("output", _structured(returned.output))
        return {"type": "tool-output-available", **ours, "output": output}

    def _fail(self, message: str) -> Iterator[Chunk]:
        yield {"type": "error", "errorText": message}
        yield from self._end({"type": "finish", "finishReason": "error"})

    def _end(self, last: Chunk) -> Iterator[Chunk]:
        yield from self._end_step()
        yield last

    def _end_step(self) -> Iterator[Chunk]:
        if self._step:
            yield {"type": "finish-step"}


def _input(call: Call, on_server: bool) -> Chunk:
    return {
        "type": "tool-input-available",
        "toolCallId": call.call_id,
        "toolName": call.tool,
        "input": call.arguments,
        "providerExecuted": on_server,
    }


def _structured(output: str) -> Any:
    """Tools' results are stored as text, and a UI wants the object that one returned."""
    if output.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if _client_takes(value := json.loads(output), _MAX_OUTPUT_NESTING):
                return value
    return output


def _client_takes(value: Any, levels: int) -> bool:
    """Its parser ends the stream at a key that could change a prototype, and at Infinity."""
    match value:
        case float():
            return math.isfinite(value)
        case {"__proto__": _} | {"constructor": {"prototype": _}}:
            return False
        case dict() | list():
            inner = value.values() if isinstance(value, dict) else value
            return levels > 0 and all(_client_takes(each, levels - 1) for each in inner)
    return True
