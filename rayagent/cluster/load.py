"""How busy a node's CPUs are."""

import time
from contextlib import suppress

import psutil
import ray


class NodeLoad:
    """Counts the CPU time of Ray's processes on this node, against the CPUs that Ray says it has.

    The machine's own figure would be wrong in a container that is allowed only some of its CPUs.
    """

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}
        self._measured_at = 0.0
        self._cpus = 0.0

    def measure(self) -> float:
        """Blocking. The share that has been in use since the last call, and 0 for the first."""
        earlier, since = self._seconds, self._measured_at
        self._seconds, self._measured_at = _cpu_seconds_of_ray(), time.monotonic()
        self._cpus = self._cpus or _cpus_of_this_node()
        used = sum(max(0, seconds - earlier.get(pid, 0)) for pid, seconds in self._seconds.items())
        return used / (self._measured_at - since) / self._cpus if earlier else 0


def _cpu_seconds_of_ray() -> dict[int, float]:
    """Every worker descends from its node's raylet, and so does what a tool has started."""
    own, seconds = psutil.Process(), {}
    raylet = next((each for each in own.parents() if each.name() == "raylet"), own)
    for process in (raylet, *raylet.children(recursive=True)):
        with suppress(psutil.Error):
            seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds


def _cpus_of_this_node() -> float:
    here = ray.get_runtime_context().get_node_id()
    [stated] = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == here]
    return max(float(stated), 1)  # A head node often states none, to keep tasks away.
