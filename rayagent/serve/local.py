"""The same API with no Ray: one process serves HTTP and runs the sessions."""

import socket

import uvicorn

from rayagent.errors import ConfigError
from rayagent.serve.access import Access
from rayagent.serve.api import create_api
from rayagent.serve.closing import Closing
from rayagent.session.service.commands import Service

_LAST_REQUESTS_TIMEOUT = 5


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class LocalServer(uvicorn.Server):
    """Serves until a signal or `should_exit`, then hands its sessions over."""

    def __init__(self, service: Service, access: Access) -> None:
        self._service, self._closing = service, Closing()
        config = uvicorn.Config(
            create_api(service, access, self._closing),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_LAST_REQUESTS_TIMEOUT,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._closing.begin()
        await super().shutdown(sockets)
        await self._service.hosting.close(hand_over=True)
