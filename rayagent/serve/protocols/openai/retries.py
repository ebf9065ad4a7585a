"""Retries from clients that send no Idempotency-Key.

OpenAI's own clients, and all that is built on them, retry a request that has timed out, and number
their attempts in a header. So a first attempt stores a key under a digest of its caller and its
body, and a retry, on any replica, takes the latest key that it finds there.
"""

import time
from contextlib import suppress
from hashlib import sha256
from secrets import token_hex

import orjson
from fastapi import Request

from rayagent.agent import tools_of_team
from rayagent.core.api import inputs
from rayagent.core.digests import digest
from rayagent.errors import Conflict, RayAgentError
from rayagent.serve.context import AppState, AuthorizedRequest
from rayagent.serve.protocols.segments import Segment
from rayagent.storage.layout import REQUESTS, tenant_prefix
from rayagent.storage.registers import Register

_ATTEMPT = "x-stainless-retry-count"
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout")
_LONGEST_TIMEOUT, _LONGEST_PAUSE = 3600.0, 60.0
_CREDENTIALS = ("authorization", "api-key", "x-api-key")
"""Not cookies, which a load balancer may renew between two attempts."""


class RequestKey:
    """What a request's session id and request id are made from."""

    def __init__(self, request: Request, app_state: AppState) -> None:
        app_state.access.check_idempotency_key(request)
        given = request.headers.get("idempotency-key")
        self.value = given or token_hex(16)
        self._request = request
        self._is_final = bool(given) or not request.headers.get(_ATTEMPT, "").isdecimal()

    async def share_with_retries(self, authorized: AuthorizedRequest) -> None:
        """This may change `value`. It needs a grant, which tells who the caller is."""
        if self._is_final:
            return
        self._is_final = True
        prefix = f"{tenant_prefix(authorized.address.tenant)}{REQUESTS}"
        register = Register(authorized.caller.store, f"{prefix}{await self._digest(authorized)}/")
        attempt = int(self._request.headers[_ATTEMPT][:3])
        ours = orjson.dumps({"format": 2, "key": self.value, "at": time.time(), "attempt": attempt})
        version = await register.latest()
        # A first attempt whose client has hung up was held up on its way, and may have been
        # overtaken by its own retry.
        is_late = attempt or await self._request.is_disconnected()
        last = await register.read(version) if is_late else None
        if not (last and self._joins(last, attempt)):
            last = await register.write(version + 1, ours)
        # One that loses the race to another first attempt goes on alone. Its retry would then join
        # that other request, which is the same and from the same caller.
        if self._joins(last, attempt):
            self.value = orjson.loads(last)["key"]

    def _joins(self, stored: bytes, attempt: int) -> bool:
        earlier = orjson.loads(stored)
        longest = max(attempt, 1) * (self._timeout() + _LONGEST_PAUSE)
        return bool(attempt or earlier["attempt"]) and time.time() < earlier["at"] + longest

    def _timeout(self) -> float:
        for name in _TIMEOUTS:
            with suppress(ValueError):
                return min(_LONGEST_TIMEOUT, float(self._request.headers.get(name, "")))
        return _LONGEST_TIMEOUT

    async def _digest(self, authorized: AuthorizedRequest) -> str:
        grant, headers = authorized.grant, self._request.headers
        # A token may be renewed between two attempts, so a name is better where there is one.
        caller = grant.by or [*map(headers.get, _CREDENTIALS), inputs.secrets(grant.secrets)]
        body = sha256(await self._request.body()).hexdigest()
        metadata = inputs.metadata(grant.metadata)
        return digest(caller, metadata, headers.get("rayagent-session-prefix"), body)


async def discouraging_retries(
    error: RayAgentError, request: Request, segment: Segment
) -> RayAgentError:
    """The error, marked if a retry would start another turn and so repeat this one's writes.

    The AI SDK retries a 409 or a 5xx whatever our headers say. OpenAI's clients heed them, but
    LlamaIndex calls one anew after a 5xx.
    """
    is_heeded = _ATTEMPT in request.headers and isinstance(error, Conflict)
    gave_answers = segment.after_wait > 0  # They name their turn, so they are safe to repeat.
    if is_heeded or gave_answers or request.headers.get("idempotency-key"):
        return error
    authorized = segment.authorized
    tools = tools_of_team(authorized.caller.registry.agents[authorized.address.agent])
    writes = {tool.name for tool in tools if tool.effect != "read"}
    try:
        started = {e.tool async for e in segment.events_so_far() if e.type == "tool.started"}
    except RayAgentError:
        started = writes
    if writes & started:
        error.details["after_a_write"] = True
    return error
