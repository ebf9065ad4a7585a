"""Keeps secrets out of what the libraries log: URLs, and messages that a server sent."""

import logging
import re
from contextvars import ContextVar

import httpcore2  # noqa: F401  Its loggers must exist before the first connection is guarded.

from rayagent.mcp.server import MARK, Server

_LIBRARIES = ("mcp", "client", "httpx2", "httpcore2")  # "client" is the logger of mcp's session.
# The id gives access to the session. The libraries log it before any code here has seen it.
_SESSION_ID = re.compile(
    r"""(session ID: |mcp-session-id', b['"])[!-~]+?(?=['"]\)|\s|$)""", re.IGNORECASE
)
_server: ContextVar[Server] = ContextVar("server")


def guard(server: Server) -> None:
    """Holds for this task and those that it starts, and for no other user of the libraries."""
    _server.set(server)
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _LIBRARIES:
            logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    if server := _server.get(None):
        text = _SESSION_ID.sub(rf"\1{MARK}", record.getMessage())
        record.msg, record.args = server.redact_with_address(text), ()
        record.exc_info = None  # It can quote part of a secret, which nothing would recognize.
    return True
