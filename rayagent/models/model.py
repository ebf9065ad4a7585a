"""Which model to call, where, and how. Cheap to import, and safe to send to a worker."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, get_args
from urllib.parse import urlsplit

from rayagent.errors import ConfigError
from rayagent.models import clouds, credentials, names, providers
from rayagent.models.credentials import Credentials, FetchKey
from rayagent.models.prices import Prices
from rayagent.models.providers import Protocol

if TYPE_CHECKING:
    import httpx

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ToolCalls = Literal["native", "text"]
_Path = str | os.PathLike[str]

_RANGES = {
    "temperature": (0, math.inf),
    "top_p": (0, 1),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
}
SAMPLING = (*_RANGES, "top_k", "seed", "stop", "logit_bias")
_SECRET = tuple(each.name for each in fields(Credentials))


@dataclass(frozen=True)
class Model:
    """A provider's model, `Model("openai:gpt-6.2-sol")`, or any server's, with a `base_url`."""

    name: str
    _: KW_ONLY
    base_url: str | None = None
    """Usually ends in `/v1`. With it, `name` is taken literally and no variable is read."""
    api_key: str | FetchKey | None = field(default=None, repr=False, hash=False)
    """The key, or a function that fetches a token. It is called again when one is refused."""
    protocol: Protocol | None = None
    """The provider's, or else `chat`, unless given."""
    max_output_tokens: int | None = None
    context_window: int | None = None
    reasoning_effort: Effort | None = None
    server_tools: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    """Tools that the provider runs itself, each as its API declares it."""
    server_tool_timeouts: Sequence[str] = ()
    """Regular expressions for more errors that mean a provider-side tool timed out."""
    max_concurrency: int | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Fields that replace those of each request. `None` removes one."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: Sequence[str] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None = field(default=None, hash=False)

    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    auth: "httpx.Auth | None" = field(default=None, repr=False, hash=False)
    client_cert: _Path | tuple[_Path, ...] | None = field(default=None, repr=False)
    """A PEM file, or `(certificate, key)`, or `(certificate, key, password)`."""
    tool_calls: ToolCalls = "native"
    """With `text`, tools are described in the prompt, and calls are read from the reply's text."""
    prices: Prices | None = None
    """Those that genai-prices lists for the provider's model, unless given."""
    record_tokens: bool = False
    """Store each reply's token ids and logprobs. vLLM, SGLang and llama.cpp give them."""
    stream: bool | None = None
    """Replies are streamed, unless this is False or the model has `record_tokens`."""
    version: str | None = None
    """Of its weights. It is stored with each reply of a batch, or that has its tokens."""

    _prefix: str = field(default="", repr=False)
    """The one that `resolved` took off the name."""
    _cloud: clouds.Aws | clouds.Google | None = field(default=None, repr=False)
    _tools_need_responses: bool = field(default=False, repr=False)
    """`resolved` chose the protocol, and Chat works only for a request without tools."""

    def __post_init__(self) -> None:
        if isinstance(self.name, list | tuple):
            raise ConfigError(
                "model= takes one model. Give the others as Agent(..., fallback_models=[...])."
            )
        if not isinstance(self.prices, Prices | None):
            raise ConfigError("prices must be a Prices(input=..., output=...).")
        if not isinstance(self.name, str) or not self.name.strip() or not self.name.isprintable():
            raise ConfigError('A model needs a name, such as Model("openai:gpt-6.2-sol").')
        for setting in ("max_output_tokens", "context_window", "max_concurrency", "top_k"):
            _check_count(setting, getattr(self, setting))
        for setting, (least, most) in _RANGES.items():
            _check_number(setting, getattr(self, setting), least, most)
        if self.seed is not None and not (type(self.seed) is int and -(2**63) <= self.seed < 2**63):
            raise ConfigError(f"seed must be a whole number that fits 64 bits, not {self.seed!r}.")
        _check_choice("protocol", self.protocol, get_args(Protocol))
        _check_choice("reasoning_effort", self.reasoning_effort, get_args(Effort))
        _check_choice("tool_calls", self.tool_calls, get_args(ToolCalls))
        if type(self.record_tokens) is not bool or not isinstance(self.stream, bool | None):
            raise ConfigError("record_tokens and stream must be True or False.")
        if _needs_chat(self) and self.protocol not in (None, "chat"):
            raise ConfigError("record_tokens and stream=False work only with protocol='chat'.")
        url = self.base_url
        normal = {
            "version": None if self.version is None else str(self.version),
            "base_url": None if url is None else providers.check_url("base_url", url),
            "server_tools": tuple(
                _json_object("Each of server_tools", tool)
                for tool in _list("server_tools", self.server_tools)
            ),
            "server_tool_timeouts": tuple(
                map(_pattern, _list("server_tool_timeouts", self.server_tool_timeouts))
            ),
            "extra_body": _json_object("extra_body", self.extra_body or {}),
            "stop": _stop(self.stop),
            "logit_bias": _json_object("logit_bias", self.logit_bias or {}) or None,
            "api_key": credentials.check_api_key(self.api_key),
            "headers": credentials.check_headers(self.headers),
            "query": credentials.check_strings("query", self.query),
            "auth": credentials.check_auth(self.auth),
            "client_cert": credentials.check_client_cert(self.client_cert),
        }
        for setting, value in normal.items():
            object.__setattr__(self, setting, value)
        if self.extra_body.get("n") not in (None, 1):
            raise ConfigError(
                "n must be 1, since a turn has one reply. For several, send the input to several "
                "sessions, or fork this one."
            )

    def resolved(self, environ: Mapping[str, str], *, has_tools: bool = True) -> "Model":
        """This model with its address, protocol and key filled in from its provider's variables."""
        if self.base_url:
            return self if self.protocol else self._speaking("chat", has_tools)
        needs_key = not (self.api_key or credentials_of(self).replaces_key)
        endpoint = providers.endpoint(self.name, environ, needs_key)
        located = replace(
            self,
            name=endpoint.name,
            base_url=endpoint.base_url,
            api_key=self.api_key or endpoint.api_key,
            _prefix=self.name.partition(":")[0],
            _cloud=endpoint.cloud,
        )
        return located if self.protocol else located._speaking(endpoint.protocol, has_tools)

    def _speaking(self, usual: Protocol, has_tools: bool) -> "Model":
        """With its usual protocol, or with Responses where OpenAI's Chat cannot work."""
        if usual != "chat" or provider_of(self) not in ("openai", "azure") or _needs_chat(self):
            return replace(self, protocol=usual)
        refuses_tools = self.tool_calls == "native" and names.refuses_tools_on_chat(
            self.name, self.reasoning_effort
        )
        if names.needs_responses(self.name) or (has_tools and refuses_tools):
            return replace(self, protocol="responses")
        return replace(self, protocol="chat", _tools_need_responses=refuses_tools)

    @property
    def is_bare(self) -> bool:
        """Whether it is only a name, which says nothing of where it runs."""
        return not self.base_url and self.name.partition(":")[0] not in providers.PREFIXES

    @property
    def host(self) -> str:
        return urlsplit(self.base_url or "").hostname or ""

    @property
    def identity(self) -> str:
        """Names a resolved model as the author of a reply. The same name elsewhere is another."""
        endpoint = f"{self.protocol or 'chat'} {self.base_url}"
        return f"{self.name}@{hashlib.sha256(endpoint.encode()).hexdigest()[:8]}"

    def to_json(self) -> dict[str, Any]:
        """The settings that were given, without the secret ones."""
        return {
            setting.name: _as_json(value)
            for setting in fields(self)
            if setting.name in _STORED
            and (value := getattr(self, setting.name)) not in (setting.default, {})
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Model":
        if unknown := data.keys() - {*_STORED, *_SECRET}:
            raise ConfigError(f"A model has no setting {', '.join(sorted(unknown))}.")
        prices = Prices(**data["prices"]) if data.get("prices") else None
        return cls(**{"name": "", **data, "prices": prices})


_STORED = {each.name for each in fields(Model) if each.name[0] != "_"} - {*_SECRET}


def provider_of(model: Model) -> str:
    """Who runs a resolved model, by its host or else by its prefix. Empty if neither tells."""
    return providers.provider_at(model.host) or model._prefix


def streams(model: Model) -> bool:
    """Each server that gives token ids has some fault in streaming them, and none without."""
    return not model.record_tokens if model.stream is None else model.stream


def _needs_chat(model: Model) -> bool:
    return model.record_tokens or model.stream is False


def for_tools(model: Model) -> Model:
    """A resolved model as it takes a request that offers tools.

    An agent without tools is offered one while its session has a file.
    """
    return replace(model, protocol="responses") if model._tools_need_responses else model


def served_as(model: Model) -> str:
    """Equal for the calls that share one `max_concurrency`, whatever their protocol."""
    return f"{model.name} {model.base_url}"


def credentials_of(model: Model) -> Credentials:
    return Credentials(**{setting: getattr(model, setting) for setting in _SECRET})


def with_credentials(model: Model, given: Credentials) -> Model:
    return replace(model, **vars(given))


def on_server_of(server: Model, model: Model) -> Model:
    """A model with a bare name, placed where the unresolved `server` runs."""
    prefix = "" if server.base_url else server.name.partition(":")[0] + ":"
    placed = replace(
        model,
        name=prefix + model.name,
        base_url=server.base_url,
        protocol=model.protocol or server.protocol,
        record_tokens=model.record_tokens or server.record_tokens,
        stream=server.stream if model.stream is None else model.stream,
        tool_calls="text" if "text" in (model.tool_calls, server.tool_calls) else "native",
    )
    return with_credentials(placed, credentials_of(model).over(credentials_of(server)))


def tuned_like(model: Model, usual: Model, tuned: Model) -> Model:
    """With the sampling and the lower output limit by which `tuned` differs from `usual`."""
    changes = {
        name: getattr(tuned, name)
        for name in SAMPLING
        if getattr(tuned, name) != getattr(usual, name)
    }
    if (limit := tuned.max_output_tokens) and limit != usual.max_output_tokens:
        changes["max_output_tokens"] = min(limit, model.max_output_tokens or limit)
    return replace(model, **changes)


def _as_json(value: object) -> object:
    if isinstance(value, Prices):
        return dict(vars(value))
    return list(value) if isinstance(value, tuple) else value


def _check_number(setting: str, value: object, least: float, most: float) -> None:
    if value is None:
        return
    if not (isinstance(value, int | float) and math.isfinite(value) and least <= value <= most):
        bounds = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
        raise ConfigError(f"{setting} must be a number {bounds}, not {value!r}.")


def _stop(value: object) -> tuple[str, ...] | None:
    texts = [value] if isinstance(value, str) else _list("stop", value)
    if not all(isinstance(text, str) for text in texts):
        raise ConfigError("stop must be a string, or a list of strings.")
    return tuple(filter(None, texts)) or None


def _check_count(setting: str, value: object) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise ConfigError(f"{setting} must be a whole number above zero, not {value!r}.")


def _check_choice(setting: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise ConfigError(f"{setting} must be one of {', '.join(choices)}, not {value!r}.")


def _list(setting: str, value: object) -> Sequence[Any]:
    if not isinstance(value, list | tuple | None):
        raise ConfigError(f"{setting} must be a list, not a {type(value).__name__}.")
    return value or ()


def _pattern(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ConfigError(f"server_tool_timeouts takes non-empty strings, not {value!r}.")
    try:
        re.compile(value)
    except re.error as error:
        raise ConfigError(f"{value!r} in server_tool_timeouts is no pattern: {error}.") from None
    return value


def _json_object(setting: str, value: object) -> dict[str, Any]:
    """A copy in plain JSON, which the caller cannot change later and which is stored unchanged."""
    if not isinstance(value, Mapping):
        raise ConfigError(f"{setting} must be a dict, not a {type(value).__name__}.")
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(value), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{setting} must be plain JSON: {error}.") from None
    return copy
