"""Tool calls as text, for models and servers that have no native ones.

The tools are described in the instructions. The model writes each call in a `<tool_call>` block,
as the Hermes and Qwen families were trained to, and gets the results in a user message.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from rayagent.core.messages import (
    AssistantMessage,
    ModelMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from rayagent.core.replies import Delta, Failure, Prompt, Reply
from rayagent.core.text import REASONING_TAGS, valid_utf8
from rayagent.models.lenient_json import is_json_object

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_RESULT = "<tool_response>"
_TAG = re.compile(r"<(?=/?tool_(call|response)>)")
_BOUNDARY = re.compile(
    rf"{_OPEN}|{_RESULT}|(?i:(?<!`)<(?:{REASONING_TAGS})>|</(?:{REASONING_TAGS})>)"
)
"""The tags that change how what follows is read. After a backtick, <think> is only mentioned."""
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
        if not self._in_calls:
            self._show("".join(self._held))
            return replace(reply, text="".join(self._shown))
        shown = "".join(self._shown)
        reading = _read(shown + "".join(self._held))
        if (rest := "".join(reading.prose)[len(shown) :]).strip():
            self._show(rest)
        reply = replace(reply, text="".join(self._shown))
        if reply.finish == "length":
            # Even a whole block may be a draft. Some servers put the opening tag of reasoning in
            # the prompt, and then only the closing tag, which was cut off, would have told.
            return replace(reply, broken_call=True)
        if reading.awaited_tag and not reading.calls:
            message = "The model ended its reply inside its reasoning, where no tool call counts."
            failure = Failure("transient", "malformed_reply", message, void=True)
            return replace(reply, failure=failure)
        return replace(reply, calls=(*reply.calls, *reading.calls))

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


@dataclass
class _Reading:
    calls: list[ToolCall] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)
    """The text around the blocks."""
    awaited_tag: str = ""
    """The tag that closes the reasoning, while that is open."""


def _read(text: str) -> _Reading:
    """Finds the calls that the model means, as opposed to drafts and what follows a made-up result.

    Blocks are read as they come, so a tag inside a call's JSON is only part of an argument.
    """
    reading, position = _Reading(), 0
    has_block = made_up_result = False
    while found := _BOUNDARY.search(text, position):
        tag = found[0].lower()
        if tag == _RESULT and has_block and not reading.awaited_tag:
            # A model that makes up a result bases all that follows on it.
            if not made_up_result:
                reading.prose.append(text[position : found.start()])
            made_up_result = True
        elif not made_up_result:
            reading.prose.append(text[position : found.start() if tag == _OPEN else found.end()])
        position = found.end()
        if tag == _OPEN:
            calls, position = _read_block(text, position)
            has_block = True
            if not (reading.awaited_tag or made_up_result):
                reading.calls += calls
        elif reading.awaited_tag:
            reading.awaited_tag = "" if tag == reading.awaited_tag else reading.awaited_tag
        elif tag.startswith("</"):
            # Its opening tag was in the prompt, so everything up to here was reasoning.
            if made_up_result:
                reading.prose.append(found[0])
            reading.calls, made_up_result = [], False
        elif tag != _RESULT:
            reading.awaited_tag = f"</{tag[1:]}"
    if not made_up_result:
        reading.prose.append(text[position:])
    return reading


def _read_block(text: str, position: int) -> tuple[list[ToolCall], int]:
    """The calls of the block whose content starts at `position`, and where it ends."""
    calls: list[ToolCall] = []
    with suppress(ValueError, RecursionError):
        while text.startswith("{", position := _skip(_FILLER, text, position)):
            end = _decode(text, position)[1]
            calls.append(_call(text[position:end]))
            position = end
    # A closing tag may be missing, or have been the stop sequence.
    following = _BOUNDARY.search(text, position)
    garbled, closing, _ = text[position : following and following.start()].partition(_CLOSE)
    if not calls or garbled.startswith("{"):
        # It gets an error as its result, from which the model can learn.
        name = _NAME.search(garbled)
        calls.append(ToolCall(name[1] if name else "", garbled.strip() or "?"))
    return calls, position + len(garbled) + len(closing)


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
