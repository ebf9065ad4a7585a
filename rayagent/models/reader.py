"""What reading a reply takes in every protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.messages import ToolCall, Usage
from rayagent.core.replies import Delta, Reply
from rayagent.core.text import valid_utf8
from rayagent.models.faults import ended_oddly
from rayagent.models.lenient_json import Json, is_json_object, storable

Finish = Literal["stop", "length", "pause", "refusal"]
BLOCK_PROGRESS = 256
"""What the start of a call or block counts for, so that endless empty ones meet the bound too."""
_SOUNDS_BROKEN = re.compile(
    r"malformed|unexpected|unspecified|error|fail|abort|cancel|time_?out|filter|other",
    re.IGNORECASE,
)


@dataclass(slots=True)
class CallDraft:
    name: str = ""
    provider_id: str = ""
    fragments: list[str] = field(default_factory=list)
    native: Any = None

    @property
    def arguments(self) -> str:
        text = valid_utf8("".join(self.fragments))
        return text if text.strip() else "{}"


class _LiveText:
    """Text that is shown as it arrives, but never with half a character."""

    def __init__(self, kind: Literal["text", "reasoning"], emit: Callable[[Delta], None]) -> None:
        self._kind = kind
        self._emit = emit
        self._pieces: list[str] = []
        self._high_surrogate = ""

    def add(self, piece: str) -> int:
        piece, self._high_surrogate = self._high_surrogate + piece, ""
        if "\ud800" <= piece[-1] <= "\udbff":
            piece, self._high_surrogate = piece[:-1], piece[-1]
        if piece := valid_utf8(piece):
            self._pieces.append(piece)
            self._emit(Delta(self._kind, piece))
        return len(piece)

    def __str__(self) -> str:
        return "".join(self._pieces)


class Reader(ABC):
    """Folds one response's events into a reply, and emits its deltas on the way."""

    def __init__(self, max_output_tokens: int, emit: Callable[[Delta], None]) -> None:
        self.text = _LiveText("text", emit)
        self.reasoning = _LiveText("reasoning", emit)
        self.usage = Usage()
        self.progress = 0
        """Grows with each piece of output, roughly by its length, and never for a keep-alive."""
        self.finish: Finish | None = None
        """Set once the reply is whole. Its usage may still follow."""
        self.ended = False
        """The stream's last event has come."""
        self._max_output_tokens = max_output_tokens

    @abstractmethod
    def read(self, event: Json) -> None:
        """Raises ProviderError for an event that reports one."""

    @abstractmethod
    def reply(self) -> Reply:
        """The reply, once `finish` is set."""

    def _finish_for_unknown(self, reason: str, has_calls: bool) -> Finish:
        """Servers have many words for an ordinary end, but such an end leaves some output."""
        if _SOUNDS_BROKEN.search(reason) or not (has_calls or str(self.text).strip()):
            raise ended_oddly(reason)
        return "stop"

    def _add_text(self, piece: str) -> int:
        """Returns how many characters the text grew by."""
        self.progress += len(piece)
        return self.text.add(piece) if piece else 0

    def _add_reasoning(self, piece: str) -> None:
        if piece:
            self.progress += len(piece)
            self.reasoning.add(piece)

    def _add_arguments(self, call: CallDraft, fragment: str) -> None:
        if fragment:
            self.progress += len(fragment)
            call.fragments.append(fragment)

    def _assemble(self, drafts: Sequence[CallDraft], native: Any, *, cut: bool = False) -> Reply:
        """`cut` says that the protocol itself has marked a call as incomplete."""
        assert self.finish
        text = str(self.text)
        if self.finish == "refusal":
            return Reply(text, finish="refusal", usage=self.usage)
        calls = tuple(
            ToolCall(
                valid_utf8(draft.name),
                draft.arguments,
                provider_id=valid_utf8(draft.provider_id),
                native=storable(draft.native),
            )
            for draft in drafts
        )
        if calls and (cut or self._was_cut(calls)):
            return Reply(text, calls, finish="length", broken_call=True, usage=self.usage)
        reasoning = str(self.reasoning)
        return Reply(
            text, calls, storable(native), self.finish, usage=self.usage, reasoning=reasoning
        )

    def _was_cut(self, calls: Sequence[ToolCall]) -> bool:
        # vLLM can report a cut call as an ordinary one, even with {} for its arguments.
        at_limit = self.finish == "length" or self.usage.output_tokens >= self._max_output_tokens
        return at_limit and (
            calls[-1].arguments == "{}" or not all(is_json_object(call.arguments) for call in calls)
        )
