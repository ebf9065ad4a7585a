"""What a request offers that goes unused, and how its sender finds that out.

Chat UIs add tools of their own to every request. A model is free to call none of them, so such a
request gets an answer. A developer who expected a call is told in a header and in the log.
"""

import logging
from collections.abc import Iterable, Sequence
from functools import lru_cache
from urllib.parse import quote

from fastapi import Response

from rayagent.agent import tools_of_team
from rayagent.serve.context import AuthorizedRequest

logger = logging.getLogger(__name__)

# Proxies refuse a response whose headers pass 4 KiB.
_MAX_LISTED_CHARACTERS = 1024
_MAX_NAME_CHARACTERS = 80


def unknown_tools(authorized: AuthorizedRequest, names: Iterable[object]) -> list[str]:
    """A request may list the client-side tools that the agent has, but cannot add to them."""
    agent = authorized.caller.registry.agents[authorized.address.agent]
    known = [tool.name for tool in tools_of_team(agent) if tool.client]
    return [f"tools.{name}" for name in names if name not in known]


def reporting(
    response: Response, authorized: AuthorizedRequest, ignored: Sequence[str]
) -> Response:
    if ignored:
        names = ", ".join(quote(name[:_MAX_NAME_CHARACTERS], safe="") for name in ignored)
        if len(names) > _MAX_LISTED_CHARACTERS:
            names = names[:_MAX_LISTED_CHARACTERS].rpartition(", ")[0] + ", ..."
        response.headers["rayagent-ignored"] = names
        _warn_once(authorized.address.agent, names)
    return response


@lru_cache(maxsize=256)
def _warn_once(agent: str, names: str) -> None:
    logger.warning(
        "Requests to the agent %r are answered without: %s. A client's tool is called only if the "
        "agent defines it with @tool(client=True). See docs/reference/protocols.md for the others.",
        agent,
        names,
    )
