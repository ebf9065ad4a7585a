"""AG-UI 1.0. A thread is a session, and a run is a segment of a turn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from rayagent.core.api import inputs
from rayagent.core.api.content_parts import parts_of
from rayagent.core.api.inputs import Part
from rayagent.core.api.schemas import Call, Pending
from rayagent.core.messages import Usage
from rayagent.core.turn_context import MAX_VALUE_CHARACTERS
from rayagent.errors import InvalidInput
from rayagent.serve.context import AppStateDep, Name, Route
from rayagent.serve.protocols import intake
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.content import INSTRUCTING, IncomingMessage, as_result
from rayagent.serve.protocols.ignored import reporting, unknown_tools
from rayagent.serve.protocols.intake import Answer
from rayagent.serve.protocols.streaming import Chunk, Dialect, as_json
from rayagent.serve.protocols.translator import translate

router = APIRouter(route_class=Route)

_OUR_RESULT = "result."
"""Starts the id of each tool message that we make, to tell it from a client's own result."""
_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


class _Schema(BaseModel):
    """The protocol's objects are open: a field from a later version is no error."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow")


class _Named(_Schema):
    name: str


class _Identified(_Schema):
    id: str


class _Message(_Identified):
    role: Literal["developer", "system", "assistant", "user", "tool", "activity", "reasoning"]
    content: Any = None
    tool_calls: list[_Identified] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    @cached_property
    def read(self) -> tuple[list[Part], list[str]]:
        """The parts that can be used, and the types of those that cannot.

        The protocol forbids failing a run for such a part. The client keeps the message and sends
        it with every later run, so the thread could never go on.
        """
        usable, skipped = [], []
        for part in self.content if isinstance(self.content, list) else [self.content]:
            try:
                usable += parts_of(part)
            except InvalidInput:
                if not isinstance(part, dict) or part.get("type") in (None, "text"):
                    raise
                skipped.append(str(part["type"])[:40])
        return usable, skipped


class _Context(_Schema):
    description: Annotated[str, Field(max_length=MAX_VALUE_CHARACTERS)]
    value: Annotated[str, Field(max_length=MAX_VALUE_CHARACTERS)]


class _Resume(_Schema):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(_Schema):
    thread_id: str
    run_id: str
    parent_run_id: str | None = None
    state: Any = None
    messages: list[_Message]
    tools: list[_Named] | None = None
    context: list[_Context] | None = None
    forwarded_props: Any = None
    resume: list[_Resume] | None = None


@router.post("/v1/agents/{agent}/ag-ui")
async def run(request: Request, app_state: AppStateDep, agent: Name, body: RunInput) -> Response:
    history, thread = body.messages, inputs.identifier(body.thread_id, "threadId")
    answers = [*map(_decision, body.resume or []), *map(_result, _clients_results(history))]
    action = intake.first_action(_unanswered(history), answers)
    authorized = await app_state.authorize(request, agent, thread, action)
    if body.state:
        raise _unsupported("state", "An agent shares no state. Send context or forwardedProps.")
    if body.parent_run_id and not body.resume:
        raise _unsupported("parentRunId", "A thread does not branch. Start another thread.")
    context = {each.description: each.value for each in body.context or []}
    if len(context) < len(body.context or []):
        raise _unsupported("A repeated description in context", "Give each entry its own.")

    # A request with nothing new comes from a client that lost a run midway. Drop the part that it
    # holds, and replay the run.
    rewinds = not answers and not _unanswered(history)
    while rewinds and history and history[-1].role != "user":
        history = history[:-1]
    messages = intake.new_messages(
        ((each.id, _incoming(each)) for each in _unanswered(history)),
        metadata=_metadata(body.forwarded_props),
        context=context,
    )
    segment = await intake.begin(authorized, messages, answers, _last_turn(history))
    parts = translate(replace(segment, until_wait=None), app_state.closing)
    unused = unknown_tools(authorized, (tool.name for tool in body.tools or []))
    new = [*_unanswered(history), *_clients_results(history)]
    unused += dict.fromkeys(f"content.{kind}" for each in new for kind in each.read[1])
    return reporting(_Run(body, history, rewinds).stream(parts), authorized, unused)


def _after_last_reply(messages: list[_Message]) -> list[_Message]:
    ends = (index + 1 for index, each in enumerate(messages) if each.role == "assistant")
    return messages[max(ends, default=0) :]


def _unanswered(messages: list[_Message]) -> list[_Message]:
    return [each for each in _after_last_reply(messages) if each.role in ("user", *INSTRUCTING)]


def _clients_results(messages: list[_Message]) -> list[_Message]:
    tail = _after_last_reply(messages)
    return [each for each in tail if each.role == "tool" and not each.id.startswith(_OUR_RESULT)]


def _incoming(message: _Message) -> IncomingMessage:
    usable, skipped = message.read
    notes = [f"[left out, because it cannot be read: {kind}]" for kind in skipped]
    return IncomingMessage(message.role, [*usable, *notes])


def _metadata(props: Any) -> dict[str, Any]:
    """`forwardedProps` may be any JSON value, and a turn's metadata must be an object."""
    if props is None:
        return {}
    return props if isinstance(props, dict) else {"forwardedProps": props}


