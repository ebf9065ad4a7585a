"""A tool's wait for CPUs, GPUs or custom resources: made visible, and ended if it is hopeless."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import ray

from rayagent.concurrency import Tasks
from rayagent.execution.work import Began, Emit, Signal, ToolWork, Unschedulable, Waiting

_CHECK_EVERY = 0.5


def demand(options: Mapping[str, Any]) -> dict[str, float]:
    stated = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus")}
    return {
        name: amount
        for name, amount in (stated | (options.get("resources") or {})).items()
        if amount
    }


def some_node_has(needed: Mapping[str, float]) -> bool:
    return any(
        all(node["Resources"].get(name, 0) >= amount for name, amount in needed.items())
        for node in ray.nodes()
        if node["Alive"]
    )


def describe(needed: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in needed.items())


@contextmanager
def refusals_as_unschedulable() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise Unschedulable(f"Ray refuses its resources or runtime_env: {error}") from None


@asynccontextmanager
async def watching_resources(work: ToolWork, emit: Emit) -> AsyncIterator[Emit]:
    """Gives the `emit` that the call must use, by which its start is noticed."""
    needed, loop = demand(work.needs.options), asyncio.get_running_loop()

    async def watch() -> None:
        said, possible_at = "", loop.time()
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            if await asyncio.to_thread(some_node_has, needed):
                message = f"Waiting for {describe(needed) or 'its worker'}."
                possible_at = loop.time()
            else:
                message = f"Waiting for {describe(needed)}, which no node has at present."
            if message != said:
                emit(Waiting(said := message))
            if loop.time() - possible_at >= work.resource_timeout:
                return hopeless.reschedule(0)

    def relay(signal: Signal) -> None:
        if isinstance(signal, Began):
            watcher.cancel()
        emit(signal)

    watcher = Tasks()
    watcher.keep_running(watch)
    try:
        async with asyncio.timeout(None) as hopeless:
            yield relay
    except TimeoutError:
        raise Unschedulable(
            f"it needs {describe(needed)}, and for {work.resource_timeout:g} s no node of the "
            "cluster has had that. Add such a node, lower the tool's needs, or raise "
            "Limits(resource_timeout=)."
        ) from None
    finally:
        watcher.cancel()
