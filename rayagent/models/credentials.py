"""How a model's server knows the caller. All of it is secret, so none of it is stored or shown."""

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayagent.errors import ConfigError

FetchKey = Callable[[], str | Awaitable[str]]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class RotatingKey:
    """The token that a function last gave. Each process fetches its own."""

    def __init__(self, fetch: FetchKey) -> None:
        self._fetch = fetch
        self._token = ""
        self._fetching: asyncio.Task[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RotatingKey, (self._fetch,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RotatingKey) and self._fetch == other._fetch

    async def __call__(self) -> str:
        if self._token:
            return self._token
        # Calls that start together, or are refused together, share one fetch.
        fetching, loop = self._fetching, asyncio.get_running_loop()
        if fetching is None or fetching.done() or fetching.get_loop() is not loop:
            fetching = self._fetching = loop.create_task(self._renew())
        try:
            return await asyncio.shield(fetching)
        except asyncio.CancelledError:
            self._fetching = None  # It may hang, and later calls must not wait for it.
            raise

    def forget(self, refused: str) -> None:
        if self._token == refused:  # Otherwise another call has renewed it already.
            self._token = ""

    async def _renew(self) -> str:
        value = await asyncio.to_thread(self._fetch)
        value = await value if inspect.isawaitable(value) else value
        if not (token := check_key("What the api_key function returns", value)):
            raise ConfigError("The api_key function must return the token, and returned nothing.")
        self._token = token
        return token


@dataclass(frozen=True, repr=False)
class Credentials:
    """The secret settings of a `Model`, under the same names."""

    api_key: str | FetchKey | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    auth: Any = None
    client_cert: tuple[str, ...] | None = None

    @property
    def has_code(self) -> bool:
        return callable(self.api_key) or self.auth is not None

    @property
    def replaces_key(self) -> bool:
        """Whether the caller is identified by other means, so that no key is looked for."""
        return self.auth is not None or any(name in self.headers for name in _KEY_HEADERS)

    @property
    def values(self) -> list[Any]:
        """Its plain data as JSON. A lone key stands alone, as in the ids that journals hold."""
        others = [self.headers, self.query, self.client_cert]
        key = None if callable(self.api_key) else self.api_key
        return [key, *others] if any(others) else [key]

    def over(self, base: "Credentials") -> "Credentials":
        """These, with what they leave unsaid taken from `base`."""
        identified = self if self.api_key or self.replaces_key else base
        headers = {
            name: value
            for name, value in base.headers.items()
            if identified is base or name not in _KEY_HEADERS
        }
        return Credentials(
            identified.api_key,
            {**headers, **self.headers},
            {**base.query, **self.query},
            identified.auth,
            self.client_cert or base.client_cert,
        )


# No message below quotes a value.


def check_key(setting: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value.strip()):
        raise ConfigError(f"{setting} must be one line of ASCII text. Copy the key again.")
    return value.strip() or None


def check_api_key(value: object) -> str | RotatingKey | None:
    if isinstance(value, RotatingKey):
        return value
    return RotatingKey(value) if callable(value) else check_key("api_key", value)


def check_headers(value: object) -> dict[str, str]:
    headers = {}
    for name, text in check_strings("headers", value).items():
        if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING_HEADERS:
            raise ConfigError("headers has a name that cannot be set. Use one such as 'x-team'.")
        headers[name.lower()] = check_key(f"headers[{name!r}]", text) or ""
    return headers


def check_strings(setting: str, value: object) -> dict[str, str]:
    pairs = {} if value is None else value
    if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for name in pairs):
        raise ConfigError(f"{setting} must be a dict of names and strings.")
    for name, text in pairs.items():
        if not isinstance(text, str):
            raise ConfigError(f"{setting}[{name!r}] must be a string, not {type(text).__name__}.")
    return dict(pairs)


def check_auth(value: object) -> object:
    if value is not None:
        import httpx  # Session actors start without it.

        if not isinstance(value, httpx.Auth):
            raise ConfigError(
                f"auth must be an instance of httpx.Auth, not a {type(value).__name__}. "
                "A token, or a function that fetches one, goes in api_key."
            )
    return value


def check_client_cert(value: object) -> tuple[str, ...] | None:
    """Paths become absolute, since a worker has another working directory."""
    if value is None:
        return None
    parts: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not 1 <= len(parts) <= 3 or not all(isinstance(each, str | os.PathLike) for each in parts):
        raise ConfigError(
            "client_cert must be the path of a PEM file, or (certificate, key), or "
            "(certificate, key, password)."
        )
    return (*(str(Path(each).expanduser().absolute()) for each in parts[:2]), *parts[2:])
