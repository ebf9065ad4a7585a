"""Who may call the server at all. `caller.py` has who may do what to which session."""

import logging
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.requests import HTTPConnection

from rayagent.agent import Agent, reachable_from, tools_of_team
from rayagent.errors import ConfigError, InvalidInput
from rayagent.serve.failures import Refused
from rayagent.serve.grants import Authorize, Hook

logger = logging.getLogger(__name__)

KEY_VARIABLE = "RAYAGENT_API_KEY"


def configured_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def is_loopback(host: str) -> bool:
    address = _ip(host)
    return address.is_loopback if address else host == "localhost"


class Access:
    """The operator's choices. The key is not among them, because these are stored by Serve."""

    def __init__(
        self,
        authorize: Authorize | None = None,
        allow_unauthenticated: bool = False,
        allowed_hosts: Iterable[str] = (),
        require_idempotency_key: bool = False,
    ) -> None:
        if isinstance(allowed_hosts, str):
            raise ConfigError("allowed_hosts is a list of names, not a string.")
        self.hook = None if authorize is None else Hook(authorize)
        self._require_idempotency_key = require_idempotency_key
        self._allow_unauthenticated = allow_unauthenticated
        self._names = {"localhost", *(name.lower() for name in allowed_hosts)}

    def may_listen_on(self, host: str, key: str) -> bool:
        return bool(key or self.hook or self._allow_unauthenticated) or is_loopback(host)

    def admit(self, connection: HTTPConnection, key: str) -> None:
        """Refuse a request that has no business here, before its body is read."""
        _check_origin(connection.headers)
        if key:
            _check_key(connection.headers, key)
        elif not self.hook:
            self._check_address(connection)

    def check_idempotency_key(self, connection: HTTPConnection) -> None:
        """For a request that would start a second turn if it were sent twice."""
        if self._require_idempotency_key and not connection.headers.get("idempotency-key"):
            raise InvalidInput(
                "This server needs the header Idempotency-Key here, so that a retry cannot start "
                "a second turn. Send a new value with each request, and the same with its retries.",
                code="idempotency_key_required",
            )

    def warn_if_anyone_can_approve(self, agents: Iterable[Agent]) -> None:
        names = sorted(set(_needing_approval(agents)))
        if names and self.hook and not self.hook.takes_action:
            logger.warning(
                "authorize has no `action` parameter, so whoever may use a session can approve "
                "its calls to %s. Write it as authorize(request, agent, session, action).",
                ", ".join(names),
            )

    def _check_address(self, connection: HTTPConnection) -> None:
        # Serve's proxy may listen anywhere, whatever the application would like.
        arrived_at, _ = connection.scope.get("server") or ("", None)
        if not self.may_listen_on(arrived_at, key=""):
            raise Refused(
                f"This server has no authentication, so it answers only on loopback. Set "
                f"{KEY_VARIABLE}, or give it authorize or allow_unauthenticated."
            )
        # A page whose DNS name is pointed at this server counts as its own origin.
        name = re.sub(r":\d*$", "", connection.headers.get("host", "")).strip("[]").lower()
        if not _ip(name) and name not in self._names:
            raise Refused(
                f"This server has no authentication, so it does not answer to the name "
                f"{name[:80]!r}. Call it by its address, or add the name to allowed_hosts."
            )


def _needing_approval(agents: Iterable[Agent]) -> Iterator[str]:
    for agent in reachable_from(agents):
        for tool in tools_of_team(agent):
            if tool.approval or (agent.approve_writes and tool.effect != "read"):
                yield tool.name


def _check_key(headers: Mapping[str, str], key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    matches = secrets.compare_digest(given.strip().encode("latin-1"), key.encode())
    if scheme.lower() != "bearer" or not matches:
        raise Refused(
            "Send this server's key in the header `Authorization: Bearer KEY`.",
            code="unauthenticated",
        )


def _check_origin(headers: Mapping[str, str]) -> None:
    """With authentication too, since a hook may go by cookies, which any page can have sent."""
    if site := headers.get("sec-fetch-site"):
        foreign = site not in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if foreign:
        raise Refused(
            "A web page of another origin cannot call this server. Serve both from one origin.",
            code="cross_origin",
        )


def _ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
