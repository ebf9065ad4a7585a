import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rayagent import Client
from tests.chaos import processes
from tests.support.bank import Ledger, Playwright
from tests.support.waiting import free_port, until

ROOT = Path(__file__).parents[2]
# In a process of its own, since this one may be in another Ray, with other settings.
_WATCH = """
import ray, time
ray.init()
while not time.sleep(0.5):
    print("alive", *(node["NodeID"] for node in ray.nodes() if node["Alive"]))
"""
# Ray's setting for staying on loopback also forbids a node to join a cluster.
_RAY = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER, services.get_node_ip_address = True, lambda *_: "127.0.0.1"
main()
"""


class Cluster:
    """Each node is a `ray start --block`, as in a pod. Packages in `site` come before ours."""

    def __init__(self, folder, model):
        self.site, self.store, self.ledger = folder / "site", folder / "store", Ledger(folder)
        self.address, self.port = f"127.0.0.1:{free_port()}", free_port()
        self._folder, self.model, self._started = folder, model, []
        self._scratch = tempfile.mkdtemp()  # A socket's path has to be short.
        self._watcher = None
        self.site.mkdir()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "RAYAGENT_"))
        } | {
            "PYTHONPATH": os.pathsep.join(map(str, [self.site, ROOT])),
            "RAY_TMPDIR": self._scratch,
            "RAY_AUTH_MODE": "disabled",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_idle_worker_killing_time_threshold_ms": "60000",
            "RAY_worker_niceness": "0",  # Or any busy process on the machine starves the workers.
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "600",
        }

    async def start_head(self, *options):
        port = self.address.partition(":")[2]
        await self._start_node("--head", f"--port={port}", "--include-dashboard=false", *options)

    async def add_node(self, *options):
        return await self._start_node(f"--address={self.address}", *options)

    async def nodes(self):
        """The ids of those that are alive."""
        if not self._watcher:
            self._watcher = self._start([sys.executable, "-c", _WATCH], RAY_ADDRESS=self.address)

        def listings():
            return re.findall(r"^alive (.*)\n", self._watcher.log.read_text(), re.MULTILINE)

        stale = len(listings()) + 1
        return set((await until(lambda: listings()[stale:]))[-1].split())

    def run_application(self, scaling, **options):
        options |= {"model": self.model.url, "store": str(self.store), "scaling": scaling}
        program = [sys.executable, "-m", "tests.nodes.application", json.dumps(options)]
        return self._start(program, RAY_ADDRESS=self.address)

    async def deploy(self, **scaling):
        process, head = self.run_application(scaling, port=self.port), self._started[0]

        def is_deployed():
            for each in (process, head):
                assert each.poll() is None, each.log.read_text()
            return "Deployed." in process.log.read_text()

        await until(is_deployed, timeout=200)

    def client(self):
        return Client(f"http://127.0.0.1:{self.port}", api_key="", max_wait=120)

    def titled(self, title):
        everyone = [each for node in self._started for each in processes.family(node.pid)]
        return [each for each in everyone if processes.title(each).startswith(title)]

    def worker_output(self):
        logs = Path(self._scratch).glob("ray/session_latest/logs/worker-*.err")
        return "".join(each.read_text() for each in logs)

    def close(self):
        for process in self._started:
            processes.kill_family(process.pid)
            process.wait()
        for logs in Path(self._scratch).glob("ray/session_latest/logs"):
            shutil.move(logs, self._folder / "ray")
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def _start_node(self, *options):
        command = [sys.executable, "-c", _RAY, "start", "--block", "--num-cpus=1"]
        command += ["--object-store-memory=100000000", "--dashboard-agent-listen-port=0"]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        node = self._start([*command, *options])
        await until(lambda: node.poll() is not None or "--block" in node.log.read_text(), 120)
        assert node.poll() is None, node.log.read_text()
        return node

    def _start(self, command, **variables):
        log = self._folder / f"output-{len(self._started)}"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=self.environment | variables | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self._started.append(process)
        return process


@pytest.fixture
async def cluster(tmp_path):
    with Playwright() as model:
        cluster = Cluster(tmp_path, model)
        try:
            yield cluster
        finally:
            await asyncio.to_thread(cluster.close)
