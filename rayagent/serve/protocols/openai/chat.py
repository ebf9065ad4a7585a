"""Chat Completions. The caller owns the history, so each request gets a session of its own."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, PositiveInt

from rayagent.core.messages import Usage
from rayagent.errors import RayAgentError
from rayagent.serve import failures
from rayagent.serve.context import TheFront
from rayagent.serve.protocols import beats as b
from rayagent.serve.protocols import intake
from rayagent.serve.protocols.content import parts_of
from rayagent.serve.protocols.intake import Message
from rayagent.serve.protocols.legs import Leg
from rayagent.serve.protocols.narration import narrate, needs_operator
from rayagent.serve.protocols.openai import ids
from rayagent.serve.protocols.openai.conversations import Conversation, new_session_id
from rayagent.serve.protocols.openai.parameters import Parameters
from rayagent.serve.protocols.streaming import Chunk, Dialect, as_json

router = APIRouter()

_RETRACTION = "\n\n[The reply broke off, and the text above is void. It starts again.]\n\n"

_Stop = Annotated[str, Field(max_length=1024)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]


class _Function(BaseModel):
    name: str
    arguments: str


class _ToolCall(BaseModel):
    function: _Function


class _ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str = ""


class NewCompletion(Parameters):
    messages: list[_ChatMessage]
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    logit_bias: Annotated[dict[int, float], Field(max_length=1024)] | None = None
    store: bool | None = None
    """Here it only asks for a copy in OpenAI's evaluation products."""

    def output_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def sampling(self) -> dict[str, Any]:
        more = {"seed", "frequency_penalty", "presence_penalty", "logit_bias"}
        stop = [self.stop] if isinstance(self.stop, str) else self.stop
        return super().sampling() | self.model_dump(mode="json", include=more) | {"stop": stop}


@router.post("/v1/chat/completions")
async def complete(request: Request, front: TheFront, body: NewCompletion) -> Response:
    conversation = _conversation(body.messages)
    if conversation.answers:
        leg = await conversation.resume(request, front, body)
    else:
        visit = await front.visit(request, body.model, new_session_id(request, "chat"))
        message = Message(conversation.whole(), "completion", **body.turn_options(visit))
        leg = await intake.begin(visit, [message])

    completion = _Completion(leg, bool((body.stream_options or {}).get("include_usage")))
    beats = narrate(replace(leg, until_wait=None), front.closing)
    if body.stream:
        return completion.stream(beats)
    async for beat in beats:
        list(completion.chunks(beat))
    return JSONResponse(completion.whole())


def _conversation(messages: list[_ChatMessage]) -> Conversation:
    conversation = Conversation()
    for message in messages:
        parts = parts_of(message.content)
        if message.role == "tool":
            conversation.answer("result", message.tool_call_id, parts)
        elif any(parts) or not message.tool_calls:
            conversation.say(message.role, parts)
        for call in message.tool_calls or []:
            conversation.call(call.function.name, call.function.arguments)
    return conversation


class _Completion(Dialect):
    last_frame = b"data: [DONE]\n\n"

    def __init__(self, leg: Leg, with_usage: bool) -> None:
        self._leg, self._with_usage = leg, with_usage
        self._head = {
            "id": ids.of_response(leg, "chatcmpl"),
            "created": int(time.time()),
            "model": leg.visit.address.agent,
        }
        self._text = self._step_text = self._gap = self._reason = ""
        self._calls: list[Chunk] = []
        self._usage: Chunk = {}
        self._error: RayAgentError | None = None

    def whole(self) -> Chunk:
        if self._error:
            raise failures.once_stored(self._error)
        message: Chunk = {"role": "assistant", "content": self._text, "refusal": None}
        if self._calls:
            message |= {"content": self._text or None, "tool_calls": self._calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage}

    def opening(self) -> Iterator[Chunk]:
        yield self._delta({"role": "assistant", "content": ""})

    def chunks(self, beat: b.Beat) -> Iterator[Chunk]:
        match beat:
            case b.Step():
                self._step_text = ""
            case b.Wrote("text"):
                text, self._gap = self._gap + beat.text, ""
                self._text, self._step_text = self._text + text, self._step_text + text
                yield self._delta({"content": text})
            case b.Wrote():
                yield self._delta({"reasoning_content": beat.text})
            case b.Retracted() if self._step_text:
                self._text = self._text.removesuffix(self._step_text)
                yield self._delta({"content": _RETRACTION})
            case b.Called() if self._text:
                self._gap = "\n\n"
            case b.Paused():
                yield from self._pause(beat)
            case b.Finished(turn) if turn.status == "completed":
                # Without the remarks between calls, which an evaluation would take for the answer.
                self._text = turn.output
                reason = "length" if turn.stop_reason == "truncated" else "stop"
                yield from self._finish(reason, beat.usage)
            case b.Finished(turn) if turn.error:
                yield self._fail(failures.TurnFailed(turn.error.message, code=turn.error.code))
            case b.Finished():
                yield self._fail(failures.TurnFailed("The turn was cancelled.", code="cancelled"))
            case b.Stuck(error) | b.Broken(error):
                yield self._fail(error)

    def _pause(self, paused: b.Paused) -> Iterator[Chunk]:
        if approvals := [each for each in paused.pending if each.kind == "approval"]:
            yield self._fail(needs_operator(self._leg, approvals[0]))
            return
        for index, pending in enumerate(paused.pending):
            function = {"name": pending.tool, "arguments": as_json(pending.arguments)}
            call_id = ids.of_call(self._leg, pending.call_id)
            self._calls.append({"id": call_id, "type": "function", "function": function})
            yield self._delta({"tool_calls": [{"index": index, **self._calls[-1]}]})
        yield from self._finish("tool_calls", paused.usage)

    def _finish(self, reason: str, usage: Usage) -> Iterator[Chunk]:
        self._reason = reason
        self._usage = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        yield self._delta({})
        if self._with_usage:
            yield self._delta({}) | {"choices": [], "usage": self._usage}

    def _fail(self, error: RayAgentError) -> Chunk:
        self._error = error
        return failures.failure(error).for_openai()

    def _delta(self, delta: Chunk) -> Chunk:
        choice = {"index": 0, "delta": delta, "finish_reason": self._reason or None}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}
