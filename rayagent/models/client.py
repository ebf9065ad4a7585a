"""One attempt at a model call. Whether there is another is for the core to decide."""

import asyncio
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import httpx
import orjson

from rayagent.core.replies import Delta, Failure, Prompt, Reply
from rayagent.core.text import valid_utf8
from rayagent.errors import ConfigError
from rayagent.models import connections, sampling, text_calls
from rayagent.models.authentication import Authenticator
from rayagent.models.chat import token_ids
from rayagent.models.chat.reader import ChatReader
from rayagent.models.chat.request import chat_request
from rayagent.models.classify import classify
from rayagent.models.faults import Fault, ProviderError, malformed, not_a_reply, too_large
from rayagent.models.lenient_json import Json, as_object, parse
from rayagent.models.messages.reader import MessagesReader
from rayagent.models.messages.request import messages_path, messages_request
from rayagent.models.model import Model, streams
from rayagent.models.reader import Reader
from rayagent.models.responses.reader import ResponsesReader
from rayagent.models.responses.request import responses_request
from rayagent.models.sse import EventParser

_USAGE_WAIT_SECONDS = 2
"""A whole reply waits this long for the usage that follows it."""
_CLOSE_WAIT_SECONDS = 0.5
"""After the last event, the body gets this long to end, so that its connection can be reused."""
_ERROR_WAIT_SECONDS = 2
_MAX_ERROR_BYTES = 64 << 10
_MAX_QUOTE_CHARACTERS = 500


class _Protocol(NamedTuple):
    path: Callable[[Model], str]
    request: Callable[[Model, Prompt], Json]
    reader: Callable[[int, Callable[[Delta], None]], Reader]


_PROTOCOLS = {
    "chat": _Protocol(lambda _: "chat/completions", chat_request, ChatReader),
    "messages": _Protocol(messages_path, messages_request, MessagesReader),
    "responses": _Protocol(lambda _: "responses", responses_request, ResponsesReader),
}


async def call_model(model: Model, prompt: Prompt, emit: Callable[[Delta], None]) -> Reply:
    """Stream one reply from a resolved model. Whatever goes wrong is the reply's `failure`."""
    try:
        model = model.resolved({})
    except ConfigError as error:
        return Reply(failure=Failure("fatal", error.code, error.message))
    if model.tool_calls == "text" and prompt.tools:
        splitter = text_calls.Splitter(emit)
        reply = await _attempt(model, text_calls.without_native_calls(prompt), splitter.emit)
        return splitter.finish(reply)
    return await _attempt(model, prompt, emit)


async def _attempt(model: Model, prompt: Prompt, emit: Callable[[Delta], None]) -> Reply:
    attempt = _Attempt(model, prompt, emit)
    try:
        return await attempt.run()
    except Fault as named:
        fault = named
    except Exception as error:
        fault = Fault("fatal", "model_call_failed", "could not be called", _describe(error))
    reader = attempt.reader
    return Reply(
        str(reader.text), usage=reader.usage, failure=_report(fault, attempt.authenticator)
    )


def request_body(model: Model, prompt: Prompt) -> bytes:
    body = _PROTOCOLS[model.protocol or "chat"].request(model, prompt)
    body |= sampling.request_fields(model) | dict(model.extra_body)
    return orjson.dumps({name: value for name, value in body.items() if value is not None})


