"""Making text safe to store, and estimating its tokens until a provider has counted them."""

from rayagent.core.messages import AssistantMessage, ModelMessage

REASONING_TAGS = "think|thinking|thought|reasoning"
"""A pattern for the names of the tags around reasoning that a server has left in the text."""

_BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_IMAGE = 1200


def valid_utf8(text: str) -> str:
    """Lone surrogates, as `os.listdir` and JSON escapes can give, become U+FFFD."""
    if text.isascii():
        return str.__str__(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def text_tokens(text: str) -> int:
    return -(-len(text.encode()) // _BYTES_PER_TOKEN)


def message_tokens(message: ModelMessage) -> int:
    if isinstance(message, AssistantMessage):
        attached = sum(text_tokens(call.name + call.arguments) for call in message.calls)
    else:
        attached = _PER_IMAGE * len(message.images)
    return _PER_MESSAGE + text_tokens(message.text) + attached
