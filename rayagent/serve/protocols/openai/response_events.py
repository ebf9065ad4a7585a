"""A segment as a Response and its events, numbered alike when live and when read back later.

That is what lets any replica honour `starting_after`. So nothing may be counted that the journal
lacks: reasoning is left out, text is cut by what it says and not by how it arrived, and the
numbers skip ahead past text that a retry discarded.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rayagent.core.api.schemas import Call, Pending, TurnState
from rayagent.core.messages import Usage
from rayagent.serve.failures import failure
from rayagent.serve.protocols import stream_parts as p
from rayagent.serve.protocols.openai import ids
from rayagent.serve.protocols.segments import Segment
from rayagent.serve.protocols.streaming import Chunk, Dialect, as_json

_WHOLE_WORD = re.compile(r"\s{0,64}+(?:\w{12}|\w*\W)")
_NUMBERS_AN_ATTEMPT = 1_000_000
"""After discarded text the numbers go on from the next multiple of this, however much was sent."""


class ResponseEvents(Dialect):
    names_events = True

    def __init__(
        self,
        segment: Segment,
        turn: TurnState,
        echo: Mapping[str, Any] | None = None,
        starting_after: int = -1,
    ) -> None:
        self._segment, self._starting_after = segment, starting_after
        self._fields: Chunk = {
            "id": ids.of_response(segment),
            "object": "response",
            "created_at": int(turn.created_at.timestamp()),
            "model": segment.authorized.address.agent,
            "conversation": {"id": segment.authorized.address.session},
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "instructions": None,
            "metadata": {},
            "temperature": None,
            "top_p": None,
            "parallel_tool_calls": True,
            "store": True,
            "tool_choice": "auto",
            "tools": [],
            **(echo or {}),
        }
        self._number = -1
        self._items: list[Chunk] = []
        self._running: dict[str, int] = {}
        self._writing = self._text_has_ended = False
        self._step = self._text = self._unsent = ""

    @property
    def ended(self) -> bool:
        return bool(self._fields["status"] != "in_progress")

    def response(self) -> Chunk:
        items = self._items
        if self._writing:
            items = [*items[:-1], items[-1] | {"content": [_text_part(self._text)]}]
        return self._fields | {"output": items}

    def wanted(self, chunk: Chunk) -> bool:
        """The last event is sent whatever `starting_after` says, so that a client sees an end."""
        is_last = chunk["type"] == "error" or ("response" in chunk and self.ended)
        return is_last or chunk["sequence_number"] > self._starting_after

    def opening(self) -> Iterator[Chunk]:
        yield self._event("created", response=self.response())
        yield self._event("in_progress", response=self.response())

    def chunks(self, part: p.StreamPart) -> Iterator[Chunk]:
        # Only the part after a text tells whether that text is whole.
        if self._text_has_ended and not isinstance(part, p.Broken):
            self._text_has_ended = False
            yield from self._close_message("incomplete" if _cuts_short(part) else "completed")
        match part:
            case p.StepStarted():
                self._step = part.id
            case p.Opened("text"):
                yield from self._open_message()
            case p.Wrote("text"):
                yield from self._write(part.text)
            case p.Closed("text"):
                if self._unsent:
                    yield self._about_text("output_text.delta", delta=self._unsent, logprobs=[])
                self._text_has_ended = True
            case p.Retracted():
                yield from self._retract()
            case p.Declined():
                yield from self._refuse(part.text)
            case p.Called():
                yield from self._start_call(part)
            case p.Returned() if not part.by_client:
                yield from self._end_call(part)
            case p.Paused():
                for pending in part.pending:
                    yield from self._ask(pending)
                yield from self._end("completed", usage=_usage(part.usage))
            case p.Finished():
                yield from self._finish(part)
            case p.Stuck(error):
                yield from self._end("failed", error=_error(error.code, error.message))
            case p.Broken(error):
                # The response has not failed and can be resumed, so this takes no number from it.
                body = failure(error).for_openai()
                yield {**body["error"], **body, "type": "error", "sequence_number": self._number}

    def _open_message(self) -> Iterator[Chunk]:
        self._writing, self._text, self._unsent = True, "", ""
        yield from self._add_message(_text_part(""))

    def _add_message(self, empty_part: Chunk) -> Iterator[Chunk]:
        item_id = ids.of_message(self._segment, self._step, len(self._items))
        yield self._add(type="message", id=item_id, role="assistant", content=[])
        yield self._about_text("content_part.added", part=empty_part)

    def _write(self, text: str) -> Iterator[Chunk]:
        self._text, unsent, start = self._text + text, self._unsent + text, 0
        while word := _WHOLE_WORD.match(unsent, start):
            start = word.end()
            yield self._about_text("output_text.delta", delta=word[0], logprobs=[])
        self._unsent = unsent[start:]

    def _retract(self) -> Iterator[Chunk]:
        """Always emit an item: a replay cannot tell if there was text, and must number alike."""
        if not self._writing:
            yield from self._open_message()
        self._number += _NUMBERS_AN_ATTEMPT - 1 - self._number % _NUMBERS_AN_ATTEMPT
        self._text = ""
        yield from self._close_message("incomplete")

    def _close_message(self, status: str) -> Iterator[Chunk]:
        self._writing = False
        yield self._about_text("output_text.done", text=self._text, logprobs=[])
        yield from self._end_message(_text_part(self._text), status)

    def _refuse(self, text: str) -> Iterator[Chunk]:
        yield from self._add_message({"type": "refusal", "refusal": ""})
        yield self._about_text("refusal.delta", delta=text)
        yield self._about_text("refusal.done", refusal=text)
        yield from self._end_message({"type": "refusal", "refusal": text}, "completed")

    def _end_message(self, part: Chunk, status: str) -> Iterator[Chunk]:
        yield self._about_text("content_part.done", part=part)
        yield self._done(len(self._items) - 1, status=status, content=[part])

    def _start_call(self, called: p.Called) -> Iterator[Chunk]:
        call_id, item = called.call.call_id, self._on_server(called.call, "mcp")
        if called.needed_approval:
            item["approval_request_id"] = ids.of_call(self._segment, call_id, "mcpr")
        index = self._running[call_id] = len(self._items)
        # This is the only item type for a named call that the client is not meant to run.
        yield self._add(type="mcp_call", **item)
        yield self._about(index, "mcp_call.in_progress")

    def _end_call(self, returned: p.Returned) -> Iterator[Chunk]:
        if (index := self._running.pop(returned.call.call_id, None)) is None:
            return
        status = "failed" if returned.failed else "completed"
        error = {"type": "mcp_tool_execution_error", "content": returned.output}
        yield self._about(index, f"mcp_call.{status}")
        result = {"error": error} if returned.failed else {"output": returned.output}
        yield self._done(index, status=status, **result)

    def _ask(self, pending: Pending) -> Iterator[Chunk]:
        index = len(self._items)
        if pending.kind == "approval":
            yield self._add(type="mcp_approval_request", **self._on_server(pending, "mcpr"))
            yield self._done(index, status="completed")
            return
        arguments = as_json(pending.arguments)
        yield self._add(
            type="function_call",
            id=ids.of_call(self._segment, pending.call_id, "fc"),
            call_id=ids.of_call(self._segment, pending.call_id),
            name=pending.tool,
            arguments="",
        )
        yield self._about(index, "function_call_arguments.delta", delta=arguments)
        yield self._about(
            index, "function_call_arguments.done", name=pending.tool, arguments=arguments
        )
        yield self._done(index, status="completed", arguments=arguments)

    def _finish(self, finished: p.Finished) -> Iterator[Chunk]:
        turn, usage = finished.turn, _usage(finished.usage)
        if turn.error:
            return self._end(
                "failed", usage=usage, error=_error(turn.error.code, turn.error.message)
            )
        if finished.truncated:
            details = {"reason": "max_output_tokens"}
            return self._end("incomplete", usage=usage, incomplete_details=details)
        return self._end(turn.status, usage=usage)

    def _end(self, status: str, **fields: Any) -> Iterator[Chunk]:
        for index in self._running.values():
            yield self._done(index, status="incomplete")
        self._fields |= {"status": status, **fields}
        # The protocol has the status `cancelled`, but no event of that name.
        kind = "incomplete" if status == "cancelled" else status
        yield self._event(kind, response=self.response())

    def _on_server(self, call: Call, prefix: str) -> Chunk:
        return {
            "id": ids.of_call(self._segment, call.call_id, prefix),
            "server_label": self._segment.authorized.address.agent,
            "name": call.tool,
            "arguments": as_json(call.arguments),
        }

    def _add(self, **item: Any) -> Chunk:
        self._items.append(item | {"status": "in_progress"})
        index = len(self._items) - 1
        return self._event("output_item.added", output_index=index, item=self._items[index])

    def _done(self, index: int, **changes: Any) -> Chunk:
        self._items[index] = self._items[index] | changes
        return self._event("output_item.done", output_index=index, item=self._items[index])

    def _about_text(self, kind: str, **fields: Any) -> Chunk:
        return self._about(len(self._items) - 1, kind, content_index=0, **fields)

    def _about(self, index: int, kind: str, **fields: Any) -> Chunk:
        return self._event(kind, item_id=self._items[index]["id"], output_index=index, **fields)

    def _event(self, kind: str, **fields: Any) -> Chunk:
        self._number += 1
        return {"type": f"response.{kind}", "sequence_number": self._number, **fields}


def _cuts_short(part: p.StreamPart) -> bool:
    return isinstance(part, p.Finished) and (part.truncated or part.turn.status != "completed")


def _text_part(text: str) -> Chunk:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _error(code: str, message: str) -> Chunk:
    """The protocol's codes are a closed list, so ours goes into `type`."""
    return {"code": "server_error", "type": code, "message": message}


def _usage(usage: Usage) -> Chunk:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
