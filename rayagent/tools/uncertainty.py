"""Which failures could follow a delivered request, and so leave a write's outcome unknown.

Types and statuses decide first, and phrases only when those say nothing. Types are known by
name, so that no client library has to be imported.
"""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from rayagent.errors import OutcomeUnknown
from rayagent.tools.text import message_of

_NEVER_DELIVERED = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),  # standard library
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),  # httpx, requests
    *("ConnectTimeoutError", "NewConnectionError", "EndpointConnectionError"),  # urllib3, botocore
    *("ClientConnectorError", "ConnectionTimeoutError"),  # aiohttp
}
_INTERRUPTED = {
    *("TimeoutError", "TimeoutExpired", "CancelledError", "KeyboardInterrupt"),  # standard library
    *("BrokenPipeError", "ConnectionAbortedError", "ConnectionResetError"),
    *("BadStatusLine", "IncompleteRead", "SMTPServerDisconnected", "SSLEOFError"),
    *("TimeoutException", "NetworkError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("Timeout", "ChunkedEncodingError", "ContentDecodingError"),  # requests
    *("ReadTimeoutError", "ConnectionClosedError", "ResponseStreamingError"),  # botocore
    *("ServerConnectionError", "ClientPayloadError"),  # aiohttp
    "DeadlineExceeded",  # Google's clients
    *("MemoryError", "SystemExit"),  # These can strike at any line.
}
_UNREADABLE_REPLY = {
    *("JSONDecodeError", "UnicodeDecodeError", "BadGzipFile"),  # standard library, orjson, requests
    *("ExpatError", "XMLSyntaxError"),  # XML
    "DecodeError",  # urllib3, protobuf, msgspec
    "ContentTypeError",  # aiohttp
    "ResponseParserError",  # botocore
    "APIResponseValidationError",  # OpenAI's and Anthropic's clients
}
# The errors of pydantic and ElementTree do not tell a reply from a request. These functions do.
_READERS = {"model_validate", "model_validate_json", "validate_json", "XML"}
# These wrap a refused connection as well as a dropped one, so their cause has the last word.
_WRAPPERS = {"ConnectionError", "APIConnectionError", "APITimeoutError", "ClientOSError"}

_STATUS_FIELDS = ("status_code", "statusCode", "http_status", "status", "code")
_MESSAGE_FIELDS = ("error", "message", "detail", "reason", "code", "type", "content", "text")
_MAX_CHARACTERS = 4000

_STATUS_PHRASE = re.compile(
    r"(?:\bHTTP(?:/[\d.]+)?(?:\ error)? | \bstatus(?:[ _]code)? | \berror\ code | ^error(?!:))"
    r"[ :=]+ ([45]\d\d) \b (?![.,]\d)",
    re.IGNORECASE | re.VERBOSE,
)
_CONNECT_TIMEOUT_PHRASE = re.compile(r"\bconnect(ing)? time(d )?out\b", re.IGNORECASE)
_INTERRUPTED_PHRASE = re.compile(
    r"""
    \b timed[ _-]out \b
    | \b (request|read|write|response|gateway|socket|upstream|connection|network) [ _-]? timeout \b
      (?! \ (must|should|is|cannot) \b)
    | \b timeout \ (after|while|waiting|exceeded|expired|occurred|of\ \S+\ exceeded) \b
    | ^ ((error|failed) [^:]* : \s*)? (timeout|TimeoutError) \s* ([.:] | $)
    | \b deadline [ _] exceeded \b
    | \b connection \ (was\ )? (reset|aborted|closed|lost|dropped) \b
    | \b (lost\ connection | closed\ (the\ )?connection | server\ disconnected) \b
    | \b (broken\ pipe | socket\ hang\ up | ECONNRESET | ECONNABORTED | ETIMEDOUT | EPIPE) \b
    | \b (internal\ server\ error | bad\ gateway | service\ unavailable | 5\d\d\ server\ error) \b
    | \b outcome \ (is\ )? unknown \b
    """,
    re.IGNORECASE | re.VERBOSE,
)
TEST_REPORT = re.compile(
    r"""
    ^ (?: =+\ (?: test\ session\ starts | FAILURES | ERRORS )\ =+                    # pytest
        | (?: (?: FAILED | ERROR )\ )? \S+\.py::\w
        | (?: FAILED | ERROR )\ (?: \S*/ )? test_\w
        | (?: FAIL | ERROR ):\ test\w*\ \(                                           # unittest
        | ---\ FAIL:\ Test                                                           # Go
        | \ ? FAIL\ +\S+\.(?: test | spec )\.                                        # Jest, Vitest
    )
    (?s: .*? )
    (?: ^ (?: =*\ ? \d+\ (?: passed | failed | errors? ) | Ran\ \d+\ tests? | Tests: ) .* | \Z )
    """,
    re.MULTILINE | re.VERBOSE,
)
"""From a line that only a test runner writes, to the runner's summary or the end of the text.

Words such as "2 passed" are not enough, since a real failure can have them too.
"""


def exception_is_uncertain(error: BaseException) -> bool:
    chain = list(_causes(error))
    wrapped = False
    for link in chain:
        if isinstance(link, BaseExceptionGroup):
            return any(map(exception_is_uncertain, link.exceptions))
        if isinstance(link, OutcomeUnknown):
            return True
        types = {kind.__name__ for kind in type(link).__mro__}
        if types & _NEVER_DELIVERED:
            return False
        if status := _status_of(link):
            return _is_uncertain_status(status)
        if types & (_INTERRUPTED | _UNREADABLE_REPLY) or _raised_in(link) in _READERS:
            return True
        wrapped = wrapped or bool(types & _WRAPPERS)
    # A validation error quotes its input, which can say anything.
    worded = (link for link in chain if type(link).__name__ != "ValidationError")
    return wrapped or any(_is_uncertain_text(message_of(link)) for link in worded)


def failure_is_uncertain(failure: str | dict[str, Any]) -> bool:
    """For a value that a tool returned and that is taken to be a failure."""
    if isinstance(failure, dict):
        for part in (failure, failure.get("error")):
            if isinstance(part, dict) and (status := _first_status(map(part.get, _STATUS_FIELDS))):
                return _is_uncertain_status(status)
    # The timeouts in a report of tests are those of the tests, and not of the call that ran them.
    return any(_is_uncertain_text(TEST_REPORT.sub("", each)) for each in _messages(failure))


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        # urllib, urllib3 and requests keep the cause in `reason` or among the arguments.
        context = None if link.__suppress_context__ else link.__context__
        candidates = (link.__cause__, _attribute(link, "reason"), *link.args, context)
        link = next((cause for cause in candidates if isinstance(cause, BaseException)), None)


def _raised_in(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames[-1].f_code.co_name if frames else ""


def _status_of(error: BaseException) -> int | None:
    if isinstance(error, SystemExit):  # Its `code` is no HTTP status.
        return None
    response = _attribute(error, "response")
    if isinstance(response, dict):  # botocore
        metadata = response.get("ResponseMetadata")
        return _first_status([isinstance(metadata, dict) and metadata.get("HTTPStatusCode")])
    return _first_status(
        _attribute(holder, name) for holder in (error, response) for name in _STATUS_FIELDS
    )


def _attribute(holder: object, name: str) -> Any:
    with suppress(Exception):  # A property can raise anything.
        return getattr(holder, name)
    return None


def _first_status(candidates: Iterable[Any]) -> int | None:
    return next((c for c in candidates if isinstance(c, int) and 400 <= c < 600), None)


def _is_uncertain_status(status: int) -> bool:
    return status >= 500 or status == 408


def _messages(failure: Any) -> Iterator[str]:
    """The parts that describe the failure, as opposed to data that came with it."""
    if isinstance(failure, str):
        yield failure
    elif isinstance(failure, list):
        for item in failure:
            yield from _messages(item)
    elif isinstance(failure, dict):
        for name in _MESSAGE_FIELDS:
            yield from _messages(failure.get(name))


def _is_uncertain_text(text: str) -> bool:
    text = text[:_MAX_CHARACTERS].strip()
    if status := _STATUS_PHRASE.search(text):
        return _is_uncertain_status(int(status[1]))
    return _INTERRUPTED_PHRASE.search(_CONNECT_TIMEOUT_PHRASE.sub("", text)) is not None
