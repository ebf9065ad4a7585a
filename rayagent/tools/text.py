"""Making text from users' code safe to store and to show."""

from rayagent.core.text import valid_utf8

_MAX_ERROR_CHARACTERS = 4000


def shorten(text: str, length: int) -> str:
    return valid_utf8(text if len(text) <= length else f"{text[:length]}…")


def message_of(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        return ""
    return shorten(message, _MAX_ERROR_CHARACTERS)


def describe(error: BaseException) -> str:
    """An exception as a model gets it: the type and message, without a traceback."""
    message = message_of(error)
    if isinstance(error, BaseExceptionGroup):
        message = shorten("; ".join(map(describe, error.exceptions)), _MAX_ERROR_CHARACTERS)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
