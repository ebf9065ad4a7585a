"""Making text from users' code safe to store and to show."""

from collections.abc import Callable

from rayagent.core.text import valid_utf8
from rayagent.errors import RayAgentError

_MAX_ERROR_CHARACTERS = 4000


def shorten(text: str, length: int) -> str:
    return valid_utf8(text if len(text) <= length else f"{text[:length]}…")


def message_of(error: BaseException, redact: Callable[[str], str] = str) -> str:
    try:
        message = str(error)
    except Exception:
        return ""
    # Redacted first, because half of a secret would not be recognized.
    return shorten(redact(message), _MAX_ERROR_CHARACTERS)


def describe(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """An exception as a model gets it: the type and message, without a traceback."""
    message = message_of(error, redact)
    if isinstance(error, BaseExceptionGroup):
        parts = (describe(each, redact) for each in error.exceptions)
        message = shorten("; ".join(parts), _MAX_ERROR_CHARACTERS)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def explain(error: BaseException) -> str:
    """Our own errors are written for people, and need no type in front."""
    return error.message if isinstance(error, RayAgentError) else describe(error)
