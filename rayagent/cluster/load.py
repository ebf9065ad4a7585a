"""How busy a node's CPUs are, and how much room it has for more actors."""

import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil
import ray

from rayagent.placement.interfaces import Load
from rayagent.placement.policy.sizing import headroom_of

_STALE_AFTER, _MOMENT = 10.0, 0.3


class Resources(NamedTuple):
    cpus: float
    memory: float


class _Sample(NamedTuple):
    at: float
    seconds: dict[int, float]
    """The CPU time of each of Ray's processes."""
    memory: int
    machine_idle: float


class NodeLoad:
    """Counts the CPU time of Ray's processes on this node, against the CPUs that Ray says it has.

    The machine's own figure would be wrong in a container that is allowed only some of its CPUs.
    It does count towards the headroom, since a CPU that other programs use is not spare either.
    """

    def __init__(self) -> None:
        self._last: _Sample | None = None

    def measure(self) -> Load:
        """Blocking. Since the last call, if that was a few seconds ago."""
        earlier, moment_ago = self._last, _sample()
        if earlier is None or moment_ago.at - earlier.at > _STALE_AFTER:
            earlier = moment_ago
        time.sleep(_MOMENT)
        now = self._last = _sample()
        node, load = this_node(), _ray_load(earlier, now)
        # A burst that has only just begun hardly shows in the average.
        busy = max(load, _machine_load(earlier, now), _machine_load(moment_ago, now))
        return Load(load, headroom_of(busy, node.cpus, now.memory, node.memory))


def _ray_load(earlier: _Sample, now: _Sample) -> float:
    used = sum(max(0, each - earlier.seconds.get(pid, 0)) for pid, each in now.seconds.items())
    return used / (now.at - earlier.at) / this_node().cpus


def _machine_load(earlier: _Sample, now: _Sample) -> float:
    idle_cpus = (now.machine_idle - earlier.machine_idle) / (now.at - earlier.at)
    return 1 - idle_cpus / this_node().cpus


@cache
def this_node() -> Resources:
    """Blocking, the first time."""
    here = ray.get_runtime_context().get_node_id()
    [stated] = [node["Resources"] for node in ray.nodes() if node["NodeID"] == here]
    # A head node often states no CPU, to keep tasks away.
    return Resources(max(stated.get("CPU", 0), 1), stated.get("memory", 0))


def _sample() -> _Sample:
    """Every worker descends from its node's raylet, and so does what a tool has started."""
    own, seconds, memory = psutil.Process(), {}, 0
    raylet = next((each for each in own.parents() if each.name() == "raylet"), own)
    for process in (raylet, *raylet.children(recursive=True)):
        with suppress(psutil.Error):
            seconds[process.pid] = sum(process.cpu_times()[:2])
            memory += process.memory_info().rss
    return _Sample(time.monotonic(), seconds, memory, psutil.cpu_times().idle)
