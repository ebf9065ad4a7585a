"""Making text safe to store, and estimating its tokens until a provider has counted them."""

import re
import unicodedata

from rayagent.core.messages import AssistantMessage, DocumentRef, ImageRef, ModelMessage
from rayagent.errors import InvalidInput

REASONING_TAGS = "think|thinking|thought|reasoning"
"""A pattern for the names of the tags around reasoning that a server has left in the text."""

_BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_IMAGE = 1200
UNUSUAL = re.compile(r"[^\t\n -~]")
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"
"""Emoji and several scripts need these, and they move nothing."""


def valid_utf8(text: str) -> str:
    """Lone surrogates, as `os.listdir` and JSON escapes can give, become U+FFFD."""
    if text.isascii():
        return str.__str__(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encodable(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"The {what} is not valid Unicode. Check how it was decoded.") from None
    return str.__str__(text)  # A plain one: an enum's class may not exist where this is going.


def inert(text: str) -> str:
    """Prose, with control, direction and invisible characters spelled out as escapes."""

    def spell(match: re.Match[str]) -> str:
        unseen = unicodedata.category(match[0]) in _UNSEEN and match[0] not in _JOINERS
        return ascii(match[0])[1:-1] if unseen else match[0]

    return UNUSUAL.sub(spell, text.replace("\r\n", "\n"))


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
