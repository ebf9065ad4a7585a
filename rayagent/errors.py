"""What can go wrong. A subclass exists only where callers react differently."""

from typing import Any


class RayAgentError(Exception):
    """The base of every error. `code` is stable; the message names the cause and the remedy."""

    code = "error"

    def __init__(self, message: str = "", *, code: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.details = details


class ConfigError(RayAgentError):
    """An agent, tool, model or store is set up wrongly. Fix the code or the environment."""

    code = "bad_config"


class InvalidInput(RayAgentError):
    """The request is malformed or past a limit. Sending it again will not help."""

    code = "invalid_input"


class NotFound(RayAgentError):
    """There is no such agent, session, turn, call or file."""

    code = "not_found"


class Conflict(RayAgentError):
    """The request contradicts what the session has stored or is doing."""

    code = "conflict"


class Unavailable(RayAgentError):
    """The request cannot be served now. Send it again after `retry_after` seconds."""

    code = "unavailable"

    def __init__(
        self, message: str = "", *, code: str | None = None, retry_after: float = 1, **details: Any
    ) -> None:
        super().__init__(message, code=code, **details)
        self.retry_after = retry_after


class JournalError(RayAgentError):
    """One session's journal is damaged or too new to read. An operator has to look."""

    code = "journal_damaged"


class OutcomeUnknown(RayAgentError):
    """Raise this in a tool whose request may or may not have taken effect."""

    code = "outcome_unknown"


class ModelRetry(RayAgentError):
    """Raise this in `after_reply` to have the model write another reply. It is told the message."""

    code = "model_retry"
