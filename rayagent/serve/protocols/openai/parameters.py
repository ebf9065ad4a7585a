"""The parameters that OpenAI's APIs share. One that asks for what we do not do is refused."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from rayagent.core.limits import Limits
from rayagent.errors import InvalidInput
from rayagent.models.model import SAMPLING, Effort, Model
from rayagent.models.sampling import left_out, request_fields
from rayagent.serve.context import AuthorizedRequest
from rayagent.serve.protocols.ignored import unknown_tools
from rayagent.serve.protocols.openai.formats import answers_in

_MAX_OUTPUT_TOKENS = 65_536
_SECRET_FIELD = re.compile(r'(authorization|headers|key|password|secret|token)": ', re.IGNORECASE)

# Accepted and ignored: they affect a provider's speed, price and records, never the answer.
_HINTS = {
    "background_options",
    "context_management",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options.comparison_response_id",
    "prompt_cache_options.mode",
    "prompt_cache_options.ttl",
    "prompt_cache_retention",
    "reasoning.generate_summary",
    "reasoning.summary",
    "safety_identifier",
    "service_tier",
    "store",
}

# Values that ask for what happens anyway, or that are OpenAI's default. Many clients spell those
# out in every request.
_AS_USUAL: dict[str, list[Any]] = {
    "access_programs.cyber": ["standard"],
    "best_of": [1],
    "echo": [False],
    "frequency_penalty": [0],
    "function_call": ["auto"],
    "image.context_compression": ["auto", "disabled"],
    "logprobs": [False],
    "modalities": [["text"]],
    "n": [1],
    "presence_penalty": [0],
    "prompt_cache_options.prewarm": [False],
    "reasoning.context": ["auto"],
    "reasoning.mode": ["standard"],
    "text.verbosity": ["medium"],
    "top_logprobs": [0],
    "truncation": ["auto", "disabled"],
    "verbosity": ["medium"],
}

# Clients send values of their own for these in every request, whatever the model. Where the agent's
# model lacks one it is ignored, and any other setting is refused.
_SENT_BY_DEFAULT = {"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty"}

_Stop = Annotated[str, Field(max_length=1024)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    # Responses has other names for these three.
    format_parameter: ClassVar = "response_format"
    effort_parameter: ClassVar = "reasoning_effort"
    limit_parameter: ClassVar = "max_tokens"

    model: str
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    user: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    max_tool_calls: NonNegativeInt | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    logit_bias: Annotated[dict[int, float], Field(max_length=1024)] | None = None

    def output_limit(self) -> int | None:
        raise NotImplementedError

    def asks_for_json(self) -> bool:
        return bool(self._answer_format()["type"] != "text")

    def turn_options(self, authorized: AuthorizedRequest) -> dict[str, Any]:
        """The parameters as fields of a `Message`. Raises for any that cannot be honoured."""
        agent = authorized.caller.registry.agents[authorized.address.agent]
        for name, value in (self.model_extra or {}).items():
            for path in self._unmet(name, value):
                raise unsupported(path, "An agent's behaviour is set in its code. Leave it out.")
        if self.tool_choice not in (None, "auto", "none"):
            raise unsupported("tool_choice", 'An agent chooses its tools. Send "auto" or "none".')
        if not answers_in(self._answer_format(), agent.output_type):
            raise unsupported(self.format_parameter, "Give the agent that schema as output_type.")
        return {
            "metadata": ({"user": self.user} if self.user else {}) | (self.metadata or {}),
            "model": self._tuned(authorized),
            "limits": self._limits(agent.limits),
        }

    def ignored(self, authorized: AuthorizedRequest) -> list[str]:
        tools = unknown_tools(authorized, map(_tool_name, self.tools or []))
        model = authorized.caller.registry.resolve(authorized.address.agent).model
        return [*_not_taken(model, self._settings(model)), *tools]

    def _answer_format(self) -> Any:
        return self._extra(self.format_parameter) or {"type": "text"}

    def _extra(self, path: str) -> Any:
        value: Any = self.model_extra
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def _unmet(self, path: str, value: Any) -> Iterator[str]:
        """The dotted paths of the parts of this parameter that are not supported."""
        if path in _HINTS or path in (self.format_parameter, self.effort_parameter):
            return
        if path == "web_search_options" and value is not None:
            yield path  # Even an empty one turns the search on.
        elif isinstance(value, dict):
            for name, inner in value.items():
                yield from self._unmet(f"{path}.{name}", inner)
        elif _asks(path, value):
            yield path

    def _limits(self, usual: Limits) -> Limits:
        asked = {}
        calls = 0 if self.tool_choice == "none" else self.max_tool_calls
        if calls is not None:
            ceiling = usual.max_tool_calls
            asked["max_tool_calls"] = calls if ceiling is None else min(calls, ceiling)
        if self.parallel_tool_calls is False:
            # The model may still write several calls, but the client is handed one at a time.
            asked |= {"max_parallel_tools": 1, "max_parallel_agents": 1}
        return Limits(**asked)

    def _sampling(self) -> dict[str, Any]:
        given = self.model_dump(mode="json", include=set(SAMPLING))
        given["stop"] = [each for each in _listed(self.stop) if each]
        # Self-hosted servers take 0 and -1 to mean "no top_k".
        given["top_k"] = max(self.top_k or 0, 0) or None
        return {name: value for name, value in given.items() if _asks(name, value)}

    def _effort(self, usual: Effort | None) -> Effort | None:
        """The caller's effort, if lower than the agent's. A higher one would raise the cost."""
        asked, levels = self._extra(self.effort_parameter), get_args(Effort)
        if usual and asked in levels[: levels.index(usual)]:
            lower: Effort = asked
            return lower
        if asked in (None, "medium", usual):
            return None
        raise unsupported(
            self.effort_parameter, "It can only lower a reasoning_effort that the agent sets."
        )

    def _settings(self, usual: Model) -> dict[str, Any]:
        """The fields of `Model` that the caller changes. No limit is raised."""
        settings = self._sampling()
        if limit := self.output_limit():
            ceiling = usual.max_output_tokens or _MAX_OUTPUT_TOKENS
            settings["max_output_tokens"] = min(limit, ceiling)
        if effort := self._effort(usual.reasoning_effort):
            settings["reasoning_effort"] = effort
        return settings

    def _tuned(self, authorized: AuthorizedRequest) -> Model | None:
        """The agent's own model with the caller's settings, or None if they change nothing."""
        usual = authorized.caller.registry.resolve(authorized.address.agent)
        settings = self._settings(usual.model)
        for name in _not_taken(usual.model, settings):
            if name not in _SENT_BY_DEFAULT:
                raise self._refusal(name, usual.model)
            del settings[name]
        if not settings:
            return None
        # A field of the agent's extra_body would replace the caller's value, so it takes that too.
        own, fields = usual.model.extra_body, request_fields(_with_only(usual.model, settings))
        extra_body = {name: fields.get(name, value) for name, value in own.items()}
        # A lower effort could make the model choose another protocol, so the usual one is pinned.
        # Chat is left open, since a model on it must be free to move to Responses for tools.
        model = usual.agent.model
        protocol = model.protocol if usual.model.protocol == "chat" else usual.model.protocol
        return replace(model, protocol=protocol, extra_body=extra_body, **settings)

    def _refusal(self, setting: str, model: Model) -> InvalidInput:
        sent_as = {
            "max_output_tokens": self.limit_parameter,
            "reasoning_effort": self.effort_parameter,
        }
        fixed = "This agent's model settings hold a credential, so they are fixed."
        why = fixed if _holds_credential(model) else "This agent's model lacks it."
        return unsupported(sent_as.get(setting, setting), f"{why} Leave it out.")


def unsupported(path: str, advice: str) -> InvalidInput:
    return InvalidInput(
        f"The parameter {path[:80]!r} is not supported as given. {advice}",
        code="unsupported_parameter",
        param=path.partition(".")[0][:80],
    )


def _asks(path: str, value: Any) -> bool:
    return value not in (None, "", [], {}, *_AS_USUAL.get(path, []))


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _tool_name(tool: dict[str, Any]) -> object:
    match tool:
        case {"name": name} | {"function": {"name": name}} | {"custom": {"name": name}}:
            return name
    return tool.get("type")


def _not_taken(model: Model, settings: dict[str, Any]) -> list[str]:
    if not settings or _holds_credential(model):
        return list(settings)
    return left_out(_with_only(model, settings))


def _with_only(model: Model, settings: dict[str, Any]) -> Model:
    """The model with these settings, and with none of its own sampling."""
    cleared: dict[str, Any] = dict.fromkeys(SAMPLING)
    return replace(model, **cleared | settings)


def _holds_credential(model: Model) -> bool:
    """A turn's own model goes into the journal, and these two would go with it in clear."""
    return _SECRET_FIELD.search(json.dumps([model.server_tools, model.extra_body])) is not None
