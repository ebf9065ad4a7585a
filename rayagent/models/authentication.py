"""Putting a model's credentials on a request, and keeping them out of what comes back."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager

import httpx

from rayagent.core import redaction
from rayagent.errors import ConfigError
from rayagent.models import clouds
from rayagent.models.credentials import RotatingKey
from rayagent.models.faults import Fault, ProviderError
from rayagent.models.model import Model, provider_of

_PUBLIC_HEADERS = {
    *("accept-encoding", "anthropic-version", "content-length", "content-type", "host"),
    *("user-agent", "x-amz-date", "x-session-id"),
}

_take_one_header: set[str | None] = set()
"""The base URLs that have refused a key in two headers, as a gateway to Bedrock does."""


class Authenticator:
    """Identifies the requests of one attempt, and remembers every secret that they carried."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.auth = _Watched(model.auth, self) if model.auth else None
        self._key = model._cloud.key if isinstance(model._cloud, clouds.Google) else model.api_key
        self._token = ""
        self._sent_both = False
        self._secrets: set[str] = set()

    async def request(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> httpx.Request:
        model = self.model
        with _fetching("its token"):
            self._token = await self._key() if isinstance(self._key, RotatingKey) else ""
        headers = self._usual_headers(self._token or str(self._key or "")) | headers
        message = httpx.Request(
            method,
            url,
            params=model.query or None,
            headers=headers | {**model.headers},
            content=body,
        )
        if isinstance(aws := model._cloud, clouds.Aws):
            with _fetching("AWS credentials"):
                signed = await asyncio.to_thread(aws.sign, method, str(message.url), body or b"")
            message.headers.update(signed)
        self.note(message)
        return message

    def prepare_retry(self, refusal: ProviderError) -> bool:
        """Prepares for the refused request to be sent once more, if that may help."""
        wording = str(refusal.body).lower()
        if self._sent_both and "x-api-key" in wording and re.search(r"\bboth\b|only one", wording):
            _take_one_header.add(self.model.base_url)
            return True
        if refusal.status not in (401, 403):  # AWS answers an expired token with 403.
            return False
        if isinstance(aws := self.model._cloud, clouds.Aws):
            aws.forget()
            return True
        if isinstance(self._key, RotatingKey):
            self._key.forget(self._token)
            return True
        return False

    def note(self, message: httpx.Request) -> None:
        for name, value in message.headers.multi_items():
            if name not in _PUBLIC_HEADERS:
                self._secrets.update(redaction.secrets_in_header(name, value))
        self._secrets.update(value for _, value in message.url.params.multi_items())
        if isinstance(aws := self.model._cloud, clouds.Aws):
            self._secrets.add(aws.access_key or "")

    def redact(self, text: str) -> str:
        return redaction.redact(text, self._secrets, "[key]")

    def _usual_headers(self, key: str) -> dict[str, str]:
        model, headers = self.model, {"user-agent": "rayagent"}
        provider, is_messages = provider_of(model), model.protocol == "messages"
        if is_messages and provider != "vertex":
            headers["anthropic-version"] = "2023-06-01"
        # Anthropic looks for x-api-key. Other servers that speak Messages look for either header,
        # so they get both, but Bedrock refuses that.
        as_api_key = is_messages and provider not in ("bedrock", "vertex")
        as_bearer = not as_api_key or not (
            model.host == "api.anthropic.com" or model.base_url in _take_one_header
        )
        self._sent_both = bool(key) and as_api_key and as_bearer
        if key and as_api_key:
            headers["x-api-key"] = key
        if key and as_bearer:
            headers["authorization"] = f"Bearer {key}"
        return headers


class _Watched(httpx.Auth):
    """The user's `auth`. What it adds to a request is secret too, and so are its exceptions."""

    def __init__(self, auth: httpx.Auth, authenticator: Authenticator) -> None:
        self._auth, self._authenticator = auth, authenticator

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            response = None
            while True:
                with _fetching("its credentials from auth"):
                    try:
                        request = await (anext(flow) if response is None else flow.asend(response))
                    except StopAsyncIteration:
                        return
                self._authenticator.note(request)
                response = yield request


@contextmanager
def _fetching(what: str) -> Iterator[None]:
    """Only the type of a foreign exception is told, since its message may quote a secret."""
    try:
        yield
    except ConfigError as error:
        code = "missing_key" if error.code == "missing_key" else "bad_key"
        raise Fault("fatal", code, f"could not get {what}", error.message) from None
    except Exception as error:
        cause = f"that raised {type(error).__name__}"
        raise Fault("transient", "credentials_failed", f"could not get {what}", cause) from None
