"""A model's sampling settings in the words of its protocol, without those that would be refused."""

from typing import Any

from rayagent.models import names
from rayagent.models.model import SAMPLING, Model
from rayagent.models.providers import provider_at

_SPELLINGS = {
    "chat": {setting: setting for setting in SAMPLING},
    "messages": {
        "temperature": "temperature",
        "top_p": "top_p",
        "top_k": "top_k",
        "stop": "stop_sequences",
    },
    "responses": {"temperature": "temperature", "top_p": "top_p"},
}
# How the Chat Completions of these providers differ. None stands for a setting that it lacks.
_DIALECTS: dict[str, dict[str, str | None]] = {
    "openai": {"top_k": None},
    "azure": {"top_k": None},
    "groq": {"top_k": None, "logit_bias": None},
    "mistral": {"top_k": None, "logit_bias": None, "seed": "random_seed"},
}


def request_fields(model: Model) -> dict[str, Any]:
    return {field: getattr(model, setting) for setting, field in _fields(model).items() if field}


def left_out(model: Model) -> list[str]:
    """The settings that a resolved model has, and that no request carries."""
    return [setting for setting, field in _fields(model).items() if not field]


def _fields(model: Model) -> dict[str, str | None]:
    """For each setting that is given, the field of the request that takes it, if any."""
    given = [setting for setting in SAMPLING if getattr(model, setting) is not None]
    if not given:
        return {}
    spellings: dict[str, str | None] = {**_SPELLINGS[model.protocol or "chat"]}
    if model.protocol == "chat":
        spellings |= _DIALECTS.get(provider_at(model.host), {})
    if names.refuses_sampling(model.name, model.reasoning_effort):
        still_taken = "stop" if model.protocol == "messages" else "seed"
        spellings = {still_taken: spellings.get(still_taken)}
    elif model.temperature is not None and names.refuses_top_p_with_temperature(model.name):
        spellings["top_p"] = None
    return {setting: spellings.get(setting) for setting in given}
