"""Recognising that a provider-side tool timed out, which resets the provider session.

No provider publishes the shape of this error, so all that is assumed about it is here. OpenRouter
reports every timeout as 504 with the type `timeout`, and says "Server tool request failed" of
permanent errors too. Neither suffices alone, so an error counts when it has both:

- a sign of a timeout: status 408 or 504, a type or code that says timeout, or the words "timed out"
- a sign of a server tool: the words "server tool", or an `openrouter:` tool in the request

`Model(server_tool_timeouts=[pattern, ...])` adds other shapes. Each regular expression is searched,
ignoring case, in the error's status, a space, and its body as compact JSON. A match is enough.
"""

import re

from rayagent.models.lenient_json import as_object, as_text
from rayagent.models.model import Model

_TIMEOUT_KIND = re.compile(r"time_?out", re.IGNORECASE)
_TIMED_OUT = re.compile(r"timed[ -]out", re.IGNORECASE)
_SERVER_TOOL = re.compile(r"server[ _-](side[ _-])?tool", re.IGNORECASE)


def is_server_tool_timeout(model: Model, status: int, kinds: str, body: str) -> bool:
    """`kinds` holds the error's types and codes, and `body` all of it."""
    subject = f"{status} {body}"
    if any(re.search(pattern, subject, re.IGNORECASE) for pattern in model.server_tool_timeouts):
        return True
    timed_out = status in (408, 504) or _TIMEOUT_KIND.search(kinds) or _TIMED_OUT.search(body)
    return bool(timed_out and (_SERVER_TOOL.search(body) or _has_openrouter_tool(model)))


def _has_openrouter_tool(model: Model) -> bool:
    tools = [*model.server_tools, *(model.extra_body.get("tools") or ())]
    return any(as_text(as_object(tool).get("type")).startswith("openrouter:") for tool in tools)
