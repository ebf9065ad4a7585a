"""The conversation made fit to send, as far as that is the same in every protocol."""

import base64
import hashlib
import html
import re
from dataclasses import replace

from rayagent.core.documents import TEXT
from rayagent.core.messages import (
    AssistantMessage,
    DocumentRef,
    ImageRef,
    ModelMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from rayagent.core.replies import Prompt
from rayagent.models.lenient_json import is_json_object
from rayagent.models.model import Effort, Model

# Only low, medium and high are known to every model that takes an effort.
_LOWER_EFFORT: dict[Effort, Effort] = {
    "max": "high",
    "xhigh": "high",
    "high": "medium",
    "medium": "low",
}
GO_ON = "Continue."
_NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)


def sendable(model: Model, prompt: Prompt, valid_id: re.Pattern[str]) -> list[ModelMessage]:
    """The prompt's messages with wire ids, and without what this model's server would refuse."""
    identity = model.identity
    ids = _WireIds(valid_id)
    messages: list[ModelMessage] = []
    for message in prompt.messages:
        if isinstance(message, ToolMessage):
            call_id = ids.of_result(message.call_id)
            messages.append(ToolMessage(call_id, message.text, message.images, message.failed))
        elif isinstance(message, UserMessage):
            _append_user(messages, _with_text_documents(message, prompt))
        else:
            own = message.author == identity
            if message.calls or (message.native and not own):
                calls = tuple(_sendable_call(call, own, ids) for call in message.calls)
                message = replace(message, calls=calls, native=message.native if own else None)
            if message.calls or message.text.strip() or _resumable(model, message):
                messages.append(message)
    if messages and isinstance(messages[0], AssistantMessage):  # An imported greeting.
        messages.insert(0, UserMessage("[The conversation begins.]"))
    last = messages[-1] if messages else None
    if isinstance(last, AssistantMessage) and not _resumable(model, last):
        messages.append(UserMessage(GO_ON))
    return messages


def effort(model: Model, prompt: Prompt) -> Effort | None:
    if prompt.lower_effort and model.reasoning_effort:
        return _LOWER_EFFORT.get(model.reasoning_effort, model.reasoning_effort)
    return model.reasoning_effort


def image_data(image: ImageRef, prompt: Prompt) -> str:
    return base64.b64encode(prompt.blobs[image.blob]).decode()


def image_url(image: ImageRef, prompt: Prompt) -> str:
    return image.url or f"data:{image.media_type};base64,{image_data(image, prompt)}"


def _resumable(model: Model, message: AssistantMessage) -> bool:
    """Whether it may be a paused reply, which goes back as it is, with or without text."""
    return model.protocol == "messages" and message.native is not None


def _with_text_documents(message: UserMessage, prompt: Prompt) -> UserMessage:
    """As part of the text, which is the one form that every server takes."""
    texts = [
        one for one in message.images if isinstance(one, DocumentRef) and one.media_type == TEXT
    ]
    if not texts:
        return message
    quoted = (
        f'<document name="{html.escape(each.name)}">\n'
        f"{prompt.blobs[each.blob].decode('utf-8-sig')}\n</document>"
        for each in texts
    )
    others = tuple(each for each in message.images if each not in texts)
    return UserMessage("\n\n".join([message.text, *quoted]), others)


def _append_user(messages: list[ModelMessage], message: UserMessage) -> None:
    if not message.text.strip():
        message = UserMessage("" if message.images else "(empty message)", message.images)
    # Many chat templates insist that the roles alternate.
    if messages and isinstance(previous := messages[-1], UserMessage):
        text = "\n\n".join(filter(None, (previous.text, message.text)))
        messages[-1] = UserMessage(text, previous.images + message.images)
    else:
        messages.append(message)


def _sendable_call(call: ToolCall, own: bool, ids: "_WireIds") -> ToolCall:
    # A garbled call was answered with an error. Sent back as it was, it would fail every request.
    return ToolCall(
        name=_NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed",
        arguments=call.arguments if is_json_object(call.arguments) else "{}",
        id=ids.of_call(call, own),
        native=call.native if own else None,
    )


class _WireIds:
    """Gives each call an id that is unique in the request and depends on nothing after it."""

    def __init__(self, valid: re.Pattern[str]) -> None:
        self._valid = valid
        self._used: set[str] = set()
        self._by_our_id: dict[str, str] = {}

    def of_call(self, call: ToolCall, own: bool) -> str:
        wire_id = call.provider_id
        if not own or wire_id in self._used or not self._valid.fullmatch(wire_id):
            wire_id = _derive(call.id)
        while wire_id in self._used:
            wire_id = _derive(wire_id)
        self._used.add(wire_id)
        self._by_our_id[call.id] = wire_id
        return wire_id

    def of_result(self, call_id: str) -> str:
        return self._by_our_id.get(call_id) or _derive(call_id)


def _derive(seed: str) -> str:
    """Nine letters and digits: the only form that Mistral takes, and one that all others do."""
    return hashlib.sha256(seed.encode()).hexdigest()[:9]
