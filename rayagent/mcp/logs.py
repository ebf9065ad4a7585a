"""Supervision secrets out of what the libraries log: URLs, and messages that a server sent."""

import logging
from contextvars import ContextVar

from rayagent.mcp.server import Server

_LIBRARIES = ("mcp", "client", "httpx2", "httpcore2")  # "client" is the logger of mcp's session.
_server: ContextVar[Server] = ContextVar("server")


def guard(server: Server) -> None:
    """Holds for this task and those that it starts, and for no other user of the libraries."""
    _server.set(server)
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _LIBRARIES:
            logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    if server := _server.get(None):
        record.msg, record.args = server.redact(record.getMessage()), ()
        record.exc_info = None  # It can quote part of a secret, which nothing would recognize.
    return True
