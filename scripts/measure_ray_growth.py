"""Show the memory that Ray keeps for each task that is started behind Ray Serve.

Nothing here is rayagent's. Ray gives a call the depth of the last call that its process received,
plus one. Serve's proxy and replica call each other, so their depth keeps rising, and Ray keeps a
scheduling class for each depth at which a task has been started. A Ray that has mended this grows
no faster with tasks than with `--no-tasks`.
"""

import argparse
import logging
import socket
import time

import httpx
import psutil
import ray
from ray import serve
from starlette.requests import Request

ROUNDS, REQUESTS_EACH = 6, 5000


@ray.remote(num_cpus=0, max_retries=0, enable_task_events=False)
def nothing() -> None:
    pass


@serve.deployment(logging_config={"enable_access_log": False})
class Caller:
    def __init__(self, starts_tasks: bool) -> None:
        self._starts_tasks = starts_tasks

    async def __call__(self, request: Request) -> int:
        await request.body()
        if self._starts_tasks:
            await nothing.remote()
        return ray._private.worker.global_worker.task_depth


def private_mb(name: str) -> float:
    family = psutil.Process().children(recursive=True)
    return sum(each.memory_full_info().uss for each in family if each.name().startswith(name)) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-tasks", action="store_true")
    starts_tasks = not parser.parse_args().no_tasks
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(Caller.bind(starts_tasks))
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        for number in range(1, ROUNDS + 1):
            began = time.monotonic()
            for _ in range(REQUESTS_EACH):
                depth = client.post("/", content=b"x").raise_for_status().text
            print(
                f"{number * REQUESTS_EACH} requests, the last {REQUESTS_EACH} in "
                f"{time.monotonic() - began:.0f} s: depth {depth}, "
                f"replica {private_mb('ray::ServeReplica'):.1f} MB, "
                f"raylet {private_mb('raylet'):.1f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
