"""Functions and classes as text that is the same on every version of Python."""

import ast
import dataclasses
import inspect
import textwrap
import types
import typing
from collections import abc
from functools import cached_property

import httpx
from pydantic import BaseModel

from rayagent.core.commands import DelegationResult, ForkSnapshot
from rayagent.core.unknown_writes import UnknownWrite
from rayagent.storage.formats import MILESTONES, STORED_FIELD_NAMES

_PROTOCOL_METHODS = {"__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"}
_UNIONS = (typing.Union, types.UnionType)
_WIDTH = 100

# A class inside a milestone has no tag, so its name is only a label in store-milestones.txt.
_PINNED_NAMES = {kind: tag for tag, (kind, _) in MILESTONES.items()} | {
    DelegationResult: "ErrandEnding",
    ForkSnapshot: "Heritage",
    UnknownWrite: "Doubt",
}


def type_name(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return type_name(arguments[0])
    if origin in _UNIONS:
        # Python caches equal unions, so their order can depend on what was imported first.
        names = {type_name(each) for each in arguments}
        return " | ".join(sorted(names, key=lambda name: (name == "None", name)))
    if origin is typing.Literal:
        return " | ".join(sorted(map(repr, arguments)))
    if origin and arguments:
        return f"{type_name(origin)}[{', '.join(map(type_name, arguments))}]"
    match hint:
        case list() | tuple():
            return f"[{', '.join(map(type_name, hint))}]"
        case str():
            return hint
        case typing.ForwardRef():
            return hint.__forward_arg__
        case typing.ParamSpecArgs() | typing.ParamSpecKwargs():
            return repr(hint)
        case None | types.NoneType:
            return "None"
        case types.EllipsisType():
            return "..."
    return class_name(hint)


def function_text(name, function):
    signature = inspect.signature(function)
    parameters, previous = [], None
    for each in signature.parameters.values():
        if previous == each.POSITIONAL_ONLY != each.kind:
            parameters.append("/")
        if each.kind == each.KEYWORD_ONLY and previous not in (each.kind, each.VAR_POSITIONAL):
            parameters.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        parameters.append(_declared(stars + each.name, each.annotation, each.default))
        previous = each.kind
    if previous == inspect.Parameter.POSITIONAL_ONLY:
        parameters.append("/")
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    start = f"{'async ' * is_async}def {name}("
    end = f") -> {type_name(signature.return_annotation)}"
    if len(line := start + ", ".join(parameters) + end) <= _WIDTH:
        return line
    return "\n".join([start, *(f"    {each}," for each in parameters), end])


INTERNAL = {
    "Model": "resolved is_bare host identity to_json from_json",
    "Tool": "of runs_on spec setup_id parameters arguments_model is_async",
    "Session": "__init__",
    "Turn": "__init__",
    "Batch": "__init__",
    "Export": "__init__",
    "Files": "__init__",
    "Summary": "__init__ add",
    "Usage": "spent_on",
    "Trajectory": "model_post_init",
}
"""Shared among rayagent's own packages, and named in no page of the manual."""


def class_text(kind):
    """With what it inherits from rayagent's own classes."""
    own = [each for each in kind.__mro__ if is_ours(each)]
    bases = [each.__name__ for each in kind.__bases__ if issubclass(each, Exception)]
    members = {}
    for each in reversed(own):
        members |= _members(each)
    for name in INTERNAL.get(kind.__name__, "").split():
        del members[name]
    heading = f"class {kind.__name__}" + (f"({', '.join(bases)})" if bases else "")
    return _block(heading, [*_field_lines(kind), *(members[name] for name in sorted(members))])


def stored_text(kind):
    """A class as the journal has it, under its tag and its stored field names."""
    lines = [
        _declared(STORED_FIELD_NAMES.get(name, name), hint, default)
        for name, hint, default in _fields(kind)
    ]
    return _block(f"class {class_name(kind)}", lines)


def class_name(kind):
    return _PINNED_NAMES.get(kind, kind.__name__)


def classes_within(hints):
    """Our classes with fields that the hints name, and those within their fields, by name."""
    found, waiting = {}, list(hints)
    while waiting:
        hint = waiting.pop()
        waiting += hint if isinstance(hint, list) else typing.get_args(hint)
        if isinstance(hint, type) and is_ours(hint) and hint not in found:
            found[hint] = None
            waiting += [hint for _, hint, _ in _fields(hint)]
    return sorted(found, key=lambda kind: (class_name(kind), kind.__module__))


def is_ours(thing):
    return thing.__module__.startswith("rayagent.")


def _block(heading, body):
    return "\n".join([heading, *(textwrap.indent(each, "    ") for each in body)])


def _declared(name, hint, default):
    text = name if hint is inspect.Parameter.empty else f"{name}: {type_name(hint)}"
    return text if default is inspect.Parameter.empty else f"{text} = {_value(default)}"


def _value(default):
    is_plain = dataclasses.is_dataclass(default) and default == type(default)()
    return f"{type(default).__name__}()" if is_plain else repr(default)


def _field_lines(kind):
    lines = [_declared(*field) for field in _fields(kind)]
    if dataclasses.is_dataclass(kind):
        public = [each for each in dataclasses.fields(kind) if not each.name.startswith("_")]
        if (positional := sum(not each.kw_only for each in public)) < len(public):
            lines.insert(positional, "*")
    return lines


def _fields(kind):
    """The name, type and default of each."""
    empty = inspect.Parameter.empty
    if issubclass(kind, BaseModel):
        return [
            (
                name,
                field.annotation,
                empty if field.is_required() else field.get_default(call_default_factory=True),
            )
            for name, field in kind.model_fields.items()
        ]
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind, localns={"httpx": httpx})
        return [
            (field.name, hints[field.name], _default(field))
            for field in dataclasses.fields(kind)
            if not field.name.startswith("_")
        ]
    if typing.is_typeddict(kind) or issubclass(kind, abc.Sequence):
        defaults = getattr(kind, "_field_defaults", {})
        hints = typing.get_type_hints(kind)
        return [(name, hint, defaults.get(name, empty)) for name, hint in hints.items()]
    return []


def _default(field):
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default


def _members(kind):
    has_fields = bool(_fields(kind)) or issubclass(kind, BaseModel)
    members = {} if has_fields else {name: name for name in _attributes(kind)}
    for name, member in vars(kind).items():
        if name.startswith("_") and (has_fields or name not in _PROTOCOL_METHODS):
            continue
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            returned = type_name(inspect.signature(getter).return_annotation)
            members[name] = f"property {name}: {returned}"
        elif isinstance(member, staticmethod | classmethod):
            members[name] = f"{type(member).__name__} {function_text(name, member.__func__)}"
        elif inspect.isfunction(member):
            members[name] = function_text(name, member)
        elif not has_fields:
            members[name] = f"{name} = {member!r}"
    return members


def _attributes(kind):
    """The public names that `__init__` sets on `self`."""
    if "__init__" not in vars(kind):
        return []
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind.__init__))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
        and not node.attr.startswith("_")
    ]