def _result(message: _Message) -> Answer:
    result = {"error": message.error} if message.error else as_result(message.read[0])
    return Answer("result", message.tool_call_id or "", result)


def _decision(entry: _Resume) -> Answer:
    match entry.status, entry.payload:
        case "cancelled", _:
            return Answer("approval", entry.interrupt_id, False)
        case _, {"approved": bool(approved), **rest} if rest.keys() <= {"reason"}:
            reason = inputs.note(rest.get("reason"), "reason")
            return Answer("approval", entry.interrupt_id, approved, reason)
    raise InvalidInput(
        'Resolve an interrupt with the payload {"approved": true or false}, and a "reason" if you '
        "like. What runs is exactly what was shown, so its arguments cannot be edited."
    )


def _last_turn(messages: list[_Message]) -> str | None:
    ids = (each.id for each in reversed(messages) if each.role == "assistant")
    return next(ids, "").partition(".")[0] or None


def _unsupported(field: str, advice: str) -> InvalidInput:
    return InvalidInput(f"{field} is not supported. {advice}", code="unsupported_parameter")


class _Run(Dialect):
    def __init__(self, body: RunInput, history: list[_Message], rewinds: bool) -> None:
        self._ids = {"threadId": body.thread_id, "runId": body.run_id}
        self._rewinds = rewinds
        # The one way to take text back is a snapshot of all else, so we mirror the client's list.
        # Clients keep their reasoning messages if a snapshot has none.
        self._messages = {
            each.id: each.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)
            for each in history
            if each.role != "reasoning"
        }
        self._announced = self._calls_held()
        self._step = next((each.id for each in reversed(history) if each.role == "assistant"), "")
        self._has_text = False

    def opening(self) -> Iterator[Chunk]:
        yield {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}
        if self._rewinds:
            yield self._snapshot()

    def chunks(self, part: p.StreamPart) -> Iterator[Chunk]:
        text, thought = {"messageId": self._step}, {"messageId": f"{self._step}.reasoning"}
        match part:
            case p.StepStarted():
                self._step, self._has_text = part.id, False
                if part.id in self._messages:
                    yield self._take_back_from(part.id)
            case p.Opened("text"):
                self._has_text, self._message["content"] = True, ""
                yield {"type": "TEXT_MESSAGE_START", **text, "role": "assistant"}
            case p.Wrote("text"):
                self._message["content"] += part.text
                yield {"type": "TEXT_MESSAGE_CONTENT", **text, "delta": part.text}
            case p.Closed("text"):
                yield {"type": "TEXT_MESSAGE_END", **text}
            case p.Opened():
                yield {"type": "REASONING_START", **thought}
                yield {"type": "REASONING_MESSAGE_START", **thought, "role": "reasoning"}
            case p.Wrote():
                yield {"type": "REASONING_MESSAGE_CONTENT", **thought, "delta": part.text}
            case p.Closed():
                yield {"type": "REASONING_MESSAGE_END", **thought}
                yield {"type": "REASONING_END", **thought}
            case p.Retracted() if self._has_text:
                del self._messages[self._step]
                yield {"type": "TEXT_MESSAGE_END", **text}
                yield self._snapshot()
            case p.Called():
                yield from self._announce(part.call)
            case p.Returned():
                yield from self._announce(part.call)
                yield from self._output(part)
            case p.Paused():
                for pending in part.pending:
                    yield from self._announce(pending)
                yield self._finished(_outcome(part.pending), part.usage)
            case p.Finished(turn) if turn.error:
                yield _error(turn.error.code, turn.error.message) | {"usage": _usage(part.usage)}
            case p.Finished(turn):
                outcome = "cancelled" if turn.status == "cancelled" else "success"
                yield self._finished({"type": outcome}, part.usage)
            case p.Stuck(error) | p.Broken(error):
                yield _error(error.code, error.message)

    @property
    def _message(self) -> dict[str, Any]:
        return self._messages.setdefault(self._step, {"id": self._step, "role": "assistant"})

    def _snapshot(self) -> Chunk:
        return {"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages.values())}

    def _calls_held(self) -> set[str]:
        calls = (call for each in self._messages.values() for call in each.get("toolCalls", []))
        return {call["id"] for call in calls}

    def _take_back_from(self, step: str) -> Chunk:
        """A client that lost a run repeats its answers, and would append to what it has of it."""
        ids = list(self._messages)
        for each in ids[ids.index(step) :]:
            if self._messages[each]["role"] in ("assistant", "tool"):
                del self._messages[each]
        self._announced = self._calls_held()
        return self._snapshot()

    def _announce(self, call: Call) -> Iterator[Chunk]:
        if call.call_id in self._announced:
            return
        self._announced.add(call.call_id)
        self._step = self._step or f"{call.call_id}.message"
        function = {"name": call.tool, "arguments": as_json(call.arguments)}
        self._message.setdefault("toolCalls", []).append(
            {"id": call.call_id, "type": "function", "function": function}
        )
        named = {"toolCallId": call.call_id}
        yield {
            "type": "TOOL_CALL_START",
            **named,
            "toolCallName": call.tool,
            "parentMessageId": self._step,
        }
        yield {"type": "TOOL_CALL_ARGS", **named, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", **named}

    def _output(self, returned: p.Returned) -> Iterator[Chunk]:
        call_id = returned.call.call_id
        held = (each.get("toolCallId") for each in self._messages.values())
        message_id = _OUR_RESULT + call_id
        if message_id in self._messages or (returned.by_client and call_id in held):
            return
        result = {
            "role": "tool",
            "toolCallId": call_id,
            "content": returned.output,
            "metadata": {"outcome": returned.outcome},
        }
        self._messages[message_id] = {"id": message_id, **result}
        yield {"type": "TOOL_CALL_RESULT", "messageId": message_id, **result}

    def _finished(self, outcome: Chunk, usage: Usage) -> Chunk:
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, "usage": _usage(usage)}


def _error(code: str, message: str) -> Chunk:
    return {"type": "RUN_ERROR", "code": code, "message": message}


def _usage(usage: Usage) -> list[Chunk]:
    totals = {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
    }
    details = {
        "reasoningTokens": usage.reasoning_tokens,
        "cachedInputTokens": usage.cached_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
    }
    # To a client a zero means that the provider counted none. Ours may mean that it did not count.
    return [totals | {name: count for name, count in details.items() if count}]


def _outcome(pending: list[Pending]) -> Chunk:
    if approvals := [each for each in pending if each.kind == "approval"]:
        return {"type": "interrupt", "interrupts": list(map(_interrupt, approvals))}
    return {"type": "success", "pendingToolCallIds": [each.call_id for each in pending]}


def _interrupt(pending: Pending) -> Chunk:
    return {
        "id": pending.call_id,
        "reason": "tool_call",
        "message": f"Approve the call to {pending.tool}?",
        "toolCallId": pending.call_id,
        "responseSchema": _DECISION_SCHEMA,
    } | ({"expiresAt": pending.expires_at.isoformat()} if pending.expires_at else {})
