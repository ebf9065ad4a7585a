"""The list of a server's tools, from the server or from the file that pins it."""

import json
import secrets
from pathlib import Path
from typing import Any

from rayagent.errors import ConfigError
from rayagent.mcp import bridge
from rayagent.mcp.server import Server, Unreachable

Listing = dict[str, dict[str, Any]]
"""Each tool as the protocol spells it, by its name on the server."""


def load(server: Server, pin: Path | None) -> Listing:
    if pin and pin.exists():
        return _read(pin)
    try:
        tools = {tool.pop("name"): tool for tool in bridge.list_tools(server)}
    except Unreachable as error:
        remedy = f"{pin} does not exist yet" if pin else "to start without it, set pin="
        raise ConfigError(
            f"{error}\nIts tools have to be listed: check its address and credentials ({remedy}).",
            code="mcp_unreachable",
        ) from None
    # Sorted, because a server's order can change at a restart, and requests must not.
    text = json.dumps(_redacted(server, tools), indent=2, sort_keys=True) + "\n"
    if pin:
        _write(pin, text)
    listing: Listing = json.loads(text)
    return listing


def _redacted(server: Server, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _redacted(server, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_redacted(server, each) for each in value]
    return server.redact(value) if isinstance(value, str) else value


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
