"""One session's OpenTelemetry spans in the GenAI conventions, timed by its records.

A span cannot move between processes. So a turn has one `invoke_agent` span for each stretch of
work, which ends when the turn does, waits for a person, or is handed over.
"""

import json
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from rayagent.core import milestones as m
from rayagent.core.commands import Address
from rayagent.core.messages import Usage

_tracer = trace.get_tracer("rayagent")

_MODEL = ""
"""Among the open calls, the key of the model's."""
_MAX_CONTENT_CHARACTERS = 32 << 10
_PROVIDER = "gen_ai.provider.name"
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
"""Where the conventions have another name than ours."""


class SessionSpans:
    def __init__(self, address: Address, with_content: bool) -> None:
        self._address, self._with_content = address, with_content
        self._turn: Span | None = None
        self._turn_id = ""
        self._provider = "rayagent"
        """That of the latest attempt. Until there is one, the agent is all that is at work."""
        self._calls: dict[str, Span] = {}
        self._inputs: dict[str, str] = {}

    def follow(self, record: m.Record) -> None:
        fact, at = record.milestone, int(record.at * 1e9)
        match fact:
            case m.InputAccepted() if self._with_content:
                self._inputs[record.position.turn_id] = fact.text[:_MAX_CONTENT_CHARACTERS]
            case m.Steered():
                self._inputs.pop(fact.input, None)
            case m.TurnStarted():
                self._end_turn(at, {})  # One that a background call opened, with no turn at work.
                said = self._message("input", self._inputs.pop(fact.turn, ""))
                self._turn_span(fact.turn, at).set_attributes(said)
            case m.AttemptStarted():
                named = {"gen_ai.request.model": fact.model}
                self._provider = _PROVIDER_NAMES.get(fact.provider, fact.provider)
                self._begin(_MODEL, fact.turn, at, "chat", fact.model, named)
                self._turn_span(fact.turn, at).set_attribute(_PROVIDER, self._provider)
            case m.ModelReplied():
                replied = {
                    "gen_ai.response.model": fact.author.rpartition("@")[0],
                    "gen_ai.response.finish_reasons": ["tool_calls" if fact.calls else fact.finish],
                }
                said = self._message("output", fact.text, finish_reason=fact.finish)
                self._end(_MODEL, at, replied | _tokens(fact.usage) | said)
            case m.Compacted():
                self._end(_MODEL, at, _tokens(fact.usage))
            case m.AttemptFailed():
                self._end(_MODEL, at, _tokens(fact.usage), fact.reason)
            case m.CompactionFailed():
                self._end(_MODEL, at, _tokens(fact.usage), "compaction_failed")
            case m.CallStarted():
                called = {"gen_ai.tool.name": fact.tool, "gen_ai.tool.call.id": fact.call}
                called |= self._content("gen_ai.tool.call.arguments", fact.arguments)
                self._begin(fact.call, fact.turn, at, "execute_tool", fact.tool, called)
            case m.CallEnded():
                result = self._content("gen_ai.tool.call.result", fact.text)
                error = "" if fact.outcome in ("ok", "background") else fact.outcome
                self._end(fact.call, at, result, error)
            case m.TurnParked():
                self._end_turn(at, {"rayagent.turn.status": "waiting"})
            case m.TurnEnded():
                self._inputs.pop(fact.turn, None)
                if fact.turn == self._turn_id:
                    said = self._message("output", fact.output, finish_reason=fact.stop_reason)
                    ended = {"rayagent.turn.status": fact.status} | _tokens(fact.usage) | said
                    self._end_turn(at, ended, fact.error.code if fact.error else "")
            case m.SessionDeleted():
                self.leave()

    def leave(self) -> None:
        self._inputs.clear()
        self._end_turn(None, {"rayagent.turn.status": "interrupted"})

    def _turn_span(self, turn_id: str, at: int) -> Span:
        if self._turn is None:
            self._turn_id = turn_id
            self._turn = self._start("invoke_agent", self._address.agent, Context(), at, {})
        return self._turn

    def _begin(
        self, key: str, turn_id: str, at: int, operation: str, subject: str, more: dict[str, Any]
    ) -> None:
        self._end(key, at, {}, "interrupted")
        parent = trace.set_span_in_context(self._turn_span(turn_id, at), Context())
        self._calls[key] = self._start(operation, subject, parent, at, more)

    def _start(
        self, operation: str, subject: str, parent: Context, at: int, more: dict[str, Any]
    ) -> Span:
        attributes = {
            "gen_ai.operation.name": operation,
            _PROVIDER: self._provider,
            "gen_ai.agent.name": self._address.agent,
            "gen_ai.conversation.id": self._address.session,
            "rayagent.turn.id": self._turn_id,
        }
        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL
        name = f"{operation} {subject}".rstrip()
        return _tracer.start_span(name, parent, kind, attributes | more, start_time=at)

    def _end(self, key: str, at: int | None, attributes: dict[str, Any], error: str = "") -> None:
        _finish(self._calls.pop(key, None), at, attributes, error)

    def _end_turn(self, at: int | None, attributes: dict[str, Any], error: str = "") -> None:
        for key in list(self._calls):
            self._end(key, at, {}, "interrupted")
        span, self._turn = self._turn, None
        _finish(span, at, attributes, error)

    def _message(self, direction: str, text: str, **more: str) -> dict[str, Any]:
        if not self._with_content:
            return {}
        role = "user" if direction == "input" else "assistant"
        parts = [{"type": "text", "content": text[:_MAX_CONTENT_CHARACTERS]}]
        return {
            f"gen_ai.{direction}.messages": json.dumps([{"role": role, "parts": parts, **more}])
        }

    def _content(self, name: str, value: object) -> dict[str, str]:
        if not self._with_content:
            return {}
        text = value if isinstance(value, str) else json.dumps(value)
        return {name: text[:_MAX_CONTENT_CHARACTERS]}


def _finish(span: Span | None, at: int | None, attributes: dict[str, Any], error: str) -> None:
    if span is None:
        return
    span.set_attributes(attributes)
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(at)


def _tokens(usage: Usage) -> dict[str, Any]:
    written = usage.cache_write_tokens
    return {
        **({"gen_ai.usage.cache_creation.input_tokens": written} if written else {}),
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
