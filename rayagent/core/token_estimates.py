"""How many tokens some text will take, until a provider has counted them."""

from rayagent.core.messages import AssistantMessage, DocumentRef, ImageRef, ModelMessage

_BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_IMAGE = 1200


def text_tokens(text: str) -> int:
    return -(-len(text.encode()) // _BYTES_PER_TOKEN)


def message_tokens(message: ModelMessage) -> int:
    if isinstance(message, AssistantMessage):
        attached = sum(text_tokens(call.name + call.arguments) for call in message.calls)
    else:
        attached = sum(map(_attachment_tokens, message.images))
    return _PER_MESSAGE + text_tokens(message.text) + attached


def _attachment_tokens(attached: ImageRef) -> int:
    if isinstance(attached, DocumentRef) and attached.media_type.startswith("text/"):
        return attached.size // _BYTES_PER_TOKEN
    return _PER_IMAGE
