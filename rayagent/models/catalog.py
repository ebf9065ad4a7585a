"""A model's limits, as its server lists them."""

import asyncio
from typing import Any
from urllib.parse import quote

import httpx

from rayagent.core.replies import Capacity
from rayagent.models import connections
from rayagent.models.authentication import Authenticator
from rayagent.models.lenient_json import Json, as_count, as_object, parse
from rayagent.models.model import Model, provider_of

_WAIT_SECONDS = 2
_MAX_BYTES = 16 << 20
_HEADERS = {"accept-encoding": "gzip"}
_CONTEXT_WINDOW = (
    "context_length",  # OpenRouter, Ollama
    "max_input_tokens",  # Anthropic
    "max_model_len",  # vLLM
    "metadata.max_request_context_length",  # Ray Serve LLM
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "default_generation_settings.n_ctx",  # llama.cpp
)
_MAX_OUTPUT = (
    "top_provider.max_completion_tokens",  # OpenRouter
    "max_completion_tokens",  # Groq
    "max_output_tokens",  # LiteLLM
    "max_tokens",  # Anthropic
)


async def look_up(model: Model) -> Capacity | None:
    """What a resolved model's server says within two seconds. The model's settings play no part.

    None if it gave no answer, but may later.
    """
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            entry = await _entry(model)
    except httpx.HTTPStatusError as error:
        return Capacity() if error.response.status_code in (404, 405) else None
    except Exception:
        # A catalog is a convenience. Whatever is wrong with the server, the call will report it.
        return None
    if entry is None:
        return None
    return Capacity(_first_count(entry, _CONTEXT_WINDOW), _first_count(entry, _MAX_OUTPUT))


async def _entry(model: Model) -> Json | None:
    if provider_of(model) in ("bedrock", "vertex"):  # They list no limits.
        return {}
    if model.host == "api.anthropic.com":  # Its list is paged and has no aliases.
        return as_object(await _get(model, f"{model.base_url}/models/{quote(model.name)}"))
    listing = await _get(model, f"{model.base_url}/models")
    entries = listing if isinstance(listing, list) else listing["data"]
    root = str(model.base_url).removesuffix("/v1")
    # llama.cpp answers to any name, and lists the size it was trained at, not the one it runs at.
    if len(entries) == 1 and entries[0].get("owned_by") == "llamacpp":
        return as_object(await _get(model, f"{root}/props"))
    entry = _find(entries, "id", model.name)
    if entry.get("owned_by") == "library":  # Ollama, which knows only once the model is loaded.
        return _find((await _get(model, f"{root}/api/ps"))["models"], "name", model.name) or None
    return entry


def _find(entries: list[Json], key: str, name: str) -> Json:
    by_name = {entry.get(key): entry for entry in entries}
    # Ollama's default tag is implied, and OpenRouter's variants such as `:nitro` are not listed.
    spellings = (name, f"{name}:latest", name.rpartition(":")[0])
    return next((by_name[spelling] for spelling in spellings if spelling in by_name), {})


async def _get(model: Model, url: str) -> Any:
    async with connections.request(Authenticator(model), "GET", url, _HEADERS) as response:
        body = await connections.read_at_most(response, _MAX_BYTES, _WAIT_SECONDS)
        response.raise_for_status()
    return parse(body)


def _first_count(entry: Json, paths: tuple[str, ...]) -> int | None:
    for path in paths:
        value: Any = entry
        for key in path.split("."):
            value = as_object(value).get(key)
        if count := as_count(value):
            return count
    return None
