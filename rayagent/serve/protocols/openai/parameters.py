"""The parameters that Responses and Chat Completions share. None is dropped in silence."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from rayagent.errors import InvalidInput
from rayagent.models.model import Model
from rayagent.serve.context import Visit
from rayagent.serve.protocols import intake

_MAX_OUTPUT_TOKENS = 65_536
_SECRET_FIELD = re.compile(r'(authorization|headers|key|password|secret|token)": ', re.IGNORECASE)

# They bear on a provider's speed and records, and never on the answer.
_HINTS = {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"}

# Values that ask for what happens anyway. Many tools send them with every request.
_AS_USUAL: dict[str, list[Any]] = {
    "frequency_penalty": [0],
    "include": [[], ["reasoning.encrypted_content"]],
    "logit_bias": [{}],
    "logprobs": [False],
    "modalities": [["text"]],
    "n": [1],
    "parallel_tool_calls": [True],
    "presence_penalty": [0],
    "reasoning": [{}],
    "response_format": [{"type": "text"}],
    "service_tier": ["auto", "default"],
    "stop": [[]],
    "store": [True],
    "text": [{}, {"format": {"type": "text"}}],
    "tool_choice": ["auto"],
    "top_logprobs": [0],
    "truncation": ["auto"],
}

# What each wire protocol calls the sampling parameters that it has.
_EVERYWHERE = {"temperature": "temperature", "top_p": "top_p"}
_ONLY_CHAT = ("frequency_penalty", "logit_bias", "presence_penalty", "seed", "stop")
_SAMPLING = {
    "chat": _EVERYWHERE | {name: name for name in _ONLY_CHAT},
    "messages": _EVERYWHERE | {"stop": "stop_sequences"},
    "responses": _EVERYWHERE,
}


class Parameters(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    user: str | None = None
    tools: list[dict[str, Any]] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None

    def output_limit(self) -> int | None:
        raise NotImplementedError

    def sampling(self) -> dict[str, Any]:
        return {"temperature": self.temperature, "top_p": self.top_p}

    def turn_options(self, visit: Visit) -> dict[str, Any]:
        """What they come to for one `Message`. Raises for any that cannot be honoured."""
        for name in _unusual(self.model_extra or {}).keys() - _HINTS:
            raise unsupported(name, "An agent's behaviour is set in its code. Leave it out.")
        intake.check_tools(visit, map(_tool_name, self.tools or []))
        return {
            "metadata": ({"user": self.user} if self.user else {}) | (self.metadata or {}),
            "model": _tuned(visit, _unusual(self.sampling()), self.output_limit()),
        }


def unsupported(name: str, advice: str) -> InvalidInput:
    return InvalidInput(
        f"The parameter {name[:80]!r} is not supported as given. {advice}",
        code="unsupported_parameter",
        param=name[:80],
    )


def _unusual(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if value is not None and value not in _AS_USUAL.get(name, [])
    }


def _tool_name(tool: dict[str, Any]) -> object:
    match tool:
        case {"type": "function", "name": name} | {"type": "function", "function": {"name": name}}:
            return name
    return tool.get("type")


def _tuned(visit: Visit, sampling: dict[str, Any], limit: int | None) -> Model | None:
    """The agent's own model, with the caller's sampling and an output limit no higher."""
    if not sampling and limit is None:
        return None
    role = visit.service.roster.role(visit.address.agent)
    model, spelling = role.agent.model, _SAMPLING[role.model.protocol or "chat"]
    for name in sampling.keys() - spelling.keys():
        raise unsupported(name, "The API of this agent's model lacks it. Leave it out.")
    # A turn's own model goes into the journal, with all its settings but `api_key`.
    if _SECRET_FIELD.search(json.dumps([model.server_tools, model.extra_body])):
        raise unsupported(
            next(iter(sampling), "max_tokens"),
            "This agent's model settings hold a credential, so they are fixed. Leave it out.",
        )
    ceiling = model.max_output_tokens or _MAX_OUTPUT_TOKENS
    return replace(
        model,
        extra_body={**model.extra_body, **{spelling[name]: sampling[name] for name in sampling}},
        max_output_tokens=min(limit, ceiling) if limit else model.max_output_tokens,
    )
