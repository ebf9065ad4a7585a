"""A Responses response as a reply."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rayagent.core.messages import Usage
from rayagent.core.replies import Delta, Reply
from rayagent.models.block_order import CALL, TEXT, is_opaque
from rayagent.models.faults import ProviderError
from rayagent.models.lenient_json import Json, as_arguments, as_count, as_object, as_text
from rayagent.models.reader import BLOCK_PROGRESS, CallDraft, Reader


@dataclass(slots=True)
class _Item:
    """An item of the output. Deltas make it live, but its `done` event has the last word."""

    fields: Json
    done: bool = False
    streamed: bool = False
    text_length: int = 0
    call: CallDraft = field(default_factory=CallDraft)


class ResponsesReader(Reader):
    def __init__(self, max_output_tokens: int, emit: Callable[[Delta], None]) -> None:
        super().__init__(max_output_tokens, emit)
        self._items: list[_Item] = []
        self._items_by_key: dict[int | str, _Item] = {}
        self._refused = False

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta" as kind:
                self._refused |= kind == "response.refusal.delta"
                item = self._streaming(event, "message")
                item.text_length += self._add_text(as_text(event.get("delta")))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streaming(event, "reasoning")
                self._add_reasoning(as_text(event.get("delta")))
            case "response.function_call_arguments.delta":
                call = self._streaming(event, "function_call").call
                self._add_arguments(call, as_text(event.get("delta")))
            case "response.output_item.added":
                self._open(event.get("output_index"), event["item"])
            case "response.output_item.done":
                self._close(event.get("output_index"), event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end({"status": kind.removeprefix("response.")} | event["response"])
            case None if event.get("object") == "response":
                self._end(event)
            case kind if kind == "error" or event.get("error"):
                raise ProviderError(event)
            case _:  # A provider-side tool may be at work.
                self.progress += len(as_text(event.get("delta")))

    def reply(self) -> Reply:
        calls = [item for item in self._items if item.fields["type"] == "function_call"]
        layout = [entry for item in self._items if (entry := _layout_entry(item))]
        needed = any(is_opaque(entry) or "phase" in entry for entry in layout)
        cut = any(
            item.fields.get("status") == "incomplete" or (self.finish == "length" and not item.done)
            for item in calls
        )
        return self._assemble([item.call for item in calls], layout if needed else None, cut=cut)

    def _find(self, index: int | None, item_id: str | None, kind: str) -> _Item | None:
        """Some servers give no index, and some give an item a new id in every event."""
        for key in (item_id, index):
            if key is not None and key in self._items_by_key:
                item = self._items_by_key[key]
                if item.fields["type"] == kind and not (item.done and key == index):
                    return item
        still_open = (item for item in reversed(self._items) if not item.done)
        return next((item for item in still_open if item.fields["type"] == kind), None)

    def _open(self, index: int | None, fields: Json) -> _Item:
        self._items.append(item := _Item(fields))
        for key in (index, fields.get("id"), fields.get("call_id")):
            if key not in (None, ""):
                self._items_by_key[key] = item
        item.call = CallDraft(as_text(fields.get("name")), as_text(fields.get("call_id")))
        if fields["type"] != "message":
            self.progress += BLOCK_PROGRESS
        return item

    def _streaming(self, event: Json, kind: str) -> _Item:
        index, item_id = event.get("output_index"), event.get("item_id")
        item = self._find(index, item_id, kind) or self._open(index, {"type": kind, "id": item_id})
        item.streamed = True
        return item

    def _close(self, index: int | None, fields: Json) -> None:
        item_id = fields.get("id") or fields.get("call_id")
        item = self._find(index, item_id, fields["type"]) or self._open(index, fields)
        if item.done:
            return
        item.fields, item.done = fields, True
        self.progress += 1
        if fields["type"] == "function_call":
            call = item.call
            call.name = as_text(fields.get("name")) or call.name
            call.provider_id = as_text(fields.get("call_id")) or call.provider_id
            if arguments := as_arguments(fields.get("arguments")):
                call.fragments = [arguments]
        elif not item.streamed:
            self._show(item)

    def _show(self, item: _Item) -> None:
        fields = item.fields
        if fields["type"] == "reasoning":
            for part in fields.get("summary") or fields.get("content") or ():
                self._add_reasoning(as_text(part.get("text")))
        elif fields["type"] == "message":
            for part in fields.get("content") or ():
                self._refused |= part.get("type") == "refusal"
                item.text_length += self._add_text(as_text(part.get("text") or part.get("refusal")))

    def _end(self, response: Json) -> None:
        self.usage = _usage(as_object(response.get("usage")))
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            error = response.get("error") or "The response failed."
            raise ProviderError({"error": error, "error_type": response.get("error_type")})
        # The final output may be empty or under new ids, so it only stands in for `done` events.
        if not any(item.done for item in self._items):
            for index, fields in enumerate(response.get("output") or ()):
                self._close(index, fields)
        reason = as_object(response.get("incomplete_details")).get("reason")
        if self._refused or reason == "content_filter":
            self.finish = "refusal"
        else:
            # llama.cpp calls a response completed even when the limit cut it.
            at_limit = self.usage.output_tokens == self._max_output_tokens
            self.finish = "length" if at_limit or response.get("status") == "incomplete" else "stop"
        self.ended = True


def _layout_entry(item: _Item) -> Json | None:
    kept = {name: item.fields[name] for name in ("id", "phase") if item.fields.get(name)}
    match item.fields["type"]:
        case "message":
            return {TEXT: item.text_length, **kept}
        case "function_call":
            return {CALL: True, **kept}
        case "reasoning" if not item.done:  # Its encrypted content may be partial.
            return {"type": "reasoning"}
        case "reasoning":  # OpenAI sends a status that it refuses to take back.
            return {n: v for n, v in item.fields.items() if v is not None and n != "status"}
        case _:
            return item.fields if item.done else None


def _usage(usage: Json) -> Usage:
    details = as_object(usage.get("input_tokens_details"))
    reasoning = as_object(usage.get("output_tokens_details")).get("reasoning_tokens")
    return Usage(
        input_tokens=as_count(usage.get("input_tokens")),
        output_tokens=as_count(usage.get("output_tokens")),
        cached_tokens=as_count(details.get("cached_tokens")),
        reasoning_tokens=as_count(reasoning),
        cache_write_tokens=as_count(details.get("cache_write_tokens")),
    )
