"""The process from which a whole cluster descends. It does what a `Cluster` asks of it."""

import asyncio
import logging
import os
import secrets
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

import ray
from ray import cluster_utils, serve
from ray._private import internal_api, services, state
from ray._private.node import Node

import rayagent.serve
from rayagent import RayAgentError, Runtime, shell_tool
from tests.chaos import network
from tests.chaos.cluster import WorkerNode
from tests.chaos.processes import kill_family
from tests.shell.support import workspace
from tests.support.bank import teller
from tests.support.waiting import free_port

SYSTEM_CONFIG = {
    # A killed node is given up after 2 s. A slow one gets 14 s, since the machine may be busy.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 4,
    "idle_worker_killing_time_threshold_ms": 60_000,
    "worker_maximum_startup_concurrency": 4,
    # At Ray's low priority for workers, one takes a minute to start while other tests are running.
    "worker_niceness": 0,
    "agent_register_timeout_ms": 120_000,
}
TOO_LITTLE_FOR_A_SESSION = 100 << 20
PLENTY = 8 << 30
AGENT_PORTS = {
    "dashboard_agent_listen_port": 7001,
    "metrics_agent_port": 7002,
    "metrics_export_port": 7003,
    "runtime_env_agent_port": 7004,
}
"""Fixed for a node with a namespace of its own. Unless it is told these, a raylet gives its agents
15 s to choose them and then crashes, as happens while a lost node's actors are restarting."""


class Nodes:
    """With `on_bridge`, each worker node gets a network namespace and an address of its own."""

    def __init__(self, on_bridge):
        self._addresses = network.worker_addresses() if on_bridge else None
        head = network.HEAD if on_bridge else "127.0.0.1"
        # Ray starts its dashboard even when told not to, and that asks clouds for their metadata.
        Node.start_api_server = lambda *_, **__: None
        self._cluster = cluster_utils.Cluster(shutdown_at_exit=False, enable_token_auth=False)
        self._add(
            node_ip_address=head,
            memory=TOO_LITTLE_FOR_A_SESSION,
            no_monitor=True,
            _system_config=SYSTEM_CONFIG,
        )
        ray.init(
            self._cluster.address,
            _node_ip_address=head,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )

    async def workers(self):
        """By id, each worker node that runs, and that Ray has not given up."""
        alive = {node["NodeID"] for node in _living_nodes()}
        return {
            node.node_id: WorkerNode(_raylet(node).pid, node.node_ip_address)
            for node in self._cluster.worker_nodes
            if node.node_id in alive and _raylet(node).poll() is None
        }

    async def add_workers(self, count):
        for _ in range(count):
            await asyncio.to_thread(self._add_worker)

    async def add_worker_behind(self, wrapper):
        """Start a node's raylet, and so its workers, through a command. Returns its pid."""
        with _started_through(wrapper):
            return _raylet(self._add(memory=TOO_LITTLE_FOR_A_SESSION)).pid

    async def counts(self):
        stats = [
            internal_api.node_stats(node["NodeManagerAddress"], node["NodeManagerPort"], False)
            for node in _living_nodes()
        ]
        workers = [worker for node in stats for worker in node.core_workers_stats]
        actors = state.actors(actor_state_name="ALIVE").values()
        proxies = {each["Pid"] for each in actors if each["ActorClassName"] == "ProxyActor"}
        objects = {each.pid: each.num_object_refs_in_scope for each in workers}
        in_proxies = sum(objects.pop(pid, 0) for pid in proxies)
        return {"actors": len(actors), "objects": sum(objects.values()), "in proxy": in_proxies}

    def _add_worker(self):
        if self._addresses is None:
            wrapper, options = [], {name: free_port() for name in AGENT_PORTS}
        else:
            address = next(self._addresses)
            wrapper, options = (
                network.in_own_namespace(address),
                AGENT_PORTS | {"node_ip_address": address},
            )
        # Ray passes the other three on to the raylet, and omits this one.
        flag = f"--dashboard_agent_listen_port={options['dashboard_agent_listen_port']}"
        # Each node has a disk of its own.
        cache = Path(os.environ["RAY_TMPDIR"], f"disk-{secrets.token_hex(4)}")
        with _started_through([*wrapper, "env", f"RAYAGENT_SHELL_CACHE={cache}"], flag):
            return self._add(memory=PLENTY, **options)

    def _add(self, **options):
        node = self._cluster.add_node(
            include_dashboard=False,
            include_log_monitor=False,
            **{"dashboard_agent_listen_port": free_port()} | options,
        )
        # As an init process would. Workers outlive a dead raylet for as long as nobody reaps it.
        threading.Thread(target=_raylet(node).wait, daemon=True).start()
        return node


class Library:
    """A second application, through the Python API. It answers with the JSON of HTTP."""

    def __init__(self, agent):
        self._agent = agent
        self._runtime = None

    async def open(self, store, scaling):
        self._runtime = await Runtime(self._agent, store=store, scaling=scaling).start()

    async def give_a_shell(self):
        self._agent = teller(self._agent.model, shell_tool(sandbox="bubblewrap"))

    async def files(self, session):
        return await workspace(self._session(session))

    async def close(self):
        await self._runtime.close()

    async def send(self, session, text, metadata):
        return (await self._session(session).send(text, metadata=metadata)).id

    async def wait(self, session, turn):
        return (await self._session(session).turn(turn).wait(60)).model_dump(mode="json")

    async def approve(self, session, call):
        await self._session(session).approve(call)

    async def history(self, session):
        events = self._session(session).events(follow=False)
        return [event.model_dump(mode="json") async for event in events]

    def _session(self, session):
        return self._runtime.session(self._agent, session)


def _started_through(wrapper, *flags):
    start = services.start_ray_process

    def wrapped(command, *arguments, **options):
        return start([*wrapper, *command, *flags], *arguments, **options)

    return patch.object(services, "start_ray_process", wrapped)


def _raylet(node):
    return node.all_processes["raylet"][0].process


def _living_nodes():
    return [node for node in ray.nodes() if node["Alive"]]


def _end_with_parent():
    """However the tests end, their end of our standard input closes."""
    while os.read(0, 1):
        pass
    kill_family(os.getpid())
    os._exit(1)


async def main():
    connection = Connection(int(sys.argv[1]))
    workers, on_bridge, port, model, store, scaling = connection.recv()
    nodes, agent, http = Nodes(on_bridge), teller(model), {"host": "127.0.0.1", "port": port}
    await asyncio.gather(
        nodes.add_workers(workers),
        asyncio.to_thread(serve.start, proxy_location="HeadOnly", http_options=http),
    )
    application = rayagent.serve.app(agent, store=store, scaling=scaling, replicas=2)
    await asyncio.to_thread(serve.run, application)
    connection.send("ready")

    parts = {"nodes": nodes, "library": Library(agent)}
    while True:
        part, method, arguments = await asyncio.to_thread(connection.recv)
        try:
            connection.send(await getattr(parts[part], method)(*arguments))
        except RayAgentError as error:
            connection.send(error)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent).start()
    try:
        asyncio.run(main())
    except Exception:
        logging.exception("The cluster's process failed.")
    kill_family(os.getpid())
    os._exit(1)
