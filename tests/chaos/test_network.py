"""A partition cuts what it should and nothing else."""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import islice

import pytest

from tests.chaos.network import HEAD, MODEL, NODES, STORE, in_own_namespace, worker_addresses

PORT = 4000
NODE = f"""
import socket, sys
listener = socket.create_server(("", {PORT}))
print("listening", flush=True)
for address in sys.stdin:
    try:
        socket.create_connection((address.strip(), {PORT}), timeout=0.5).close()
        print("reached", flush=True)
    except TimeoutError:
        print("timed out", flush=True)
"""


@contextmanager
def node_at(address):
    """Gives a function that says whether the node can connect to an address."""

    def reaches(other):
        print(other, file=process.stdin, flush=True)
        return {"reached\n": True, "timed out\n": False}[process.stdout.readline()]

    command = [*in_own_namespace(address), sys.executable, "-c", NODE]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "listening\n"
        yield reaches


@pytest.mark.parametrize("others", [NODES, STORE], ids=["nodes", "store"])
def test_a_partition_cuts_off_one_node_from_one_side_until_it_heals(network, others):
    victim, neighbour = islice(worker_addresses(), 2)
    everyone = {HEAD, neighbour, STORE, MODEL}
    with ExitStack() as stack:
        for address in (HEAD, "127.0.0.1"):
            stack.enter_context(socket.create_server((address, PORT)))
        from_victim, from_neighbour = (stack.enter_context(node_at(a)) for a in (victim, neighbour))

        with network.partition(victim, others) as dropped:
            assert all(map(from_neighbour, (HEAD, STORE, MODEL)))
            assert dropped() == 0
            lost = {each for each in everyone if not from_victim(each)}
            assert lost == ({STORE} if others == STORE else {HEAD, neighbour})
            assert from_neighbour(victim) == (others == STORE)
            assert dropped() >= len(lost)

        assert all(map(from_victim, everyone))
        assert from_neighbour(victim)
