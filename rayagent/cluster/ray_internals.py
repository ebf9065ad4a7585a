"""All that rayagent needs of Ray and that Ray has no public way to give.

Check each of these before raising the upper bound on Ray's version in pyproject.toml.
"""

from collections.abc import Callable
from typing import Any

from ray._private import ray_constants, ray_logging, services, worker
from ray._private.state import state


def draining_nodes() -> frozenset[str]:
    """Blocking. Those that have had a notice, from `ray drain-node` or a SIGTERM to `ray start`."""
    return frozenset(state.get_draining_nodes())


def system_config() -> dict[str, Any]:
    return dict(state.get_system_config())


def last_cluster_address() -> str | None:
    """The one that `ray.init()` would join. It may have gone."""
    return services.canonicalize_bootstrap_address(None)  # type: ignore[arg-type]


def silence_the_raylet() -> None:
    """Its remarks go to standard output whatever `log_to_driver` says."""
    worker._worker_logs_enabled = False


def on_worker_output(show: Callable[[dict[str, Any]], None]) -> None:
    """After `ray.init(log_to_driver=True)`. Each batch has `lines`, and names its actor or task."""
    ray_logging.global_worker_stdstream_dispatcher.add_handler("ray_print_logs", show)


def stay_on_this_machine() -> None:
    """Ray read both settings from the environment when it was imported."""
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Under `uv run` it would copy the project to each worker, though they share our disk.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False


def end_worker_after_this_task() -> None:
    """As if it had reached its function's `max_calls`: the result is sent, and no task follows."""
    functions: Any = worker.global_worker.function_actor_manager
    known = functions._function_execution_info
    functions.get_task_counter = lambda descriptor: known[descriptor.function_id].max_calls


def replica_is_shutting_down() -> bool:
    """Call inside a Serve replica."""
    process: Any = worker.global_worker
    return bool(process.actors[process.actor_id]._replica_impl._shutting_down)
