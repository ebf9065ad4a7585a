"""A scripted reply as the events of each protocol."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from rayagent.core.messages import Usage
from rayagent.testing.server import Request

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str


class ChatStream:
    """Each method gives the chunks of one part of a reply, and they are called in this order."""

    def __init__(self, request: Request) -> None:
        # Ids depend on the request alone, so a repeated run sends the same bytes.
        self._reply = len(request.messages)
        self._parts = 0

    def start(self) -> Iterator[bytes]:
        yield _chunk({"role": "assistant", "content": ""})

    def reasoning(self, text: str) -> Iterator[bytes]:
        return (_chunk({"reasoning_content": word}) for word in _words(text))

    def text(self, text: str) -> Iterator[bytes]:
        return (_chunk({"content": word}) for word in _words(text))

    def call(self, index: int, call: Call) -> Iterator[bytes]:
        opening = {"id": f"call_{self._reply}_{index}", "type": "function"}
        for fragment in (
            opening | {"function": {"name": call.name, "arguments": ""}},
            {"function": {"arguments": call.arguments}},
        ):
            yield _chunk({"tool_calls": [{"index": index, **fragment}]})

    def end(self, reason: str, usage: Usage) -> bytes:
        """`reason` is in the words of Chat Completions."""
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        counted = event({"object": "chat.completion.chunk", "choices": [], "usage": counts})
        return _chunk({}, reason) + counted + b"data: [DONE]\n\n"

    def _next_part(self) -> int:
        self._parts += 1
        return self._parts - 1


class MessagesStream(ChatStream):
    def start(self) -> Iterator[bytes]:
        yield _named("message_start", message={"role": "assistant", "content": []})

    def reasoning(self, text: str) -> Iterator[bytes]:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(text)]
        signed = [*deltas, {"type": "signature_delta", "signature": f"signed_{self._reply}"}]
        return self._block({"type": "thinking", "thinking": ""}, signed if text else [])

    def text(self, text: str) -> Iterator[bytes]:
        deltas = [{"type": "text_delta", "text": word} for word in _words(text)]
        return self._block({"type": "text", "text": ""}, deltas)

    def call(self, index: int, call: Call) -> Iterator[bytes]:
        block = {"type": "tool_use", "id": f"call_{self._reply}_{index}", "name": call.name}
        return self._block(block, [{"type": "input_json_delta", "partial_json": call.arguments}])

    def end(self, reason: str, usage: Usage) -> bytes:
        reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
        stop_reason = (reasons | {"content_filter": "refusal"}).get(reason, reason)
        counts = {
            "input_tokens": usage.input_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
        stopped = _named("message_delta", delta={"stop_reason": stop_reason}, usage=counts)
        return stopped + _named("message_stop")

    def _block(self, block: Json, deltas: list[Json]) -> Iterator[bytes]:
        if deltas:
            index = self._next_part()
            yield _named("content_block_start", index=index, content_block=block)
            yield from (_named("content_block_delta", index=index, delta=each) for each in deltas)
            yield _named("content_block_stop", index=index)


class ResponsesStream(ChatStream):
    def start(self) -> Iterator[bytes]:
        yield _named("response.created", response={"status": "in_progress"})

    def reasoning(self, text: str) -> Iterator[bytes]:
        summary = [{"type": "summary_text", "text": text}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": f"e{self._reply}"}
        return self._item("rs", item, "reasoning_summary_text", _words(text))

    def text(self, text: str) -> Iterator[bytes]:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
        return self._item("msg", item, "output_text", _words(text))

    def call(self, index: int, call: Call) -> Iterator[bytes]:
        item = {"type": "function_call", "call_id": f"call_{self._reply}_{index}", **vars(call)}
        return self._item("fc", item, "function_call_arguments", [call.arguments])

    def end(self, reason: str, usage: Usage) -> bytes:
        counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        if reason in ("stop", "tool_calls"):
            return _named("response.completed", response={"usage": counts})
        details = {"reason": "max_output_tokens" if reason == "length" else reason}
        cut = {"usage": counts, "incomplete_details": details}
        return _named("response.incomplete", response=cut)

    def _item(self, prefix: str, item: Json, kind: str, pieces: list[str]) -> Iterator[bytes]:
        if pieces:
            at = {"output_index": (index := self._next_part())}
            item = {"id": f"{prefix}_{self._reply}_{index}", **item}
            yield _named("response.output_item.added", **at, item=item)
            yield from (_named(f"response.{kind}.delta", **at, delta=each) for each in pieces)
            yield _named("response.output_item.done", **at, item=item)


def stream_for(request: Request) -> ChatStream:
    kinds = {"chat": ChatStream, "messages": MessagesStream, "responses": ResponsesStream}
    return kinds[request.protocol](request)


def event(data: Json) -> bytes:
    return b"data: " + orjson.dumps(data) + b"\n\n"


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _chunk(delta: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return event({"object": "chat.completion.chunk", "choices": [choice]})


def _named(kind: str, /, **fields: Any) -> bytes:
    return f"event: {kind}\n".encode() + event({"type": kind, **fields})
