"""When two calls of a tool are the same call. What is made here is compared, and never run."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple
from uuid import UUID

from rayagent.core.digests import digest
from rayagent.tools.arguments import check_arguments, outline_of, typed_arguments
from rayagent.tools.definition import Tool
from rayagent.tools.repairs import Path, Repairer, Schema, is_whole, parse, rewrite


class EarlierCall(NamedTuple):
    identity: str
    arguments: dict[str, Any]
    """With the defaults that its tool had then."""
    written: str | None
    """The model's own text, where that is known."""


def identify(
    tool: Tool[..., Any], arguments: dict[str, Any], earlier: Iterable[EarlierCall] = ()
) -> str:
    """Equal for checked arguments that differ only in how they are spelled.

    The `earlier` calls may have been made before the tool, or rayagent, was changed. A call that
    repeats one of them takes its identity.
    """
    essence = _essence(tool, arguments)
    own = digest(tool.name, essence)
    for each in earlier:
        if each.written is None:
            # Nobody knows which arguments were defaults, so any that this call leaves out may be.
            then = {name: value for name, value in each.arguments.items() if name in essence}
        else:
            then = check_arguments(tool, each.written).arguments or each.arguments
        if any(digest(tool.name, _essence(tool, one)) == own for one in (then, each.arguments)):
            return each.identity
    return own


def claim_key(tool: Tool[..., Any], arguments: dict[str, Any]) -> str:
    """Equal for calls that give the function the same values for the parameters of `once_per`."""
    outline, typed, values = outline_of(tool), {}, {}
    with suppress(Exception):  # A validator can fail the second time. The call will then not run.
        typed = typed_arguments(tool, arguments)
    for name in tool.once_per:
        values[name] = arguments.get(name, outline["properties"][name].get("default"))
        # Validation evens out the spellings of these. Other types may hide or invent a value.
        if name in arguments and type(typed.get(name)) in (str, UUID, date):
            values[name] = str(typed[name])
    # As if they were required, so that a value is the same whether or not it is the default.
    named = outline | {"required": list(tool.once_per)}
    return digest(tool.name, _normal_form(values, named, outline))


def _essence(tool: Tool[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    outline = outline_of(tool)
    essence: dict[str, Any] = _normal_form(arguments, outline, outline)
    return essence


def _normal_form(value: Any, schema: Schema, root: Schema, within: tuple[int, ...] = ()) -> Any:
    """With keys and sets in order, 1.0 as 1, and no member that only spells out its default.

    `within` names the members whose defaults are being worked out, since one can contain itself.
    """
    found = Repairer(root)
    found.conform(value, schema)

    def is_default(path: Path, member: Any) -> bool:
        if (declared := found.optional.get(path)) is None or id(declared) in within:
            return False
        # A default that is made by a factory is not stated. It is most often an empty object.
        default = _normal_form(declared.get("default", {}), declared, root, (*within, id(declared)))
        return json.dumps(default) == json.dumps(member)  # As text, because True == 1.

    def normal(path: Path, part: Any) -> Any:
        if path in found.decimals and isinstance(part, str):
            with suppress(ValueError):
                part = parse(part)
        if is_whole(part):
            return int(part)
        if isinstance(part, dict):
            return {k: part[k] for k in sorted(part) if not is_default((*path, k), part[k])}
        return sorted(part, key=repr) if path in found.sets else part

    return rewrite(value, normal)
