"""Joining the current Ray, or starting a private one."""

import asyncio
import logging
import os
import socket
import sys
import threading
import warnings
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from rayagent.cluster import ray_internals
from rayagent.core.text import inert
from rayagent.errors import ConfigError

IDLE_WORKER_VARIABLE = "RAY_idle_worker_killing_time_threshold_ms"
PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: stay on loopback.
    # By default Ray ends a worker that is idle for a second, and each burst starts them anew.
    IDLE_WORKER_VARIABLE: "60000",
    "RAY_worker_niceness": "0",  # Or any busy program on a laptop starves the sessions.
    # Bookkeeping on every call, for a dashboard that this Ray does not have.
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}

_ANSWERS_WITHIN = 10.0

_lock = threading.Lock()
_private_session = ""
_SHOWN = {"call", "DirectoryActor", "ReplicaActor", "SessionActorServer", "SharedWorkerActor"}


async def ensure_ray() -> None:
    if ray.is_initialized():
        return
    started: Future[None] = Future()

    def start_and_wait() -> None:
        try:
            connect()
            started.set_result(None)
        except BaseException as error:
            started.set_exception(error)
        else:
            # Linux kills Ray's processes with the thread that started them.
            threading.Event().wait()

    threading.Thread(target=start_and_wait, name="rayagent.ray", daemon=True).start()
    await asyncio.shield(asyncio.wrap_future(started))


def connect() -> None:
    """Blocking. A Ray that this starts lives only as long as the calling thread."""
    global _private_session
    with _lock, warnings.catch_warnings(action="ignore"):
        if ray.is_initialized():
            return
        logging.getLogger("ray").setLevel(logging.ERROR)
        ray_internals.silence_the_raylet()
        address = os.environ.get("RAY_ADDRESS") or running_cluster()
        try:
            if address and address != "local":
                ray.init(logging_level=logging.ERROR, log_to_driver=False)
                return
            for name, value in PRIVATE_RAY.items():
                os.environ.setdefault(name, value)
            ray_internals.stay_on_this_machine()
            ray.init(
                "local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=True
            )
            ray_internals.on_worker_output(_show)
            _private_session = cluster_id()
        except AuthenticationError as error:
            raise ConfigError(
                f"The Ray cluster at {address} refuses this process's token. Set RAY_AUTH_MODE and "
                "RAY_AUTH_TOKEN as the cluster has them."
            ) from error
        except ConnectionError as error:
            raise ConfigError(_no_answer(address)) from error


def running_cluster() -> str | None:
    """The address of the last `ray start`, if its head still listens.

    Only `ray stop` removes Ray's note of it, and Ray would try a dead one for over ten minutes.
    """
    if address := ray_internals.last_cluster_address():
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _ANSWERS_WITHIN).close()
        except ConnectionRefusedError:
            return None
        except OSError as error:
            raise ConfigError(_no_answer(address)) from error
    return address


def _no_answer(address: str | None) -> str:
    return (
        f"The Ray cluster at {address} does not answer. Start it, or set RAY_ADDRESS=local to run "
        "a private Ray."
    )


def _show(output: dict[str, Any]) -> None:
    """What tools and hooks print or log, and the directory's warnings, on standard error."""
    if (output.get("actor_name") or output.get("task_name")) in _SHOWN:
        sys.stderr.write("".join(f"{inert(line)}\n" for line in output["lines"]))


def cluster_id() -> str:
    return str(ray.get_runtime_context().get_session_name())


def ray_is_private() -> bool:
    """Whether the Ray in use ends with this process."""
    return bool(ray.is_initialized()) and cluster_id() == _private_session
