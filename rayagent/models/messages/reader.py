"""A Messages response as a reply."""

from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from rayagent.core.messages import Usage
from rayagent.core.replies import Delta, Reply
from rayagent.models.block_order import CALL, TEXT, is_opaque
from rayagent.models.faults import ProviderError
from rayagent.models.lenient_json import (
    Json,
    as_arguments,
    as_count,
    as_object,
    as_text,
    is_json_object,
)
from rayagent.models.reader import BLOCK_PROGRESS, CallDraft, Finish, Reader

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
    **dict.fromkeys(("", "end_turn", "tool_use", "stop_sequence"), "stop"),
    "schema_enforcement_failed": "stop",
}


@dataclass(slots=True)
class _Block:
    start: Json
    """The block as it was announced."""
    call: CallDraft = field(default_factory=CallDraft)
    """Collects the input of a tool, ours or the provider's."""
    text_length: int = 0
    thinking: list[str] = field(default_factory=list)
    signature: str = ""
    citations: list[Json] = field(default_factory=list)


class MessagesReader(Reader):
    def __init__(self, max_output_tokens: int, emit: Callable[[Delta], None]) -> None:
        super().__init__(max_output_tokens, emit)
        self._blocks: list[_Block] = []
        self._blocks_by_index: dict[int, _Block] = {}
        self._counts: dict[str, int] = {}
        self._stop_reason = ""

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "content_block_start":
                self._open(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                if reason := as_object(event.get("delta")).get("stop_reason"):
                    self._stop(reason)
            case "message_stop":
                self._stop(self._stop_reason)
                self.ended = True
            case "message":
                for index, block in enumerate(event["content"]):
                    self._open(index, block)
                self._count(event.get("usage"))
                self._stop(as_text(event.get("stop_reason")))
            case kind if kind == "error" or event.get("error"):
                raise ProviderError(event)

    def reply(self) -> Reply:
        calls = [block.call for block in self._blocks if block.start["type"] == "tool_use"]
        layout = [entry for block in self._blocks if (entry := self._layout_entry(block))]
        needed = self.finish == "pause" or any(map(is_opaque, layout))
        cut = self._stop_reason == "schema_enforcement_failed"
        return self._assemble(calls, layout if needed else None, cut=cut)

    def _stop(self, reason: str) -> None:
        self._stop_reason = reason
        has_calls = any(block.start["type"] == "tool_use" for block in self._blocks)
        self.finish = _FINISHES.get(reason) or self._finish_for_unknown(reason, has_calls)

    def _count(self, usage: Json | None) -> None:
        # Counts are cumulative, and a later report may leave some out.
        counts, usage = self._counts, as_object(usage)
        reported = as_object(usage.get("output_tokens_details")) | usage
        counts |= {name: as_count(n) for name, n in reported.items() if as_count(n)}
        cached = counts.get("cache_read_input_tokens", 0)
        fresh = counts.get("input_tokens", 0) + counts.get("cache_creation_input_tokens", 0)
        self.usage = Usage(
            input_tokens=fresh + cached,
            output_tokens=counts.get("output_tokens", 0),
            cached_tokens=cached,
            reasoning_tokens=counts.get("thinking_tokens", 0),
            cache_write_tokens=counts.get("cache_creation_input_tokens", 0),
        )

    def _open(self, index: int, start: Json) -> _Block:
        block = self._blocks_by_index[index] = _Block(start)
        self._blocks.append(block)
        if start["type"] == "text":
            block.text_length = self._add_text(as_text(start.get("text")))
            block.citations += start.get("citations") or ()
            return block
        self.progress += BLOCK_PROGRESS
        if start["type"] == "thinking":
            self._think(block, start)
        elif start["type"].endswith("tool_use"):
            block.call = CallDraft(as_text(start.get("name")), as_text(start.get("id")))
            self._add_arguments(block.call, as_arguments(start.get("input") or None))
        return block

    def _read_delta(self, index: int, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                block = self._blocks_by_index.get(index) or self._open(index, {"type": "text"})
                block.text_length += self._add_text(as_text(delta.get("text")))
            case "thinking_delta" | "signature_delta":
                self._think(self._blocks_by_index[index], delta)
            case "input_json_delta":
                call = self._blocks_by_index[index].call
                self._add_arguments(call, as_text(delta.get("partial_json")))
            case "citations_delta":
                self._blocks_by_index[index].citations.append(delta["citation"])

    def _think(self, block: _Block, source: Json) -> None:
        thinking, signature = as_text(source.get("thinking")), as_text(source.get("signature"))
        self._add_reasoning(thinking)
        block.thinking.append(thinking)
        block.signature += signature
        self.progress += len(signature)

    def _layout_entry(self, block: _Block) -> Json | None:
        kind = block.start["type"]
        if kind == "text":
            citations = {"citations": block.citations} if block.citations else {}
            return {TEXT: block.text_length, **citations}
        if kind == "tool_use":
            return {CALL: True}
        if kind == "thinking":
            if not block.signature and self.finish == "length":  # It was cut, so it is refused.
                return None
            return {"type": kind, "thinking": "".join(block.thinking), "signature": block.signature}
        if kind.endswith("_tool_use"):
            if not (block.call.provider_id and is_json_object(block.call.arguments)):
                return None
            return block.start | {"input": orjson.loads(block.call.arguments)}
        return block.start
