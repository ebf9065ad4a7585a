"""A private network in which each worker node can be cut off. It needs root and nftables.

    the run's namespace                                  a namespace for each worker node
    the test, MinIO, the model, the head node ── bridge ──── veth ── raylet and workers

No namespace has a name or a route to the outside. The kernel removes each one, with its interfaces
and rules, when its last process ends, so even a run that is killed leaves nothing to clean up.
"""

import ctypes
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_network
from pathlib import Path

STORE, MODEL = "10.0.0.1", "10.0.0.2"
"""Each has an address of its own, so that a node can lose one and keep the other."""
NODES = ip_network("10.0.128.0/17")
HEAD = str(NODES[1])

_PROGRAMS = ("ip", "nft", "nsenter", "setpriv", "unshare")
_CLONE_NEWNET = 0x40000000

# Left to itself, a bridge takes the MAC address of one of its ports, and changes it when that goes.
_BRIDGE = f"""
link set lo up
link add name bridge0 address 02:00:00:00:00:01 up type bridge
address add {HEAD}/16 dev bridge0
address add {STORE}/16 dev bridge0
address add {MODEL}/16 dev bridge0
"""
# MinIO and the scripted model listen on loopback, which another namespace cannot reach.
_TO_LOOPBACK = f"""
table ip services {{
    chain from_workers {{
        type nat hook prerouting priority -100
        ip daddr {{ {STORE}, {MODEL} }} dnat to 127.0.0.1
    }}
    chain from_head {{
        type nat hook output priority -100
        ip daddr {{ {STORE}, {MODEL} }} dnat to 127.0.0.1
    }}
}}
"""
# The bridge drops the packets. A rule on the sender would tell it so, which a broken link does not.
_PARTITION = """
table bridge {table} {{
    counter dropped {{}}
    chain from_node {{
        type filter hook prerouting priority -300
        ip saddr {node} ip daddr {others} counter name dropped drop
    }}
    chain to_node {{
        type filter hook postrouting priority -300
        ip saddr {others} ip daddr {node} counter name dropped drop
    }}
}}
"""
_JOIN_BRIDGE = """
ip link add name eth0 type veth peer name {port} netns {owner}
nsenter --target {owner} --net ip link set {port} master bridge0 up
ip address add {address}/16 dev eth0
ip link set eth0 up
ip link set lo up
exec "$@"
"""


class NoPrivateNetwork(Exception):
    """This machine, or this user, cannot make one."""


class Network:
    """Made only by `private_network`, so that no rule can land in the machine's own firewall."""

    def __init__(self):
        self._namespace, self._partitions = _namespace_of_this_thread(), 0

    @contextmanager
    def partition(self, node, others):
        """Drop all packets between a worker's address and an address or a range, both ways.

        Gives a function that returns how many have been dropped so far.
        """
        assert _namespace_of_this_thread() == self._namespace, "This thread is outside the network."
        self._partitions += 1
        table = f"partition{self._partitions}"
        _run("nft", "--file", "-", input=_PARTITION.format(table=table, node=node, others=others))
        try:
            yield partial(_dropped, table)
        finally:
            _run("nft", "delete", "table", "bridge", table)


@contextmanager
def private_network():
    """Move this thread into a new network, and back afterwards.

    The threads and processes that it starts meanwhile are inside, and all others stay outside. An
    event loop keeps threads of its own, so start a new one in here.
    """
    if missing := [each for each in _PROGRAMS if not shutil.which(each)]:
        raise NoPrivateNetwork(
            f"Network partitions need {', '.join(missing)} on PATH. On Debian, install nftables, "
            "iproute2 and util-linux."
        )
    libc = ctypes.CDLL(None, use_errno=True)  # Python has os.unshare and os.setns only from 3.12.
    with Path("/proc/thread-self/ns/net").open("rb") as outside:
        if libc.unshare(_CLONE_NEWNET):
            raise NoPrivateNetwork(
                "Network partitions need root, to make a network namespace: "
                f"{os.strerror(ctypes.get_errno())}."
            )
        try:
            _run("ip", "-batch", "-", input=_BRIDGE)
            Path("/proc/sys/net/ipv4/conf/bridge0/route_localnet").write_text("1")
            _run("nft", "--file", "-", input=_TO_LOOPBACK)
            yield Network()
        finally:
            if libc.setns(outside.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "Cannot return to the original network.")


def worker_addresses():
    """None is used twice, since a node that is gone may still have packets on their way to it."""
    return (str(NODES[number]) for number in range(2, NODES.num_addresses - 1))


def in_own_namespace(address):
    """What to put before a command, to run it at that address. Call it inside the network."""
    # `ip` finds a namespace by the id of any thread that is in it.
    thread = Path("/proc/thread-self").resolve().name
    script = _JOIN_BRIDGE.format(port=f"n{address}", owner=thread, address=address)
    return ["unshare", "--net", "sh", "-ec", script, "sh"]


def _dropped(table):
    listing = json.loads(_run("nft", "--json", "list", "counter", "bridge", table, "dropped"))
    return listing["nftables"][-1]["counter"]["packets"]


def _namespace_of_this_thread():
    return Path("/proc/thread-self/ns/net").readlink()


def _run(*command, input=""):
    return subprocess.run(
        command, input=input, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
