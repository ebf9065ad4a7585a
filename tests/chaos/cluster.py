"""A Ray cluster that serves the bank's agent, in a process of its own so that it can be killed."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import NamedTuple

from tests.chaos import processes
from tests.support.waiting import free_port, until

ROOT = Path(__file__).parents[2]
ON_LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
}
TIMEOUT = 150


class WorkerNode(NamedTuple):
    pid: int
    """Its raylet's."""
    address: str


class Cluster:
    """`nodes` and `library` have the methods of their namesakes in `cluster_process`."""

    def __init__(self, logs, environment, workers, on_bridge):
        self.size, self._on_bridge = workers, on_bridge
        # Ray may take a free port before Serve binds it. In our own network a fixed one is safe.
        self.port = 8000 if on_bridge else free_port()
        self.nodes, self.library = _Part(self._ask, "nodes"), _Part(self._ask, "library")
        self._logs, self._lock = logs, threading.Lock()
        self._scratch = Path(tempfile.mkdtemp())  # A socket's path has to be short.
        self._scratch.chmod(0o711)  # For the sandbox, which runs as nobody.
        self._connection, theirs = Pipe()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "RAY_", "RAYAGENT_"))
        }
        logs.mkdir()
        with theirs, (logs / "output").open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tests.chaos.cluster_process", str(theirs.fileno())],
                cwd=ROOT,
                env=inherited | ON_LOOPBACK | environment | {"RAY_TMPDIR": str(self._scratch)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def killed(self):
        return self._process.returncode is not None

    async def serve(self, model, store, scaling):
        await self._ask(self.size, self._on_bridge, self.port, model, store, scaling)

    def processes(self):
        return processes.family(self._process.pid)

    def titled(self, titles):
        found = [each for each in self.processes() if processes.title(each).startswith(titles)]
        return sorted(found, key=lambda each: each.pid)

    async def replace_lost_nodes(self):
        await self.nodes.add_workers(self.size - len(await self.nodes.workers()))

    async def kill(self):
        if self.killed:
            return
        victims = processes.kill_family(self._process.pid)
        self._process.communicate()
        await until(lambda: not any(map(processes.is_alive, victims)))
        for logs in self._scratch.glob("ray/session_latest/logs"):
            shutil.move(logs, self._logs / "ray")
        shutil.rmtree(self._scratch)

    async def _ask(self, *request):
        answer = await asyncio.to_thread(self._exchange, request)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _exchange(self, request):
        with self._lock:
            try:
                self._connection.send(request)
                if self._connection.poll(TIMEOUT):
                    return self._connection.recv()
            except (EOFError, OSError):
                pass
        output = (self._logs / "output").read_text()[-4000:]
        return RuntimeError(f"The cluster did not answer. The end of its output:\n{output}")


class _Part:
    def __init__(self, ask, name):
        self._ask = partial(ask, name)

    def __getattr__(self, method):
        return lambda *arguments: self._ask(method, arguments)
