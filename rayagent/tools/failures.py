"""Guessing whether a returned value reports the failure of its own call.

A wrong guess counts against the turn's budget for failures, and can make a write unknown. So data
that is merely about errors, such as a measurement, a title or a log, is a success.

Missing a timeout costs more, since the model may then repeat a write. So a value that only might be
a failure, and that also speaks of a timeout or the like, is `ambiguous`.
"""

import re
from typing import Any

from rayagent.core.results import ResultStatus
from rayagent.tools.uncertainty import TEST_REPORT, failure_is_uncertain

_FAILURE_TEXT = re.compile(
    r"""
    (?: error | failed ) (?:
        \s* [.!]* $
      | (?: \ ? [(\[] [\w\ .-]+ [)\]] | \ code | \ [a-z]*\d+ )? \ ? (?: : | ! | \.\s | -\  )
        (?! \s* [\d.]+ \s* (?: $ | [%,;|\n] ) )    # "Failed: 0, passed: 9" is a count.
        (?! [\w.]+ : \S )                          # "ERROR:root:text" is a line of a log.
      | \ (?: to | with | while | when | because | due | during | after | on | at | from ) \b
      | \ [45]\d\d \b
    )
    | error (?: \ code )? :? \ [45]\d\d \b (?! [.,]\d )
    | error \ (?: occurred | in\ [^:\n]+: )
    | error \ (?! handling | logging | reporting | tracking ) \w+ing \b
    | failed \ \w+ing \b [^:\n]* :
    """,
    re.IGNORECASE | re.VERBOSE,
)
_POSSIBLE_FAILURE_TEXT = re.compile(r"(error|failed)(?![\w-]|\.\w)", re.IGNORECASE)
_NO_ERROR = re.compile(r"none|null|false|no|ok|success|no errors?|n/a|nan|-?inf|[-+\d.e%]*", re.I)
_DESCRIBING_FIELDS = ("message", "msg", "code", "status", "type", "reason", "detail")


def guess_status(content: Any) -> ResultStatus:
    if isinstance(content, dict):
        failed = _has_failed(content)
        may_have_failed = content.get("error") not in (None, False, "")
    elif isinstance(content, str):
        text = content.strip()
        failed = bool(_FAILURE_TEXT.match(text)) and not TEST_REPORT.match(text)
        may_have_failed = bool(_POSSIBLE_FAILURE_TEXT.match(text))
    else:
        return "ok"
    if failed:
        return "uncertain" if failure_is_uncertain(content) else "error"
    return "ambiguous" if may_have_failed and failure_is_uncertain(content) else "ok"


def _has_failed(result: dict[str, Any]) -> bool:
    verdicts = (result.get("ok"), result.get("success"))
    if any(each is False for each in verdicts) or result.get("isError") is True:
        return True
    return not any(each is True for each in verdicts) and _describes_an_error(result.get("error"))


def _describes_an_error(error: Any) -> bool:
    match error:
        case bool():
            return error
        case int():
            return 400 <= error < 600
        case str():
            return _NO_ERROR.fullmatch(error.strip()) is None
        case list():
            return any(_describes_an_error(each) for each in error if not isinstance(each, int))
        case {"code": 0}:
            return False
        case dict():
            has_fields = any(error.get(name) for name in _DESCRIBING_FIELDS)
            return has_fields or _describes_an_error(list(error.values()))
    return False
