"""Requests and model names held against the providers' own Python packages."""

import inspect
import re
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from anthropic._data import DEPRECATED_MODELS
from anthropic.types import Model as ClaudeModel
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from openai.types.shared import ResponsesModel, chat_model
from typing_extensions import get_type_hints, is_typeddict

BODIES = {
    "chat": CompletionCreateParamsStreaming,
    "messages": MessageCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}


def _literals(kind):
    if get_origin(kind) is Literal:
        return set(get_args(kind))
    return {name for each in get_args(kind) for name in _literals(each)}


_DEPRECATIONS = inspect.getsource(chat_model).partition("Deprecated values")[2]
OPENAI_ON_CHAT = _literals(chat_model.ChatModel)
OPENAI_LISTED = _literals(ResponsesModel)
OPENAI_CURRENT = OPENAI_LISTED - set(re.findall(r'"([\w.-]+)"', _DEPRECATIONS))
CLAUDE_CURRENT = _literals(ClaudeModel) - DEPRECATED_MODELS.keys()


def misfit(value, kind, path="body"):
    """Where the JSON value departs from the type, or None. Pydantic would let unknown keys pass."""
    origin, inner = get_origin(kind), get_args(kind)
    if kind in (object, Any):
        return None
    if origin in (Annotated, Required, NotRequired):
        return misfit(value, inner[0], path)
    if origin in (Union, UnionType):
        misfits = [misfit(value, each, path) for each in inner]
        return max(misfits, key=lambda each: each.count(".")) if all(misfits) else None
    if origin is Literal:
        return None if value in inner else f"{path} is {value!r}"
    if is_typeddict(kind) and isinstance(value, dict):
        return _object_misfit(value, kind, path)
    if origin and issubclass(origin, Mapping) and isinstance(value, dict):
        return _first(misfit(each, inner[1], f"{path}.{key}") for key, each in value.items())
    if origin and not issubclass(origin, Mapping) and isinstance(value, list):
        return _first(misfit(each, inner[0], f"{path}.{n}") for n, each in enumerate(value))
    simple = {str: str, bool: bool, int: int, float: int | float, NoneType: NoneType}
    return None if isinstance(value, simple.get(kind, ())) else f"{path} has the wrong type"


def _object_misfit(value, kind, path):
    hints = _hints(kind)
    required = {key for key, hint in hints.items() if get_origin(hint) is Required}
    if wrong := (value.keys() - hints.keys()) | (required - value.keys()):
        return f"{path} has or lacks {sorted(wrong)}"
    return _first(misfit(each, hints[key], f"{path}.{key}") for key, each in value.items())


@cache
def _hints(kind):
    return get_type_hints(kind, include_extras=True)


def _first(misfits):
    return next(filter(None, misfits), None)
