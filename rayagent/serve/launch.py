"""Running the API in the foreground until a signal, on Ray Serve or in this process."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from rayagent.agent import Agent
from rayagent.errors import ConfigError, RayAgentError
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet.settings import FleetOptions
from rayagent.serve.access import KEY_VARIABLE, Access, configured_key
from rayagent.serve.local import LocalServer, listen
from rayagent.serve.preflight import preflight
from rayagent.session.in_process import Local
from rayagent.session.scaling import Scaling
from rayagent.session.service import audit
from rayagent.session.service.commands import Service
from rayagent.storage.store import Store
from rayagent.telemetry.observer import Telemetry

APPLICATION = "rayagent"
ONE_LOOP = {
    # Nothing in a replica blocks, so handing each request between threads would only cost CPU.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}


@dataclass(frozen=True)
class Launch:
    agents: Sequence[Agent]
    store: Store
    scaling: Scaling
    access: Access
    fleet: FleetOptions
    host: str
    port: int
    announce: Callable[[str], None]

    def __post_init__(self) -> None:
        if not self.access.may_listen_on(self.host, configured_key()):
            raise ConfigError(
                f"On {self.host}, anyone who can reach this machine could run the agents' tools. "
                f"Set {KEY_VARIABLE}, pass --authorize, or pass --allow-unauthenticated."
            )
        self.access.warn_if_anyone_can_approve(self.agents)

    def in_process(self) -> None:
        async def serve(listener: socket.socket) -> None:
            registry, fleet = await preflight(self.agents, self.store, self.fleet)
            hosting = Local(
                self.store, registry, self.scaling, Telemetry(), sweep=True, settings=fleet
            )
            service = Service(
                self.store, hosting, registry, self.scaling.max_wait, self.fleet.quotas
            )
            audit.turn_on()
            server = LocalServer(service, self.access)
            self._announce_address()
            await server.serve([listener])

        # Once it has shut down, uvicorn raises the signal again for whoever handled it before.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with listen(self.host, self.port) as listener, suppress(KeyboardInterrupt):
            asyncio.run(serve(listener))

    def on_ray(self, replicas: int) -> None:
        from ray import serve

        from rayagent.cluster import starting
        from rayagent.serve.replica import DeploymentConfig, deployment

        config = DeploymentConfig.of(
            self.agents, self.access, self.store.url, self.scaling, self.fleet
        )
        os.environ.update(ONE_LOOP | dict(os.environ))  # For a Ray that this starts.
        starting.connect()
        if starting.ray_is_private():
            # Its replicas will have our environment, and would take a while to say the same.
            asyncio.run(preflight(self.agents, self.store, self.fleet))
            listen(self.host, self.port).close()
        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno > logging.INFO)
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        try:
            with self._starting_actors(config.code) if starting.ray_is_private() else nullcontext():
                serve.start(http_options={"host": self.host, "port": self.port})
                serve.run(deployment(config, replicas), name=APPLICATION)
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            raise ConfigError(f"Ray Serve could not start the application. {reason}") from None
        self._announce_address()
        stop.wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.announce("Stopping: running writes get to finish, and sessions are handed over.")
        serve.delete(APPLICATION)
        if starting.ray_is_private():
            _drain_what_is_left()

    @contextmanager
    def _starting_actors(self, code: str) -> Iterator[None]:
        """Join the replicas' deployment early, so that its processes start beside Serve's."""
        from rayagent.cluster.client import join

        async def stay_joined() -> None:
            registry = AgentRegistry(self.agents, os.environ)
            with suppress(RayAgentError):  # The replica meets the same fault, and reports it.
                fleet = self.fleet.checked(registry, os.environ)
                router = await join(
                    self.store, registry, self.scaling, fleet, sweep=False, code=code
                )
                await asyncio.to_thread(is_served.wait)
                await router.close()

        is_served = threading.Event()
        threading.Thread(target=asyncio.run, args=[stay_joined()], daemon=True).start()
        try:
            yield
        finally:
            is_served.set()

    def _announce_address(self) -> None:
        host = f"[{self.host}]" if ":" in self.host else self.host
        names = ", ".join(agent.name for agent in self.agents)
        url = f"http://{host}:{self.port}"
        self.announce(f"Serving {names} at {url} from {self.store.url}. Console: {url}/console")


def _drain_what_is_left() -> None:
    """A replica that has just died still counts, so the last live one may not have drained."""
    import ray

    from rayagent.placement.interfaces import DIRECTORY

    actors: list[Any] = ray.util.list_named_actors(all_namespaces=True)
    for actor in actors:
        if actor["name"] == DIRECTORY:
            with suppress(ValueError, ray.exceptions.RayError):
                ray.get(ray.get_actor(DIRECTORY, actor["namespace"]).shut_down.remote())
