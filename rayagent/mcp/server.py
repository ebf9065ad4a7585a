"""Where an MCP server is, and which parts of its address are secret."""

import math
import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rayagent.core import redaction
from rayagent.errors import ConfigError
from rayagent.mcp.headers import VALID_VALUE, Headers, HeaderSource, ValueFunctions, source_of

Pairs = tuple[tuple[str, str], ...]

MARK = "[redacted]"

_URL = re.compile(r"https?://[^\s/?#]+\S*")
_CREDENTIAL_WORD = re.compile(
    "auth|bearer|cert|cookie|cred|dsn|hook|jwt|key|licen[cs]e|login|mnemonic|pass|phrase|private|pw"
    "|salt|secret|seed|session|sign|token|(?<![a-z])(code|otp|pat|pin|sid|sk)(?![a-z])",
    re.IGNORECASE,
)
_SETTING_NAME = re.compile(
    "(.*_)?(env|environment|stage|mode|level|format|region|zone|tz|timezone|lang|language|locale"
    "|host|hostname|url|endpoint|org|project|repo|repository|branch|bucket|namespace)",
    re.IGNORECASE,
)
_BARE_ADDRESS = re.compile(r"(?:https?://)?([\w.-]+)(?::\d{1,5})?(?:/api)?(?:/v\d)?/?")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{0,13}|[A-Z]{1,14}|[0-9]{1,5}|[a-z][0-9]")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SHORTEST_TOKEN = 16


class Unreachable(Exception):
    """No connection could be made, so nothing was sent. The message holds no secret."""


@dataclass(frozen=True, repr=False)
class Server:
    """Equal servers share a connection."""

    command: tuple[str, ...]
    env: Pairs
    cwd: str | None
    url: str
    headers: Pairs
    connect_timeout: float
    header_source: HeaderSource | None = None
    """Adds to `headers`."""

    def __repr__(self) -> str:
        # Arguments, and the rest of a URL, often hold credentials.
        host = urlsplit(self.url).netloc.rpartition("@")[2]
        return f"MCP server {host or Path(self.command[0]).name!r}"

    def redact(self, text: str, *, settings_too: bool = False) -> str:
        """Servers quote the credentials that they refuse."""
        return redaction.redact(text, self._secrets(settings_too), MARK)

    def redact_with_address(self, text: str) -> str:
        """Logs and errors need only the host, so they lose the URL's short and plain parts too."""
        url = urlsplit(self.url)
        parts = [url.netloc.rpartition("@")[0], url.password or "", url.path.strip("/"), url.query]
        parts += _unusual_parts(self.url)
        secrets = (*self._secrets(settings_too=False), *parts, *map(unquote, parts))
        return redaction.redact(text, secrets, MARK)

    def _secrets(self, settings_too: bool) -> Iterator[str]:
        # Results are redacted too, and a short value would be struck from data that is no secret.
        shortest = redaction.SHORTEST_UNMISTAKABLE
        return (each for each in self._credentials(settings_too) if len(each) >= shortest)

    def _credentials(self, settings_too: bool) -> Iterator[str]:
        for part in _credentials_in_url(self.url):
            yield from (part, unquote(part))
        for name, value in self.env:
            if settings_too or not _is_setting(name, value):
                yield from (value, *value.splitlines())
        returned = self.header_source.returned if self.header_source else ()
        for name, value in (*self.headers, *returned):
            yield from redaction.secrets_in_header(name, value)


