"""The list of a server's tools, from the server or from the file that pins it."""

import json
import logging
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rayagent.errors import ConfigError
from rayagent.mcp import bridge
from rayagent.mcp.results import as_text, is_true
from rayagent.mcp.server import Server, Unreachable
from rayagent.tools import input_schemas

logger = logging.getLogger(__name__)

_HINTS = ("readOnlyHint", "idempotentHint")

Listing = dict[str, dict[str, Any]]
"""Each tool as the protocol spells it, by its name on the server."""


def load(server: Server, pin: Path | None) -> tuple[Listing, dict[str, str]]:
    """The tools, and by name why each of the others cannot be used."""
    if pin and pin.exists():
        return _read(pin), {}
    try:
        tools, unusable = _sort_out(server, bridge.list_tools(server))
    except Unreachable as error:
        remedy = f"{pin} does not exist yet" if pin else "to start without it, set pin="
        raise ConfigError(
            f"{error}\nIts tools have to be listed: check its address and credentials ({remedy}).",
            code="mcp_unreachable",
        ) from None
    # Sorted, because a server's order of tools can change at a restart, and requests must not.
    # The order within a schema is its author's, and models tend to write arguments in it.
    text = json.dumps(redacted(server, dict(sorted(tools.items()))), indent=2) + "\n"
    if pin:
        _write(pin, text)
    return json.loads(text), unusable


def redacted(server: Server, value: Any, *, settings_too: bool = False) -> Any:
    again = partial(redacted, server, settings_too=settings_too)
    if isinstance(value, dict):
        return {name: again(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(again, value)]
    return server.redact(value, settings_too=settings_too) if isinstance(value, str) else value


def _sort_out(server: Server, entries: list[Any]) -> tuple[Listing, dict[str, str]]:
    tools: Listing = {}
    unusable: dict[str, str] = {}
    for entry in entries:
        if not (isinstance(entry, dict) and isinstance(name := entry.get("name"), str)):
            logger.warning("The %s lists a tool without a name, which is left out.", server)
            continue
        try:
            tool = _tool(entry)
        except ValueError as error:
            unusable[name] = str(error)
            continue
        if tools.get(name, tool) != tool:
            logger.warning("The %s lists several tools named %r. The last is used.", server, name)
        tools[name] = tool
    return tools, {name: reason for name, reason in unusable.items() if name not in tools}


def _tool(entry: dict[str, Any]) -> dict[str, Any]:
    # The other two are the names that model providers have for it.
    schema = entry.get("inputSchema") or entry.get("input_schema") or entry.get("parameters") or {}
    if isinstance(schema, str):
        with suppress(ValueError):
            schema = json.loads(schema)
    if schema is True:
        schema = {}
    if not (isinstance(schema, dict) and input_schemas.takes_object(schema)):
        raise ValueError("its inputSchema does not describe an object of named arguments")
    tool: dict[str, Any] = {}
    hints = entry["annotations"] if isinstance(entry.get("annotations"), dict) else {}
    if description := entry.get("description") or entry.get("title") or hints.get("title"):
        tool["description"] = as_text(description)
    tool["inputSchema"] = schema
    if hints := {name: is_true(hints[name]) for name in _HINTS if name in hints}:
        tool["annotations"] = hints
    return tool


def _read(pin: Path) -> Listing:
    try:
        listing = json.loads(pin.read_bytes())
        if not (isinstance(listing, dict) and all(map(_is_tool, listing.values()))):
            raise ValueError("it is not a list of MCP tools")
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"The pin {pin} cannot be used: {error}. Restore it, or name a file that does not "
            "exist to list the server's tools anew."
        ) from None
    return listing


def _is_tool(tool: Any) -> bool:
    return (
        isinstance(tool, dict)
        and isinstance(tool.get("inputSchema"), dict)
        and isinstance(tool.get("annotations", {}), dict)
    )


def _write(pin: Path, text: str) -> None:
    # Several processes may start at once, and none may read half a file.
    draft = pin.with_name(f".{pin.name}.{secrets.token_hex(4)}")
    try:
        pin.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text)
        draft.replace(pin)
    except OSError as error:
        raise ConfigError(
            f"The pin {pin} cannot be written: {error.strerror}. Make it where the folder is "
            "writable, and ship it with the code."
        ) from None
