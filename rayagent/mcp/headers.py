"""Headers that come from a function, because they expire."""

import asyncio
import re
import secrets
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rayagent.tools import threads

HeaderValue = str | Callable[[], str | Awaitable[str]]
Headers = Mapping[str, HeaderValue] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]

VALID_VALUE = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_VALID_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")

_sources: list["HeaderSource"] = []
_finding = threading.Lock()


class NoHeaders(Exception):
    """The function gave none that can be sent. The message holds no secret."""


class HeaderSource:
    """A function and what it returned. A process has one for each function: see `source_of`."""

    def __init__(self, function: Callable[[], Any], identity: str) -> None:
        self.function = function
        self.identity = identity
        self.returned = frozenset[tuple[str, str]]()
        """Every header so far. An expired token is still a secret."""
        self._latest: asyncio.Task[dict[str, str] | NoHeaders] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return source_of, (self.function, self.identity)

    async def get(self, timeout: float, refused: dict[str, str] | None = None) -> dict[str, str]:
        """The cached headers, or new ones if those are the ones that a server has `refused`."""
        latest = self._latest
        if latest is None or (
            latest.done() and (latest.result() is refused or isinstance(latest.result(), NoHeaders))
        ):
            latest = self._latest = asyncio.create_task(self._fetch(timeout))
        # Other requests wait for the same task, so cancelling this one must not stop it.
        outcome = await asyncio.shield(latest)
        if isinstance(outcome, NoHeaders):
            raise outcome
        return outcome

    async def _fetch(self, timeout: float) -> dict[str, str] | NoHeaders:
        try:
            async with asyncio.timeout(timeout) as deadline:
                headers = await threads.call(self.function)
        except BaseException as error:
            if deadline.expired():
                return NoHeaders(
                    f"The headers= function did not return within connect_timeout, {timeout:g} s."
                )
            return NoHeaders(
                f"The headers= function raised {type(error).__name__}. The message is left out, "
                "since it may hold a secret: call the function yourself to read it."
            )
        if not (isinstance(headers, Mapping) and all(map(_is_header, headers.items()))):
            return NoHeaders(
                "The headers= function must return a dict of names and strings, each one line of "
                "ASCII with no space around it."
            )
        self.returned |= frozenset(headers.items())
        return dict(headers)


@dataclass(frozen=True, repr=False)
class ValueFunctions:
    """One function for the headers, made of functions for single values."""

    functions: tuple[tuple[str, Callable[[], Any]], ...]

    async def __call__(self) -> dict[str, Any]:
        return {name: await threads.call(function) for name, function in self.functions}


def source_of(function: Callable[[], Any], identity: str | None = None) -> HeaderSource:
    """Unpickled copies of a closure do not compare equal, so `identity` travels with them."""
    with _finding:
        for source in _sources:
            if source.identity == identity or source.function == function:
                return source
        _sources.append(HeaderSource(function, identity or secrets.token_hex(8)))
        return _sources[-1]


def _is_header(header: tuple[Any, Any]) -> bool:
    match header:
        case str(name), str(value):
            return bool(_VALID_NAME.fullmatch(name) and VALID_VALUE.fullmatch(value))
    return False