class _Attempt:
    def __init__(self, model: Model, prompt: Prompt, emit: Callable[[Delta], None]) -> None:
        protocol = _PROTOCOLS[model.protocol or "chat"]
        self.reader = protocol.reader(prompt.max_output_tokens, emit)
        self.authenticator = Authenticator(model)
        self._model = model
        self._token_ids = token_ids.Collector() if model.record_tokens else None
        if isinstance(self.reader, ChatReader):
            self.reader.token_ids = self._token_ids
        self._prompt = prompt
        self._url = f"{model.base_url}/{protocol.path(model)}"
        self._parser = EventParser()
        self._last_event: Json = {}
        # Far above what the output limit allows, even at one event a token.
        self._max_bytes = (32 << 20) + 1024 * prompt.max_output_tokens
        self._timeout = prompt.first_token_timeout
        if not streams(model) and self._timeout:  # The first token comes with the last.
            self._timeout += prompt.stall_timeout
        self._max_characters = (2 << 20) + 16 * prompt.max_output_tokens

    async def run(self) -> Reply:
        try:
            await self._exchange_at_most_twice()
        except ProviderError as error:
            about_ids = (
                self._token_ids and error.status in (400, 422) and token_ids.refusal(error.body)
            )
            raise about_ids or classify(error, self._model, self._prompt) from None
        except (TimeoutError, httpx.RequestError, OSError) as error:
            # Once the reply is whole, what becomes of its connection does not matter.
            if not self.reader.finish:
                raise self._interruption(error) from None
        if self.reader.finish:
            return await self._with_tokens(self.reader.reply())
        if self._parser.is_document:
            raise not_a_reply(str(self._last_event))
        raise Fault("transient", "stream_cut", "ended its stream without finishing", void=True)

    async def _exchange_at_most_twice(self) -> None:
        try:
            await self._exchange()
        except ProviderError as refusal:
            # With no status, the error came inside a reply, some of which may have been shown.
            if refusal.status == 400 and token_ids.VLLM_FLAG in str(refusal.body):
                without = {**self._model.extra_body, token_ids.VLLM_FLAG: None}
                self._model = replace(self._model, extra_body=without)
            elif not (refusal.status and self.authenticator.prepare_retry(refusal)):
                raise
            await self._exchange()

    async def _with_tokens(self, reply: Reply) -> Reply:
        if (collected := self._token_ids) is None or reply.broken_call:
            return reply
        if collected.is_llama_cpp:
            rendered = await self._ask("apply-template", request_body(self._model, self._prompt))
            text = {"content": rendered.get("prompt"), "add_special": True, "parse_special": True}
            collected.prompt = (await self._ask("tokenize", orjson.dumps(text))).get("tokens", [])
        return replace(reply, tokens=collected.checked(reply.usage), version=collected.version)

    async def _ask(self, route: str, body: bytes) -> Json:
        """One of llama.cpp's own routes."""
        url = f"{str(self._model.base_url).removesuffix('/v1')}/{route}"
        headers = {"content-type": "application/json"}
        try:
            async with (
                asyncio.timeout(self._prompt.stall_timeout),
                connections.request(self.authenticator, "POST", url, headers, body) as response,
            ):
                return as_object(parse(await response.aread())) if response.is_success else {}
        except (TimeoutError, httpx.RequestError, OSError) as error:
            raise Fault(
                "transient", "connection_lost", f"gave no /{route}", _describe(error)
            ) from None

    async def _exchange(self) -> None:
        headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",  # A compressing proxy would hold deltas back.
            "x-session-id": self._prompt.provider_session,
        }
        body = request_body(self._model, self._prompt)
        async with (
            asyncio.timeout(self._timeout or None) as deadline,
            connections.request(self.authenticator, "POST", self._url, headers, body) as response,
        ):
            if not response.is_success:
                deadline.reschedule(None)
                raise await _read_error(response)
            await self._read_stream(response, deadline)

    async def _read_stream(self, response: httpx.Response, deadline: asyncio.Timeout) -> None:
        reader, clock = self.reader, asyncio.get_running_loop().time
        size = 0
        async for chunk in response.aiter_bytes():
            if reader.ended:
                continue
            before = reader.progress, reader.finish, reader.ended
            self._read(self._parser.feed(chunk))
            size += len(chunk)
            if size > self._max_bytes or reader.progress > self._max_characters:
                raise too_large("far more than its output limit allows")
            if (reader.progress, reader.finish, reader.ended) != before:
                allowed = self._silence_allowed()
                deadline.reschedule(clock() + allowed if allowed else None)
        if not reader.ended:
            self._read(self._parser.close())

    def _read(self, events: Iterator[Json]) -> None:
        for event in events:
            self._last_event = event
            try:
                self.reader.read(event)
            except (AttributeError, LookupError, TypeError):
                raise malformed(str(event)) from None
            if self.reader.ended:
                return

    def _silence_allowed(self) -> float:
        if self.reader.ended:
            return _CLOSE_WAIT_SECONDS
        return _USAGE_WAIT_SECONDS if self.reader.finish else self._prompt.stall_timeout

    def _interruption(self, error: Exception) -> Fault:
        if isinstance(error, TimeoutError) and self.reader.progress:
            what = f"made no progress for {self._prompt.stall_timeout:g} s"
            return Fault("stalled", "stalled", what)
        if isinstance(error, TimeoutError):
            what = f"gave no output within {self._timeout:g} s"
            return Fault("first_token_timeout", "first_token_timeout", what)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            advice = "Check its base_url, and that the server is running."
            return Fault("transient", "unreachable", "is unreachable", _describe(error), advice)
        return Fault("transient", "connection_lost", "dropped the connection", _describe(error))


async def _read_error(response: httpx.Response) -> ProviderError:
    data = await connections.read_at_most(response, _MAX_ERROR_BYTES, _ERROR_WAIT_SECONDS)
    try:
        body = parse(data.strip().removeprefix(b"data:"))
    except ValueError:
        body = data.decode(errors="replace")
    return ProviderError(body, response.status_code, response.headers)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _report(fault: Fault, authenticator: Authenticator) -> Failure:
    # Redacted first, so that no cut leaves a part of a key.
    quote, model = _one_short_line(authenticator.redact(fault.quote)), authenticator.model
    what = f"The model {model.name!r} at {model.base_url} {fault.what}"
    message = f"{what}: {quote}" if quote else what
    message = f"{message.removesuffix('.')}. {fault.advice}".rstrip()
    return Failure(
        fault.reason,
        fault.code,
        message,
        fault.retry_after,
        fault.void,
        fault.overloaded,
        fault.suspicion,
    )


def _one_short_line(quote: str) -> str:
    quote = quote[:_MAX_ERROR_BYTES].strip()
    if quote.startswith("<"):
        title = re.search(r"<title>([^<]+)", quote, re.IGNORECASE)
        quote = f"an HTML page titled {title[1].strip()!r}" if title else "an HTML page"
    quote = " ".join(quote.split())
    if len(quote) > _MAX_QUOTE_CHARACTERS:
        quote = quote[:_MAX_QUOTE_CHARACTERS] + "…"
    return "".join(filter(str.isprintable, valid_utf8(quote)))
