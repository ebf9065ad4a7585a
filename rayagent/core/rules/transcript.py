"""Messages as plain text, for a model to summarize."""

import re

from rayagent.core.messages import AssistantMessage, ModelMessage

_MIN_LINE_BYTES = 120
_WORD = re.compile(rb"[\w./:@=?&%#+-]{4,200}")
_MARK_OF_AN_IDENTIFIER = re.compile(rb"[0-9/@]")
_GAP = b" [...] "


def whole(messages: list[ModelMessage]) -> str:
    return "\n".join(map(_line, messages))


def shortened(messages: list[ModelMessage], max_bytes: int) -> str:
    """If the messages don't fit, the longest give way first, from the middle."""
    lines = [_line(message).encode() for message in messages]
    room, share = max_bytes, max_bytes
    for index, size in enumerate(sorted(map(len, lines))):
        share = room // (len(lines) - index)
        if size > share:
            break
        room -= size + 1
    fitted = b"\n".join(_clip(line, max(share - 1, _MIN_LINE_BYTES)) for line in lines)
    return _clip(fitted, max_bytes).decode(errors="ignore")


def _line(message: ModelMessage) -> str:
    if isinstance(message, AssistantMessage):
        calls = "".join(f" [calls {call.name}({call.arguments})]" for call in message.calls)
        return f"assistant: {message.text}{calls}"
    return f"{message.role}: {message.text}{' [image]' * len(message.images)}"


def _clip(data: bytes, size: int) -> bytes:
    """Both ends, and between them as many of the middle's identifiers as a third will hold."""
    if len(data) <= size:
        return data
    third = max(1, (size - 2 * len(_GAP)) // 3)
    words = dict.fromkeys(_WORD.findall(data[third:-third]))
    identifiers = b" ".join(filter(_MARK_OF_AN_IDENTIFIER.search, words)) + b" "
    whole_ones = identifiers[: third + 1].rpartition(b" ")[0]
    middle = _GAP + whole_ones + _GAP if whole_ones else _GAP
    end = max(1, (size - len(middle)) // 2)
    return data[:end] + middle + data[-end:]
