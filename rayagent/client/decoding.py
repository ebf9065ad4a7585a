"""JSON to API schemas. A newer server may send fields, events and enum values unknown here."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rayagent.core.api.events import AnyEvent

M = TypeVar("M", bound=BaseModel)

_EVENTS = {kind.model_fields["type"].default: kind for kind in get_args(get_args(AnyEvent)[0])}


def event(data: dict[str, Any]) -> AnyEvent | None:
    """None for a type that this version lacks."""
    kind = _EVENTS.get(data["type"])
    return decode(kind, data) if kind else None


def decode(kind: type[M], data: Any) -> M:
    """An unknown field is dropped, and an unknown enum value is kept as the string that it is."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems = [each for each in error.errors() if each["type"] == "literal_error"]
    # Pydantic has no lenient mode, so a known value stands in while the rest is validated.
    data, unknown = json.loads(json.dumps(data)), {}
    for problem in problems:
        path, holder = _holder(data, problem["loc"])
        holder[path[-1]] = problem["ctx"]["expected"].split("'")[1]
        unknown[path] = problem["input"]
    result = kind.model_validate(data)
    for (*steps, name), value in unknown.items():
        target: Any = result
        for step in steps:
            target = target[step] if isinstance(step, int) else getattr(target, step)
        object.__setattr__(target, str(name), value)
    return result


def _holder(data: Any, location: Sequence[str | int]) -> tuple[tuple[str | int, ...], Any]:
    """The path to a value, and what holds it. A location may go on, to name a union's member."""
    depth = 0
    while depth + 1 < len(location) and isinstance(data[location[depth]], dict | list):
        data, depth = data[location[depth]], depth + 1
    return tuple(location[: depth + 1]), data
