"""A conversation from elsewhere, in the format of OpenAI's Chat Completions.

Its calls count as made, and none runs. It has no turns, so it has no events and no usage.
"""

import json
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from rayagent.core import milestones as m
from rayagent.core import output
from rayagent.core.api import inputs
from rayagent.core.api.content_parts import parts_of
from rayagent.core.commands import Address, Import
from rayagent.core.digests import digest
from rayagent.core.messages import (
    UNKNOWN_AUTHOR,
    AssistantMessage,
    DocumentRef,
    ModelMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from rayagent.core.state import State
from rayagent.core.workspace import check_room_for
from rayagent.errors import Conflict, InvalidInput

MAX_MESSAGES = 10_000
MAX_BYTES = 16 << 20
MAX_NESTING = 64


def checked(messages: Iterable[Any]) -> list[dict[str, Any]]:
    """A copy in plain JSON. The objects of OpenAI's own client are taken as well as dicts."""
    if not isinstance(messages, list | tuple) or not messages:
        raise InvalidInput('Pass a list of messages such as {"role": "user", "content": "Hi"}.')
    try:
        data = to_json(messages, exclude_none=True)
    except PydanticSerializationError as error:
        raise InvalidInput(f"The messages are not JSON: {error}") from None
    if len(messages) > MAX_MESSAGES or len(data) > MAX_BYTES:
        raise InvalidInput(
            f"At most {MAX_MESSAGES:,} messages and {MAX_BYTES >> 20} MiB can be imported. Leave "
            "the oldest out.",
            code="too_large",
        )
    plain: list[dict[str, Any]] = json.loads(data)
    _Reader(State()).read(plain)
    return plain


def begin(
    state: State, address: Address, command: Import
) -> tuple[list[m.Milestone], dict[str, bytes]]:
    if state.imported == (fingerprint := digest(command.messages)):
        return [], {}
    if state.inputs or state.messages or state.forked_from:
        raise Conflict(
            f"The {address} has a conversation already. Import into a new session.",
            code="session_exists",
        )
    reader = _Reader(state)
    reader.read(command.messages)
    check_room_for(len(state.files.keys() | {each.name for each in reader.documents}))
    return [m.Imported(fingerprint, tuple(reader.messages))], reader.blobs


class _Reader:
    def __init__(self, state: State) -> None:
        self._state = state
        self._unanswered: list[str] = []
        self.messages: list[ModelMessage] = []
        self.documents: list[DocumentRef] = []
        self.blobs: dict[str, bytes] = {}

    def read(self, messages: list[dict[str, Any]]) -> None:
        for index, message in enumerate(messages):
            try:
                self._add(message)
            except InvalidInput as error:
                raise InvalidInput(f"messages[{index}]: {error.message}", code=error.code) from None
        self._check_all_are_answered()

    def _add(self, message: dict[str, Any]) -> None:
        match message:
            case {"role": "system" | "developer"}:
                pass  # The agent has instructions of its own.
            case {"role": "user"}:
                self._check_all_are_answered()
                said = self._content(message.get("content"))
                self.documents += said.documents
                self.messages.append(UserMessage(said.text, (*said.images, *said.documents)))
            case {"role": "assistant"} if not message.get("function_call"):
                self._check_all_are_answered()
                said = self._content(message.get("content") or message.get("refusal"))
                if said.images or said.documents:
                    raise InvalidInput("An assistant's message holds only text and calls.")
                listed = message.get("tool_calls") or []
                calls = tuple(map(_call, listed if isinstance(listed, list) else [listed]))
                self._unanswered = [call.id for call in calls]
                if len(set(self._unanswered)) < len(calls):
                    raise InvalidInput("Two of its calls have the same id. Give each its own.")
                self.messages.append(AssistantMessage(said.text, calls, author=UNKNOWN_AUTHOR))
            case {"role": "tool", "tool_call_id": str(call_id)}:
                if call_id not in self._unanswered:
                    raise InvalidInput("It answers no call of the assistant's message before it.")
                if (said := self._content(message.get("content"))).documents:
                    raise InvalidInput("A tool's message holds only text and images.")
                self._unanswered.remove(call_id)
                self.messages.append(ToolMessage(call_id, said.text, said.images))
            case _:
                raise InvalidInput(
                    "Its role must be system, developer, user, assistant, or tool with a "
                    "tool_call_id. Calls go in tool_calls."
                )

    def _content(self, content: object) -> output.Output:
        said = output.attach(self._state, *inputs.content(parts_of(content), may_be_empty=True))
        self.blobs |= said.blobs
        return said

    def _check_all_are_answered(self) -> None:
        if self._unanswered:
            raise InvalidInput(
                f"The call {self._unanswered[0][:80]!r} has no result. Follow it with a message of "
                "the role tool, even if that only says that the outcome is unknown."
            )


def _call(call: object) -> ToolCall:
    match call:
        case {"id": call_id, "function": {"name": str(name), **function}}:
            given = function.get("arguments") or "{}"
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            if _nesting(arguments) > MAX_NESTING:
                raise InvalidInput(f"A call's arguments are nested over {MAX_NESTING} deep.")
            return ToolCall(name, arguments, inputs.identifier(call_id, "call id"))
    raise InvalidInput('A call looks like {"id": …, "function": {"name": …, "arguments": …}}.')


def _nesting(arguments: str) -> int:
    unquoted = "".join(re.sub(r"\\.", "", arguments).split('"')[::2])
    steps = (1 if each in "[{" else -1 for each in re.findall(r"[][{}]", unquoted))
    return max(accumulate(steps), default=0)
