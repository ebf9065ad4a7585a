"""Chat Completions, and the older Completions. The caller owns the history, so each request gets
a session of its own."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, PositiveInt

from rayagent.core.api.content_parts import parts_of
from rayagent.core.messages import Usage
from rayagent.errors import RayAgentError
from rayagent.serve import failures
from rayagent.serve.context import AppState, AppStateDep, Route
from rayagent.serve.protocols import intake
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.ignored import reporting
from rayagent.serve.protocols.intake import Message
from rayagent.serve.protocols.openai import ids
from rayagent.serve.protocols.openai.conversations import Conversation, new_session
from rayagent.serve.protocols.openai.parameters import Parameters
from rayagent.serve.protocols.openai.retries import RequestKey, discouraging_retries
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import RETRACTION, Chunk, Dialect, as_json
from rayagent.serve.protocols.translator import needs_operator, translate

router = APIRouter(route_class=Route)


class _Function(BaseModel):
    name: str
    arguments: str


class _ToolCall(BaseModel):
    function: _Function


class _ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    refusal: str | None = None


class _Request(Parameters):
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None

    def output_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens


class NewCompletion(_Request):
    messages: list[_ChatMessage]


class NewTextCompletion(_Request):
    prompt: str | Annotated[list[str], Field(min_length=1, max_length=1)]


@router.post("/v1/chat/completions")
async def complete(request: Request, app_state: AppStateDep, body: NewCompletion) -> Response:
    segment = await _begin(request, app_state, body, _conversation(body.messages))
    return await _Completion(segment, body).respond(request, app_state)


@router.post("/v1/completions")
async def complete_text(
    request: Request, app_state: AppStateDep, body: NewTextCompletion
) -> Response:
    """Some clients come here with any model that they do not know for a chat model."""
    conversation = Conversation()
    conversation.say("user", parts_of(body.prompt))
    segment = await _begin(request, app_state, body, conversation)
    return await _TextCompletion(segment, body).respond(request, app_state)


async def _begin(
    request: Request, app_state: AppState, body: _Request, conversation: Conversation
) -> Segment:
    if conversation.answers:
        return await conversation.resume(request, app_state, body)
    key = RequestKey(request, app_state)
    authorized = await new_session(request, app_state, key, body.model, "chat")
    message = Message(conversation.whole(), "completion", **body.turn_options(authorized))
    return await intake.begin(authorized, [message])


def _conversation(messages: list[_ChatMessage]) -> Conversation:
    conversation = Conversation()
    for message in messages:
        parts = parts_of(message.content) or parts_of(message.refusal)
        if message.role == "tool":
            conversation.answer("result", message.tool_call_id or "", parts)
        elif any(parts) or not message.tool_calls:
            conversation.say(message.role, parts, message.name)
        for call in message.tool_calls or []:
            conversation.call(call.function.name, call.function.arguments)
    return conversation


class _Completion(Dialect):
    last_frame = b"data: [DONE]\n\n"

    def __init__(self, segment: Segment, body: _Request) -> None:
        self._segment, self._body = segment, body
        self._head = {
            "id": ids.of_response(segment, "chatcmpl"),
            "created": int(time.time()),
            "model": segment.authorized.address.agent,
        }
        self._streams_usage = bool((body.stream_options or {}).get("include_usage"))
        self._text = self._step_text = self._gap = self._reason = ""
        self._calls: list[Chunk] = []
        self._usage: Chunk = {}
        self._error: RayAgentError | None = None

    async def respond(self, request: Request, app_state: AppState) -> Response:
        segment = replace(self._segment, until_wait=None, answer_only=self._body.asks_for_json())
        parts = translate(segment, app_state.closing)
        if self._body.stream:
            response: Response = self.stream(parts)
        else:
            async for part in parts:
                list(self.chunks(part))
            if self._error:
                error = failures.once_stored(self._error)
                raise await discouraging_retries(error, request, self._segment)
            response = JSONResponse(self.whole())
        return reporting(
            response, self._segment.authorized, self._body.ignored(self._segment.authorized)
        )

    def whole(self) -> Chunk:
        message: Chunk = {"role": "assistant", "content": self._text, "refusal": None}
        if self._calls:
            message |= {"content": self._text or None, "tool_calls": self._calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage}

    def opening(self) -> Iterator[Chunk]:
        yield self._delta({"role": "assistant", "content": ""})

    def chunks(self, part: p.StreamPart) -> Iterator[Chunk]:
        match part:
            case p.StepStarted():
                self._step_text = ""
            case p.Wrote("text") | p.Declined():
                text, self._gap = self._gap + part.text, ""
                self._text, self._step_text = self._text + text, self._step_text + text
                yield self._delta({"content": text})
            case p.Wrote():
                yield self._delta({"reasoning_content": part.text})
            case p.Retracted() if self._step_text:
                self._text = self._text.removesuffix(self._step_text)
                yield self._delta({"content": RETRACTION})
            case p.Called() if self._text:
                self._gap = "\n\n"
            case p.Paused():
                yield from self._pause(part)
            case p.Finished(turn) if turn.status == "completed":
                # Without the remarks between calls, which an evaluation would take for the answer.
                self._text = turn.output
                reason = "length" if part.truncated else "stop"
                yield from self._finish("content_filter" if part.declined else reason, part.usage)
            case p.Finished(turn) if turn.error:
                yield self._fail(failures.TurnFailed(turn.error.message, code=turn.error.code))
            case p.Finished():
                yield self._fail(failures.TurnFailed("The turn was cancelled.", code="cancelled"))
            case p.Stuck(error) | p.Broken(error):
                yield self._fail(error)

    def _pause(self, paused: p.Paused) -> Iterator[Chunk]:
        if approvals := [each for each in paused.pending if each.kind == "approval"]:
            yield self._fail(needs_operator(self._segment, approvals[0]))
            return
        for index, pending in enumerate(paused.pending):
            function = {"name": pending.tool, "arguments": as_json(pending.arguments)}
            call_id = ids.of_call(self._segment, pending.call_id)
            self._calls.append({"id": call_id, "type": "function", "function": function})
            yield self._delta({"tool_calls": [{"index": index, **self._calls[-1]}]})
        yield from self._finish("tool_calls", paused.usage)

    def _finish(self, reason: str, usage: Usage) -> Iterator[Chunk]:
        self._reason = reason
        self._usage = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        yield self._delta({})
        if self._streams_usage:
            yield self._delta({}) | {"choices": [], "usage": self._usage}

    def _fail(self, error: RayAgentError) -> Chunk:
        self._error = error
        return failures.failure(error).for_openai()

    def _delta(self, delta: Chunk) -> Chunk:
        return self._head | self._choices(delta) | ({"usage": None} if self._streams_usage else {})

    def _choices(self, delta: Chunk) -> Chunk:
        choice = {"index": 0, "delta": delta, "finish_reason": self._reason or None}
        return {"object": "chat.completion.chunk", "choices": [choice]}


class _TextCompletion(_Completion):
    def whole(self) -> Chunk:
        return super().whole() | self._choices({"content": self._text})

    def _pause(self, paused: p.Paused) -> Iterator[Chunk]:
        yield self._fail(needs_operator(self._segment, paused.pending[0]))

    def _choices(self, delta: Chunk) -> Chunk:
        text = delta.get("content", "")
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": self._reason or None}
        return {"object": "text_completion", "choices": [choice]}
