"""Vercel's UI message stream. A chat is a session, and an assistant message is a turn."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field

from rayagent.core.api import inputs
from rayagent.core.api.content_parts import parts_of
from rayagent.core.api.schemas import Call
from rayagent.core.commands import Rewind
from rayagent.errors import Conflict, InvalidInput
from rayagent.serve.bodies import Body
from rayagent.serve.context import AppStateDep, AuthorizedRequest, MayRead, Name, Route
from rayagent.serve.protocols import intake
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.content import IncomingMessage
from rayagent.serve.protocols.ignored import reporting, unknown_tools
from rayagent.serve.protocols.intake import Answer, Message
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import RETRACTION, Chunk, Dialect, as_json
from rayagent.serve.protocols.translator import translate
from rayagent.session.service import forking

router = APIRouter(prefix="/v1/agents/{agent}/ai-sdk", route_class=Route)

_MAX_NESTING = 32
"""Calls and their outputs come back in every later request, which is refused if nested deeply."""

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
    request: Request, app_state: AppStateDep, agent: Name, body: ChatRequest, version: Version = 7
) -> Response:
    history, chat_id = body.messages, inputs.identifier(body.id, "chat id")
    replies = [index for index, each in enumerate(history) if each.role == "assistant"]
    reply = history[replies[-1]] if replies else None
    unanswered = history[max(replies, default=-1) + 1 :]
    answers = list(_answers(reply)) if reply and body.trigger == "submit-message" else []
    action = intake.first_action(unanswered, answers)
    authorized = await app_state.authorize(request, agent, chat_id, action)
    incoming = [(each.id, IncomingMessage(each.role, parts_of(each.parts))) for each in unanswered]
    if body.system and incoming:
        incoming.insert(0, ("", IncomingMessage("system", [body.system])))
    messages = intake.new_messages(incoming, metadata=body.metadata or {}, context=body.context)
    if body.trigger == "regenerate-message":
        segment = await _regenerate(authorized, messages)
    elif messages and messages[-1].request_id == body.message_id:
        segment = await _edit(authorized, messages[-1], sum(e.role == "user" for e in history) - 1)
    elif reply is None:
        segment = await intake.begin(authorized, messages)
    else:
        segment = await intake.begin(authorized, messages, answers, reply.id.partition(".")[0])
    if reply and not messages:
        dialect = _Reply(reply.id, version, reply.parts)
    else:
        # If a message came with the answers, the turn goes on below it and needs a second id.
        message_id = (
            f"{segment.turn_id}.{segment.after_wait}" if segment.after_wait else segment.turn_id
        )
        dialect = _Reply(message_id, version)
    return reporting(
        _stream(segment, app_state, dialect),
        authorized,
        unknown_tools(authorized, body.tools or {}),
    )


@router.get("/{session}/stream")
async def reconnect(authorized: MayRead, app_state: AppStateDep, version: Version = 7) -> Response:
    """The whole of the turn that runs or waits, for a page that was reloaded."""
    turn = (await authorized.session.status()).turn
    if turn is None:
        return Response(status_code=204)
    return _stream(Segment(authorized, turn.id), app_state, _Reply(turn.id, version))


def _stream(segment: Segment, app_state: AppStateDep, dialect: Dialect) -> Response:
    return dialect.stream(translate(replace(segment, until_wait=None), app_state.closing))


async def _regenerate(authorized: AuthorizedRequest, messages: list[Message]) -> Segment:
    """Regenerate the last answer, or send the message if it is new.

    Clients use the same trigger to retry a failed request, whose message may never have arrived.
    """
    before = await authorized.session.status()
    segment = await intake.begin(authorized, messages)
    turn = await segment.turn.state()
    if before.updated_at is None or turn.created_at > before.updated_at:
        return segment
    if await segment.next_input() is not None:
        raise InvalidInput(
            "Only the last answer can be regenerated. Edit the message before it instead.",
            code="history_fixed",
        )
    if before.turn:
        return Segment(authorized, before.turn.id)
    was_asked = [each async for each in segment.events_so_far() if each.type == "model.started"]
    # A turn that never asked the model, such as a blocked one, has no answer to replace.
    if not (was_asked or turn.steered_into):
        return await _send_anew(
            authorized, messages[-1], await _rewind_to(authorized, messages[-1])
        )
    try:
        again = await authorized.session.retry(metadata=messages[-1].metadata)
    except Conflict as refusal:
        if refusal.code == "session_busy" and (ahead := (await authorized.session.status()).turn):
            return Segment(authorized, ahead.id)  # The other request of a double click.
        if refusal.code != "nothing_to_retry":
            raise
        again = await authorized.session.regenerate(metadata=messages[-1].metadata)
    return Segment(authorized, again.id)


async def _edit(authorized: AuthorizedRequest, message: Message, sent_before: int) -> Segment:
    """The client keeps its chat id, so the session itself goes back to before the message.

    Args:
        sent_before: How many user messages precede it in the client's history.
    """
    # A double click sends the edit twice. The rewind is prepared before anything else, so that it
    # drops nothing if the other request makes the edit meanwhile.
    rewind = await _rewind_to(authorized, message)
    if rewind is None:
        # An unknown message may be one that never arrived, but then none can have followed it.
        if sum(each.source == "user" for each in await authorized.session.messages()) > sent_before:
            raise InvalidInput(
                "This session has no message with that id. Give each message that the page did not "
                "send itself the id that it has in GET …/messages.",
                code="history_fixed",
            )
    elif rewind.request_id:
        try:
            segment = await intake.begin(authorized, [message])
            if await segment.next_input() is None:
                return segment  # This very edit has been made.
        except Conflict as refusal:
            if refusal.code != "request_conflict":
                raise
    return await _send_anew(authorized, message, rewind)


async def _rewind_to(authorized: AuthorizedRequest, message: Message) -> Rewind | None:
    store = authorized.caller.store
    return await forking.prepare_rewind(store, authorized.address, message.request_id or "")


async def _send_anew(
    authorized: AuthorizedRequest, message: Message, rewind: Rewind | None
) -> Segment:
    if rewind:
        if (turn := (await authorized.session.status()).turn) and turn.status == "waiting":
            await authorized.session.turn(turn.id).cancel()
            await authorized.session.turn(turn.id).wait()
        await authorized.caller.submit(authorized.address, rewind)
    return await intake.begin(authorized, [message])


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

    def chunks(self, part: p.StreamPart) -> Iterator[Chunk]:
        match part:
            case p.StepStarted():
                yield from self._end_step()
                self._step, self._has_text = part.id, False
                yield {"type": "start-step"}
            case p.Opened():
                self._has_text = part.channel == "text"
                yield {"type": f"{part.channel}-start", "id": self._step}
            case p.Wrote():
                yield {"type": f"{part.channel}-delta", "id": self._step, "delta": part.text}
            case p.Closed():
                yield {"type": f"{part.channel}-end", "id": self._step}
            case p.Retracted() if self._has_text and self._version == 6:
                yield {"type": "text-delta", "id": self._step, "delta": RETRACTION}
                yield {"type": "text-end", "id": self._step}
            case p.Retracted() if self._has_text:
                yield _RESET_STEP
            case p.Called():
                yield from self._announce(part.call)
            case p.Returned():
                yield from self._announce(part.call)
                yield from self._output(part)
            case p.Paused():
                for pending in part.pending:
                    yield from self._ask(pending, pending.kind)
                yield from self._end({"type": "finish", "finishReason": "tool-calls"})
            case p.Finished(turn) if turn.error:
                yield from self._fail(turn.error.message)
            case p.Finished(turn) if turn.status == "cancelled":
                # The first releases of `ai` 6 refuse an abort that has a reason.
                why = {"reason": turn.stop_reason or "cancelled"} if self._version > 6 else {}
                yield from self._end({"type": "abort", **why})
            case p.Finished() if part.declined:
                yield from self._end({"type": "finish", "finishReason": "content-filter"})
            case p.Finished():
                reason = "length" if part.truncated else "stop"
                yield from self._end({"type": "finish", "finishReason": reason})
            case p.Stuck(error) | p.Broken(error):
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

    def _output(self, returned: p.Returned) -> Iterator[Chunk]:
        call_id = returned.call.call_id
        if returned.outcome != "denied" or returned.by_client:
            yield self._result(returned)
            return
        # A denied part is valid only with the decision in it, which a client lacks if a hook or an
        # operator decided, or after a reload. `ai` 6 has no chunk that carries a decision.
        if self._known[call_id].get("state") != "approval-responded":
            if self._version == 6:
                yield self._result(returned)
                return
            yield from self._ask(returned.call, "approval")
            yield {"type": "tool-approval-response", "approvalId": call_id, "approved": False}
        yield {"type": "tool-output-denied", "toolCallId": call_id}

    def _result(self, returned: p.Returned) -> Chunk:
        # A client's own result comes back marked as ours, so that it is not sent as new again.
        ours = {"toolCallId": returned.call.call_id, "providerExecuted": True}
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
    can_be_parsed = _client_takes(call.arguments, _MAX_NESTING)
    return {
        "type": "tool-input-available",
        "toolCallId": call.call_id,
        "toolName": call.tool,
        "input": call.arguments if can_be_parsed else as_json(call.arguments),
        "providerExecuted": on_server,
    }


def _structured(output: str) -> Any:
    """Tools' results are stored as text, and a UI wants the object that one returned."""
    if output.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if _client_takes(value := json.loads(output), _MAX_NESTING):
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