def locate(
    command: Sequence[str | os.PathLike[str]] | None,
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    url: str | None,
    headers: Headers | None,
    connect_timeout: float,
) -> Server:
    """A server from what the user gave. No error quotes a value."""
    if bool(command) == bool(url):
        raise ConfigError("mcp_tools takes either command=[...] for stdio, or url= for HTTP.")
    if command and headers:
        raise ConfigError("headers= goes with url=. Give a command its credentials in env=.")
    if url and (env or cwd):
        raise ConfigError("env= and cwd= go with command=. Give a URL its credentials in headers=.")
    if command and not _is_command(command):
        raise ConfigError('command= must be a list of strings, such as ["python", "server.py"].')
    if url and not _is_url(url):
        raise ConfigError("url= must look like https://host/mcp or http://host:8000/mcp.")
    if not (isinstance(connect_timeout, int | float) and 0 < connect_timeout < math.inf):
        raise ConfigError(f"connect_timeout= must be seconds above zero, not {connect_timeout!r}.")
    fixed, header_source = _split(headers)
    server = Server(
        command=tuple(os.fspath(word) for word in command or ()),
        env=_pairs("env", env),
        cwd=os.fspath(cwd) if cwd else None,
        url=url or "",
        headers=_pairs("headers", fixed),
        connect_timeout=connect_timeout,
        header_source=header_source,
    )
    for name, value in server.headers:
        if not VALID_VALUE.fullmatch(value):
            raise ConfigError(
                f"headers[{name!r}] must be one line of ASCII with no space around it. Strip it."
            )
    return server


def _credentials_in_url(address: str) -> Iterator[str]:
    url = urlsplit(address)
    user, password = url.username or "", url.password or ""
    yield from (url.query, password or user)
    if user or password:
        yield b64encode(unquote(f"{user}:{password}").encode()).decode()  # As it is sent.
    items = url.query.split("&")
    for _, _, value in (item.partition("=") for item in items):
        yield from (value, value.replace("+", " "))
    # Hosted servers often have a token in the path. But names and ids are common there too, and
    # the model may need to read those in a result.
    for part in _unusual_parts(address):
        if len(part) >= _SHORTEST_TOKEN and not _UUID.fullmatch(part):
            yield part


def _unusual_parts(address: str) -> Iterator[str]:
    url = urlsplit(address)
    flags = (item for item in url.query.split("&") if "=" not in item)
    for part in (url.username or "", *url.path.split("/"), *flags):
        yield from (each for each in (part, part.partition("=")[2]) if not _is_plain(each))


def _is_plain(text: str) -> bool:
    """Whether it is only short words and numbers, which a generated token is not."""
    return all(map(_PLAIN_WORD.fullmatch, re.split(r"[_./-]", text))) and _has_few_digits(text)


def _has_few_digits(text: str) -> bool:
    return sum(map(str.isdigit, text)) < redaction.SHORTEST_UNMISTAKABLE


def _is_setting(name: str, value: str) -> bool:
    """Whether a variable is plainly no secret, as a region or a folder. In doubt it is one.

    A password can be plain words, so the value alone cannot tell. The name must say so too.
    """
    if _CREDENTIAL_WORD.search(name):
        return False
    if value.startswith("/") and os.access(value, os.F_OK):
        return True
    words = address[1] if (address := _BARE_ADDRESS.fullmatch(value)) else value
    return (
        bool(_SETTING_NAME.fullmatch(name))
        and not ("/" in words and "." in words)  # The path of a URL can be what grants access.
        and _is_plain(words)
        and _has_few_digits(value)
        and not _CREDENTIAL_WORD.search(value)
    )


def _split(headers: Headers | None) -> tuple[Mapping[str, Any] | None, HeaderSource | None]:
    """The headers that never change, and the source of the others."""
    if not isinstance(headers, Mapping):
        return (None, source_of(headers)) if callable(headers) else (headers, None)
    fixed = {name: value for name, value in headers.items() if not callable(value)}
    functions = tuple((name, value) for name, value in sorted(headers.items()) if callable(value))
    return fixed, source_of(ValueFunctions(functions)) if functions else None


def _is_command(command: object) -> bool:
    return isinstance(command, list | tuple) and all(
        isinstance(word, str | os.PathLike) for word in command
    )


def _is_url(url: str) -> bool:
    try:
        return bool(_URL.fullmatch(url)) and urlsplit(url).port != 0
    except (TypeError, ValueError):
        return False


def _pairs(option: str, values: Mapping[str, str] | None) -> Pairs:
    if not isinstance(values, Mapping | None):
        raise ConfigError(f"{option}= must be a dict of names and strings.")
    for name, value in (values or {}).items():
        if not isinstance(value, str):
            raise ConfigError(f"{option}[{name!r}] must be a string, not {type(value).__name__}.")
    return tuple(sorted((values or {}).items()))
