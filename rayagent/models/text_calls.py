"""Tool calls as text, for models and servers that have no native ones.

The tools are described in the instructions. The model writes each call in a `<tool_call>` block,
as the Hermes and Qwen families were trained to, and gets the results in a user message.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from rayagent.core.messages import (
    AssistantMessage,
    ModelMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from rayagent.core.replies import Delta, Prompt, Reply
from rayagent.core.text import valid_utf8
from rayagent.models.values import is_json_object

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_RESULT = "<tool_response>"
_TAG = re.compile(r"<(?=/?tool_(call|response)>)")
_FILLER = re.compile(r"(?:[\s,\[\]]|```(?:json)?)*")
"""What models put around the calls inside a block."""
_PUNCTUATION = re.compile(r"[\s,:]*")
_NAME = re.compile(r"""name["']?\s*:\s*["']([\w.-]{1,64})""")
_decode = json.JSONDecoder(strict=False).raw_decode

_INSTRUCTIONS = f"""You can call these tools, which are given as JSON schemas:
<tools>
%s
</tools>

You will be sent the result of each call. Do not repeat a call whose result you have.
To call a tool, write one block for each call, exactly in this form, and then stop:
{_OPEN}
{{"name": <the tool's name>, "arguments": <an object with its arguments>}}
{_CLOSE}"""


def without_native_calls(prompt: Prompt) -> Prompt:
    tools = "\n".join(json.dumps(vars(tool), ensure_ascii=False) for tool in prompt.tools)
    return replace(
        prompt,
        instructions=f"{prompt.instructions}\n\n{_INSTRUCTIONS % tools}".lstrip(),
        messages=list(map(_as_text, prompt.messages)),
        tools=(),
    )


class Splitter:
    """Parts a reply's calls from its text.

    Text is shown as it arrives until the first block opens. The rest waits for the end of the
    reply, since only JSON tells whether a closing tag ends its block or is part of an argument.
    """

    def __init__(self, emit: Callable[[Delta], None]) -> None:
        self._emit = emit
        self._shown: list[str] = []
        self._held: list[str] = []
        self._in_calls = False

    def emit(self, delta: Delta) -> None:
        if delta.kind != "text":
            return self._emit(delta)
        self._held.append(delta.text)
        if not self._in_calls:
            text = "".join(self._held)
            self._in_calls = _OPEN in text
            safe = text.index(_OPEN) if self._in_calls else _before_partial_tag(text)
            self._held = [text[safe:]]
            self._show(text[:safe])
        return None

    def finish(self, reply: Reply) -> Reply:
        if reply.failure or reply.finish == "refusal":
            return replace(reply, text="".join(self._shown))
        calls, rest, is_whole = _read_blocks("".join(self._held))
        if not self._in_calls or rest.strip():
            self._show(rest)
        reply = replace(reply, text="".join(self._shown), calls=(*reply.calls, *calls))
        return reply if is_whole or reply.finish != "length" else replace(reply, broken_call=True)

    def _show(self, text: str) -> None:
        if text:
            self._shown.append(text)
            self._emit(Delta("text", text))


def _as_text(message: ModelMessage) -> ModelMessage:
    if isinstance(message, ToolMessage):
        # A result must not be able to end its block, or to show the model a call as its own.
        text = _TAG.sub("&lt;", message.text)
        return UserMessage(f"{_RESULT}\n{text}\n</tool_response>", message.images)
    if isinstance(message, AssistantMessage) and message.calls:
        parts = [message.text.rstrip(), *map(_block, message.calls)]
        return replace(message, text="\n".join(filter(None, parts)), calls=())
    return message


def _block(call: ToolCall) -> str:
    arguments = call.arguments if is_json_object(call.arguments) else "{}"
    return f'{_OPEN}\n{{"name": {json.dumps(call.name)}, "arguments": {arguments}}}\n{_CLOSE}'


def _before_partial_tag(text: str) -> int:
    start = text.rfind("<")
    return start if start >= 0 and _OPEN.startswith(text[start:]) else len(text)


def _read_blocks(text: str) -> tuple[list[ToolCall], str, bool]:
    """The calls, the text around them, and whether the last block holds whole calls alone."""
    calls: list[ToolCall] = []
    prose: list[str] = []
    position, is_whole = 0, True
    while position < len(text):
        start = _find(text, _OPEN, position)
        between, invented, _ = text[position:start].partition(_RESULT)
        prose.append(between)
        if "</think>" in between:  # Those were drafts, in reasoning that the server left as text.
            calls.clear()
        # A model that goes on to make up a result bases all that follows on it.
        if invented or start == len(text):
            break
        position, is_whole = _read_block(text, start + len(_OPEN), calls)
    return calls, "".join(prose), is_whole


def _read_block(text: str, position: int, calls: list[ToolCall]) -> tuple[int, bool]:
    """Adds the block's calls. Returns where it ends, and whether all of it could be read."""
    before = len(calls)
    with suppress(ValueError, RecursionError):
        while text.startswith("{", position := _skip(_FILLER, text, position)):
            end = _decode(text, position)[1]
            calls.append(_call(text[position:end]))
            position = end
    # A closing tag may be missing, or have been the stop sequence.
    next_block = _find(text, _OPEN, position)
    garbled, closing, _ = text[position:next_block].partition(_CLOSE)
    is_whole = len(calls) > before and (not garbled.strip("}] \n") or bool(closing))
    if len(calls) == before or garbled.startswith("{"):
        # It gets an error as its result, from which the model can learn.
        name = _NAME.search(garbled)
        calls.append(ToolCall(name[1] if name else "", garbled.strip() or "?"))
    return position + len(garbled) + len(closing), is_whole


def _call(text: str) -> ToolCall:
    members = dict(_members(text))
    name = json.loads(members.pop("name", '""'), strict=False)
    arguments = members.get("arguments") or members.get("parameters")
    if arguments is None:  # Small models put the arguments beside the name.
        beside = (f"{json.dumps(key)}: {value}" for key, value in members.items())
        arguments = f"{{{', '.join(beside)}}}"
    return ToolCall(valid_utf8(name) if isinstance(name, str) else "", arguments)


def _members(text: str) -> Iterator[tuple[str, str]]:
    """Those of a valid JSON object, each value as it is written, so that no digit is lost."""
    position = _skip(_PUNCTUATION, text, 1)
    while text[position] != "}":
        name, position = _decode(text, position)
        start = _skip(_PUNCTUATION, text, position)
        end = _decode(text, start)[1]
        yield name, text[start:end]
        position = _skip(_PUNCTUATION, text, end)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _find(text: str, tag: str, position: int) -> int:
    index = text.find(tag, position)
    return len(text) if index < 0 else index
