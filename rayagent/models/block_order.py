"""The order of a reply's parts, for protocols that want reasoning back exactly where it was.

A layout is the provider's list of blocks, except that text and calls, which the journal holds
already, are only marked: `{"_text": length}` and `{"_call": true}`, beside any other fields.
"""

from collections.abc import Iterator

from rayagent.core.messages import AssistantMessage, ToolCall
from rayagent.models.lenient_json import Json

TEXT = "_text"
CALL = "_call"


def is_opaque(block: Json) -> bool:
    return TEXT not in block and CALL not in block


def fill(
    layout: list[Json], message: AssistantMessage
) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """Each part of the message in order: its text or call, if it is one, and its other fields.

    The message has the last word. Blank text is skipped, and what has no mark goes last.
    """
    text, calls = message.text, list(message.calls)
    marks_left = sum(TEXT in block for block in layout)
    for block in layout:
        fields = {name: value for name, value in block.items() if name not in (TEXT, CALL)}
        if TEXT in block:
            marks_left -= 1
            length = block[TEXT] if marks_left else len(text)
            piece, text = text[:length], text[length:]
            if piece.strip():
                yield piece, fields
        elif CALL not in block:
            yield None, fields
        elif calls:
            yield calls.pop(0), fields
    if text.strip():
        yield text, {}
    for call in calls:
        yield call, {}
