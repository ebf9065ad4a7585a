"""`mcp_tools`: which of a server's tools an agent gets, under what names and with what effects."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from rayagent.core.digests import digest
from rayagent.core.results import Effect
from rayagent.errors import ConfigError
from rayagent.mcp import bridge, listing
from rayagent.mcp.headers import Headers
from rayagent.mcp.server import locate
from rayagent.mcp.tool import MCPTool
from rayagent.tools.definition import Tool
from rayagent.tools.options import ToolOptions

logger = logging.getLogger(__name__)

_LONGEST_NAME = 64


def mcp_tools(
    *,
    command: Sequence[str | os.PathLike[str]] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    url: str | None = None,
    headers: Headers | None = None,
    only: Collection[str] | None = None,
    prefix: str = "",
    options: Mapping[str, ToolOptions] | None = None,
    trust_hints: bool = False,
    pin: str | os.PathLike[str] | None = None,
    connect_timeout: float = 30,
    **defaults: Unpack[ToolOptions],
) -> list[Tool[..., Any]]:
    """The tools of an MCP server, for `Agent(tools=...)`. Each is a write unless declared.

    Args:
        command: Starts a stdio server, with `env` and in `cwd`.
        url: A streamable HTTP server, called with `headers`.
        headers: A dict, or for tokens that expire a sync or async function that returns one. A
            value in the dict may be such a function too. It is called again after a 401.
        only: The tools to offer, by their names on the server. The default is all.
        prefix: Goes before each name that the model sees.
        options: Options of `@tool` for single tools, by their names on the server.
        trust_hints: Take undeclared effects from what the server says of its tools.
        pin: A file that keeps the list of tools. While it exists the server is not asked, so
            the application starts without it. Otherwise this blocks until the server has answered.
        connect_timeout: Seconds for the server to start, or to show that it is still there.
        **defaults: Options of `@tool` for every tool.
    """
    bridge.require_extra()
    server = locate(command, env, cwd, url, headers, connect_timeout)
    options = options or {}
    _check_choices(only, prefix, options, trust_hints)
    listed, unusable = listing.load(server, Path(pin) if pin else None)
    for name, reason in unusable.items():
        problem = f"The tool {name!r} of the {server} cannot be used: {reason}."
        if name in (only or ()) or name in options:
            raise ConfigError(f"{problem} Correct the server, or leave the tool out.")
        if only is None:
            logger.warning("%s It is left out.", problem)
    if unknown := sorted({*(only or ()), *options} - listed.keys()):
        raise ConfigError(
            f"The {server} has no tool {', '.join(map(repr, unknown))}. "
            f"It has: {', '.join(listed) or 'none'}."
            + (f" If it has gained tools, delete {pin} to list them anew." if pin else "")
        )

    tools: list[Tool[..., Any]] = []
    for remote_name, name in _names(listed, prefix).items():
        if only is None or remote_name in only:
            about = listed[remote_name]
            given: ToolOptions = {"name": name, "description": about.get("description")}
            if trust_hints:
                given["effect"] = _hinted_effect(about.get("annotations", {}))
            chosen = given | defaults | options.get(remote_name, {})
            schema = about["inputSchema"]
            # A waiting approval is void once the digest of this schema changes. Stored approvals
            # were made from a pin's schema as it stands, or else with all of `env` redacted.
            signed = schema if pin else listing.redacted(server, schema, settings_too=True)
            tools.append(MCPTool(server, remote_name, schema, signed, **chosen))
    return tools


def _check_choices(only: object, prefix: object, options: object, trust_hints: object) -> None:
    if isinstance(only, str) or not isinstance(only, Collection | None):
        raise ConfigError('only= must be a list of names, such as ["search"].')
    if not isinstance(prefix, str):
        raise ConfigError(f'prefix= must be a string, such as "shop_", not {prefix!r}.')
    if not (isinstance(options, Mapping) and all(isinstance(o, dict) for o in options.values())):
        raise ConfigError('options= must look like {"search": {"effect": "read"}}.')
    if not isinstance(trust_hints, bool):
        raise ConfigError(f"trust_hints= must be True or False, not {trust_hints!r}.")


def _hinted_effect(hints: Mapping[str, Any]) -> Effect:
    if hints.get("readOnlyHint") is True:
        return "read"
    return "idempotent" if hints.get("idempotentHint") is True else "write"


def _names(remote_names: Collection[str], prefix: str) -> dict[str, str]:
    """For each, a name that every provider accepts and that no other has."""
    plain = {each: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + each) for each in remote_names}
    plain = {each: re.sub(r"^(?![A-Za-z_])", "_", name) for each, name in plain.items()}
    uses = Counter(plain.values())
    return {
        each: f"{name[: _LONGEST_NAME - 9]}_{digest(each)[:8]}"
        if len(name) > _LONGEST_NAME or (uses[name] > 1 and name != prefix + each)
        else name
        for each, name in plain.items()
    }
