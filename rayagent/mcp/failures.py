"""What a failure to talk to a server means, and whether the call may have run regardless."""

from collections.abc import Iterable

import httpx2
from mcp import MCPError, SessionNotFoundError
from mcp_types import (
    CONNECTION_CLOSED,
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    UNSUPPORTED_PROTOCOL_VERSION,
)

from rayagent.core.results import ToolResult
from rayagent.mcp.headers import NoHeaders
from rayagent.mcp.results import as_text
from rayagent.mcp.server import Server
from rayagent.mcp.transports import NotSent
from rayagent.tools.text import shorten
from rayagent.tools.uncertainty import failure_is_uncertain

# The library makes up the last two for an answer that it cannot read.
_UNCERTAIN_CODES = (CONNECTION_CLOSED, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, NotSent)


def of_call(server: Server, error: Exception, statuses: list[int]) -> ToolResult:
    # Later responses are to other requests, such as an attempt to resume the stream.
    status = statuses[0] if statuses else 0
    reason = _reason(server, error, status)
    if not status and isinstance(error.__cause__, _NEVER_SENT):
        text = f"The tool did not run. The {server} cannot be reached. {reason}"
        return ToolResult(text, "error")
    if status >= 400:
        uncertain = status >= 500 or status == 408
    elif isinstance(error, MCPError):
        uncertain = error.code in _UNCERTAIN_CODES or failure_is_uncertain(error.message)
    else:
        uncertain = True
    text = f"The call to the {server} failed. {reason}"
    return ToolResult(text, "uncertain" if uncertain else "error")


def needs_new_connection(error: Exception) -> bool:
    """Whether the server no longer accepts the session, the version or the list of tools in use."""
    return isinstance(error, SessionNotFoundError) or (
        isinstance(error, MCPError)
        and error.code in (HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION)
    )


def of_opening(
    server: Server, error: Exception, statuses: list[int], last_words: Iterable[str]
) -> str:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        reason = f"It gave no answer within its connect_timeout of {server.connect_timeout:g} s."
    else:
        reason = _reason(server, error, statuses[-1] if statuses else 0)
    said = " | ".join(dict.fromkeys(last_words))  # A command may have been started twice.
    return f"{reason} Its last words: {said}" if said else reason


def _reason(server: Server, error: Exception, status: int) -> str:
    if isinstance(cause := error.__cause__ or error, NoHeaders | NotSent):
        return str(cause)
    message = error.message if isinstance(error, MCPError) else f"{type(error).__name__}: {error}"
    if isinstance(error, MCPError) and error.data not in (None, "", {}):
        message = f"{message.rstrip('.')}: {as_text(error.data)}"  # Often the only explanation.
    if isinstance(error.__cause__, httpx2.ConnectError):
        message = f"{message}: {error.__cause__}"
    # Redacted first, because half of a secret would not be recognized.
    message = shorten(server.redact_with_address(message), 2000).rstrip(".")
    return f"HTTP {status}: {message}." if status >= 400 else f"{message}."
