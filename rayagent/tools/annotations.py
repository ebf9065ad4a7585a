"""Turning annotations into types that mean the same in a worker."""

import copyreg
import dataclasses
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

from rayagent.tools.context import ToolContext

# A dataclass from a script is pickled whole. Left alone, its "no default" marker would arrive as
# a new object, which pydantic takes for a default.
copyreg.pickle(
    type(dataclasses.MISSING), lambda _: (pkgutil.resolve_name, ("dataclasses:MISSING",))
)

# Linters move an import that only annotations use under TYPE_CHECKING, where it never runs.
_ALWAYS_KNOWN = {"ToolContext": ToolContext, "rayagent": SimpleNamespace(ToolContext=ToolContext)}


def resolve(annotation: Any, source: Callable[..., Any]) -> Any:
    """The type that an annotation of `source` stands for, or a TypeError that says why not."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    module_names = _ALWAYS_KNOWN | getattr(source, "__globals__", {})
    try:
        hints = get_type_hints(holder, module_names, _local_names(source), include_extras=True)
    except Exception as error:
        raise TypeError(
            f"has the annotation {annotation!r}, which cannot be resolved ({error}). "
            "Import or define the type before the tool, and not under TYPE_CHECKING."
        ) from None
    return hints["value"]


def names_behind(annotation: Any) -> dict[str, Any]:
    """The names that the dataclasses and TypedDicts within a type use in postponed annotations.

    pydantic looks for them in each class's module, and a script's module is not in the worker.
    """
    names: dict[str, Any] = {}
    seen: set[type] = set()
    pending = [annotation]
    while pending:
        current = pending.pop()
        pending += get_args(current)
        if not inspect.isclass(current) or issubclass(current, BaseModel) or current in seen:
            continue
        seen.add(current)
        pending += current.__bases__
        module_names = getattr(sys.modules.get(current.__module__), "__dict__", {})
        for hint in inspect.get_annotations(current).values():
            words = re.findall(r"\w+", str(hint))
            spelled = {word: module_names[word] for word in words if word in module_names}
            names |= spelled
            pending += [hint, *spelled.values()]
    return names


def _local_names(source: Callable[..., Any]) -> dict[str, Any]:
    """The names around a nested function. Its postponed annotations keep no hold on them."""
    code = getattr(source, "__code__", None)
    for frame in _callers():
        if code and code in frame.f_code.co_consts:
            return dict(frame.f_locals)
    return {}


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back
