"""The API as an ordinary ASGI application, on a runtime that its owner holds."""

import asyncio
from collections.abc import Iterable

from starlette.types import ASGIApp, Receive, Scope, Send

from rayagent.errors import ConfigError, RayAgentError, Unavailable
from rayagent.runtime import Runtime
from rayagent.serve.access import Access
from rayagent.serve.closing import Closing
from rayagent.serve.failures import failure
from rayagent.serve.grants import Authorize
from rayagent.session.service.commands import Service


def asgi(
    runtime: Runtime,
    *,
    authorize: Authorize | None = None,
    allow_unauthenticated: bool = False,
    allowed_hosts: Iterable[str] = (),
    require_idempotency_key: bool = False,
) -> ASGIApp:
    """The HTTP API and the console, to mount under any prefix or to give to an ASGI server.

    Open the runtime in your application's lifespan, so that it resumes sessions from the start. One
    that is not open is started by the first request. The other arguments are those of `app`.
    """
    if not isinstance(runtime, Runtime) or not runtime._registry.agents:
        raise ConfigError("Pass a runtime that has agents: asgi(Runtime(support, billing)).")
    access = Access(authorize, allow_unauthenticated, allowed_hosts, require_idempotency_key)
    access.warn_if_anyone_can_approve(runtime._registry.public.values())
    return _Mounted(runtime, access)


class _Mounted:
    def __init__(self, runtime: Runtime, access: Access) -> None:
        self._runtime, self._access = runtime, access
        self._starting = asyncio.Lock()
        self._served: tuple[Service, ASGIApp] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":  # Only a server sends these, and no parent application.
            return await self._live(receive, send)
        try:
            api = await self._api()
        except RayAgentError as error:
            return await failure(error)(scope, receive, send)
        # A copy, since the gate rewrites the path, and the parent's middleware may still read it.
        return await api(dict(scope), receive, send)

    async def _api(self) -> ASGIApp:
        from rayagent.serve.api import create_api  # FastAPI takes a while to import.

        if self._served and self._runtime._started is None:
            raise Unavailable("This server is shutting down. Try again.", code="shutting_down")
        async with self._starting:
            service = (await self._runtime.start())._service
        if self._served is None or self._served[0] is not service:
            self._served = service, create_api(service, self._access, Closing())
        return self._served[1]

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        is_ours = self._runtime._started is None
        try:
            await self._runtime.start()
        except RayAgentError as error:
            return await send({"type": "lifespan.startup.failed", "message": error.message})
        await send({"type": "lifespan.startup.complete"})
        await receive()
        if is_ours:
            await self._runtime.close()
        return await send({"type": "lifespan.shutdown.complete"})
