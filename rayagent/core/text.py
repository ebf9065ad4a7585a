"""Making text safe to store and to show."""

import json
import re
import unicodedata

from rayagent.errors import InvalidInput

REASONING_TAGS = "think|thinking|thought|reasoning"
"""A pattern for the names of the tags around reasoning that a server has left in the text."""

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


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def quote_call(tool: str, arguments: object, length: int = 200) -> str:
    """A call as a model is reminded of it, with the start of its arguments."""
    return f"{tool}({json.dumps(arguments, ensure_ascii=False)[:length]})"
