"""A Chat Completions response as a reply."""

from collections.abc import Callable
from typing import Any

from rayagent.core.messages import Usage
from rayagent.core.replies import Delta, Reply
from rayagent.models.chat.token_ids import Collector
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
from rayagent.models.sse import DONE

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation"), "refusal"),
    **dict.fromkeys(("stop", "tool_calls", "function_call", "tool_use"), "stop"),
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "eos_token"), "stop"),
}
_FAILED_FINISHES = {"error", "network_error", "abort", "insufficient_system_resource"}
_MERGED_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatReader(Reader):
    def __init__(self, max_output_tokens: int, emit: Callable[[Delta], None]) -> None:
        super().__init__(max_output_tokens, emit)
        self._calls: list[CallDraft] = []
        self._calls_by_index: dict[int, CallDraft] = {}
        self._details: list[tuple[Json, list[str]]] = []
        """Each block of reasoning, and the fragments of its text."""
        self._reasoning_field = ""
        """The server wants its reasoning back under the name that it gave it."""
        self._refused = False
        self._ended_without_reason = False
        self.token_ids: Collector | None = None

    def read(self, event: Json) -> None:
        if event is DONE:
            self.ended = True
            # Some gateways always end with this marker alone.
            if self.progress and not self.finish:
                self._ended_without_reason = True
                self._finish_for("stop")
            return
        groq = as_object(event.get("x_groq"))
        # A server that was set up to give several choices interleaves them.
        choices = (each for each in event.get("choices") or () if each and not each.get("index"))
        choice: Json = next(choices, {})
        if usage := event.get("usage") or choice.get("usage") or groq.get("usage"):
            self.usage = _usage(usage)
        if event.get("error") or event.get("object") == "error":
            raise ProviderError(event)
        if error := choice.get("error") or groq.get("error"):
            raise ProviderError({"error": error})
        if self.token_ids:
            self.token_ids.read(event, choice)
        reason = as_text(choice.get("finish_reason")).lower()
        if delta := choice.get("delta"):
            self._read_delta(delta)
        if (message := choice.get("message")) and (reason or "delta" not in choice):
            self._read_whole(message)
            reason = reason or "stop"
        if reason in _FAILED_FINISHES:
            raise ProviderError({"error": f"The reply ended with the reason {reason!r}."})
        if reason and self.finish in (None, "stop"):
            self._finish_for(reason)

    def reply(self) -> Reply:
        calls = [call for call in self._calls if call.name or call.fragments]
        native: Json = {}
        if self._details:
            native["reasoning_details"] = [_whole_detail(*block) for block in self._details]
        elif calls and self._reasoning_field:
            native[self._reasoning_field] = str(self.reasoning)
        cut = self._ended_without_reason and not all(is_json_object(c.arguments) for c in calls)
        return self._assemble(calls, native, cut=cut)

    def _finish_for(self, reason: str) -> None:
        # Gemini adds a detail, as in "content_filter: PROHIBITED_CONTENT".
        known = "refusal" if self._refused else _FINISHES.get(reason.partition(":")[0])
        self.finish = known or self._finish_for_unknown(reason, has_calls=bool(self._calls))

    def _read_whole(self, message: Json) -> None:
        # A server that streamed the reply may repeat all of it at the end.
        if not self.progress:
            calls = enumerate(message.get("tool_calls") or ())
            self._read_delta(message | {"tool_calls": [c | {"index": i} for i, c in calls]})

    def _read_delta(self, delta: Json) -> None:
        field = "reasoning_content" if as_text(delta.get("reasoning_content")) else "reasoning"
        if reasoning := as_text(delta.get(field)):
            self._reasoning_field = field
        self._add_reasoning(reasoning)
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail, shown=bool(reasoning))
        self._read_content(delta.get("content"), self._add_text)
        if refusal := as_text(delta.get("refusal")):
            self._refused = True
            self._add_text(refusal)
        for fragment in delta.get("tool_calls") or ():
            self._read_call(fragment)

    def _read_content(self, content: Any, add: Callable[[str], object]) -> None:
        if isinstance(content, str):
            add(content)
            return
        for part in content or ():
            if part.get("type") == "thinking":
                self._read_content(part.get("thinking"), self._add_reasoning)
            else:
                add(as_text(part.get("text")))

    def _read_detail(self, detail: Json, shown: bool) -> None:
        """OpenRouter streams its reasoning blocks in fragments, but wants them back whole."""
        key = _MERGED_DETAILS.get(detail.get("type", ""))
        piece = as_text(detail.get(key)) if key else ""
        if not shown:
            self._add_reasoning(piece)
        self.progress += len(as_text(detail.get("data") or detail.get("signature")))
        last, pieces = self._details[-1] if self._details else ({}, [])
        same_block = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same_block and not (piece and last.get("signature")):
            last |= {name: value for name, value in detail.items() if value}
            pieces.append(piece)
        else:
            self._details.append((detail, [piece]))

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        name = as_text(function.get("name")).strip()
        provider_id = as_text(fragment.get("id"))
        arguments = as_arguments(function.get("arguments"))
        index = fragment.get("index")
        call = self._find_call(index, provider_id)
        if call is None or _opens_another(call, provider_id, name, arguments):
            self._calls.append(call := CallDraft())
            self.progress += BLOCK_PROGRESS
        if index is not None:
            self._calls_by_index[index] = call
        call.name = call.name or name
        call.provider_id = call.provider_id or provider_id
        call.native = call.native or as_object(fragment.get("extra_content"))
        if call.fragments == ["{}"] and arguments.strip():  # That was only a placeholder.
            call.fragments.clear()
        self._add_arguments(call, arguments)

    def _find_call(self, index: int | None, provider_id: str) -> CallDraft | None:
        if index is not None:
            return self._calls_by_index.get(index)
        for call in reversed(self._calls):
            if not provider_id or call.provider_id == provider_id:
                return call
        return self._calls[-1] if self._calls else None


def _whole_detail(detail: Json, pieces: list[str]) -> Json:
    key = _MERGED_DETAILS.get(detail.get("type", ""))
    return detail | {key: "".join(pieces)} if key else detail


def _opens_another(call: CallDraft, provider_id: str, name: str, arguments: str) -> bool:
    """Some servers put every call on one index, and others give every fragment a new id."""
    if not (name and call.name):
        return False
    if provider_id and call.provider_id and provider_id != call.provider_id:
        return True
    if name != call.name:
        return is_json_object(call.arguments)
    has_arguments = call.fragments not in ([], ["{}"])
    starts_again = not provider_id and arguments.startswith("{")
    return has_arguments and starts_again and is_json_object(call.arguments)


def _usage(usage: Json) -> Usage:
    details = as_object(usage.get("prompt_tokens_details"))
    reasoning = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
    return Usage(
        input_tokens=as_count(usage.get("prompt_tokens")),
        output_tokens=as_count(usage.get("completion_tokens")),
        cached_tokens=as_count(
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        ),
        reasoning_tokens=as_count(reasoning),
        cache_write_tokens=as_count(details.get("cache_write_tokens")),
    )
