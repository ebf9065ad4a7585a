"""Checks of a store, the agents' models and a Ray cluster. Each failure names its remedy."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any, Literal

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayagent.agent import Agent, tools_of_team
from rayagent.cluster import ray_internals, starting
from rayagent.cluster.resources import demand, describe, some_node_has
from rayagent.core.messages import UserMessage
from rayagent.core.replies import Prompt
from rayagent.errors import RayAgentError
from rayagent.execution.registry import shells_of
from rayagent.models.client import call_model
from rayagent.models.model import Model
from rayagent.session.dependencies import random_token
from rayagent.shell.tool import ShellTool
from rayagent.storage.opening import probe
from rayagent.storage.store import Store

_MODEL_TIMEOUT = 30.0
_NODE_TIMEOUT = 60.0
_DEFAULT_IDLE_WORKER_MS, _LEAST_IDLE_WORKER_MS = 1000, 10_000


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Literal["ok", "warning", "failed"]
    subject: str
    message: str


@dataclass(frozen=True, slots=True)
class _NodeReport:
    version: str
    store_problem: str
    compiled: bool
    idle_worker_ms: int
    sandboxes: list[Finding]


async def check_store(store: Store) -> Finding:
    try:
        await probe(store)
    except RayAgentError as error:
        return Finding("failed", "store", error.message)
    return Finding("ok", "store", f"{store.url} can be written, and never creates a key twice.")


async def check_model(model: Model) -> Finding:
    """One real request of a few tokens, since a listing proves neither the key nor the name."""
    subject, began = f"model {model.name}", time.monotonic()
    try:
        model = model.resolved(os.environ)
    except RayAgentError as error:
        return Finding("failed", subject, error.message)
    prompt = Prompt(
        instructions="",
        messages=[UserMessage("Reply with the word OK.")],
        provider_session=random_token(),
        max_output_tokens=16,
        first_token_timeout=_MODEL_TIMEOUT,
        stall_timeout=_MODEL_TIMEOUT,
    )
    failure = (await call_model(model, prompt, lambda _: None)).failure
    if failure is None or failure.reason == "truncated":
        return Finding("ok", subject, f"{model.host} answered in {time.monotonic() - began:.1f} s.")
    remedy = (
        "" if failure.reason == "fatal" else f" Check that {model.base_url} is up and in reach."
    )
    return Finding("failed", subject, failure.message + remedy)


async def check_sandboxes(shells: Sequence[ShellTool], subject: str = "sandbox") -> list[Finding]:
    findings = []
    for shell in shells:
        try:
            await shell.check()
        except RayAgentError as error:
            findings.append(Finding("failed", subject, error.message))
        else:
            findings.append(
                Finding("ok", subject, f"{type(shell.sandbox).__name__} runs a command.")
            )
    return findings


async def check_cluster(store: Store | None, agents: Sequence[Agent]) -> list[Finding]:
    """`store` is None if it does not work even here."""
    try:
        await starting.ensure_ray()
    except RayAgentError as error:
        return [Finding("failed", "ray", error.message)]
    nodes = [node for node in ray.nodes() if node["Alive"]]
    where = "A private Ray starts" if starting.ray_is_private() else "The cluster answers"
    findings = [Finding("ok", "ray", f"{where}: Ray {ray.__version__}, {len(nodes)} node(s).")]
    key, token = f"probe-{random_token()}", random_token().encode()
    if store:
        await store.put(key, token)
    try:
        checks = (_check_node(node, store, key, token, shells_of(agents)) for node in nodes)
        for found in await asyncio.gather(*checks):
            findings += found
    finally:
        if store:
            await store.delete(key)
    return [*findings, *_check_resources(agents)]


async def _check_node(
    node: dict[str, Any], store: Store | None, key: str, token: bytes, shells: list[ShellTool]
) -> list[Finding]:
    shells = [each for each in shells if set(each.resources or ()) <= set(node["Resources"])]
    subject = f"node {node['NodeManagerAddress']} ({node['NodeID'][:8]})"
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    task: Any = ray.remote(_look_around).options(
        num_cpus=0, max_retries=0, scheduling_strategy=here
    )
    try:
        looking = task.remote(store, key, token, shells, subject)
        report: _NodeReport = await asyncio.wait_for(looking, _NODE_TIMEOUT)
    except (RayError, TimeoutError) as error:
        reason = (str(error).strip() or "It did not answer").splitlines()[-1]
        return [Finding("failed", subject, f"{reason}. Install this version of rayagent on it.")]

    findings = []
    if report.version != version("rayagent"):
        message = f"It has rayagent {report.version}. Install {version('rayagent')} on every node."
        findings.append(Finding("failed", subject, message))
    if report.store_problem:
        findings.append(Finding("failed", subject, report.store_problem))
    if report.idle_worker_ms < _LEAST_IDLE_WORKER_MS:
        message = (
            f"Ray ends workers that are idle for {report.idle_worker_ms} ms, so each burst of "
            f"calls waits for new ones. Set {starting.IDLE_WORKER_VARIABLE}=60000 before "
            "`ray start`."
        )
        findings.append(Finding("warning", subject, message))
    if not report.compiled:
        message = (
            "Ray has no compiled bytecode, so each new process starts slowly. Run `python -m "
            "compileall` on site-packages, or install with `uv --compile-bytecode`."
        )
        findings.append(Finding("warning", subject, message))
    all_is_well = "It runs tasks, and can use the store." if store else "It runs tasks."
    return [*(findings or [Finding("ok", subject, all_is_well)]), *report.sandboxes]


def _look_around(
    store: Store | None, key: str, token: bytes, shells: list[ShellTool], subject: str
) -> _NodeReport:
    """Runs on a node."""
    from_environment = os.environ.get(starting.IDLE_WORKER_VARIABLE, _DEFAULT_IDLE_WORKER_MS)
    setting = starting.IDLE_WORKER_VARIABLE.removeprefix("RAY_")
    return _NodeReport(
        version=version("rayagent"),
        store_problem=asyncio.run(_store_problem(store, key, token)) if store else "",
        compiled=Path(cache_from_source(ray.__file__)).exists(),
        idle_worker_ms=int(ray_internals.system_config().get(setting, from_environment)),
        sandboxes=asyncio.run(check_sandboxes(shells, subject)),
    )


async def _store_problem(store: Store, key: str, token: bytes) -> str:
    try:
        if await store.get(key) != token:
            return f"It cannot see {store.url}. Mount that on every node, or use an s3:// store."
        await probe(store)
    except RayAgentError as error:
        return error.message
    return ""


def _check_resources(agents: Sequence[Agent]) -> Iterator[Finding]:
    for tool in dict.fromkeys(tool for agent in agents for tool in tools_of_team(agent)):
        stated = {"num_cpus": tool.num_cpus, "num_gpus": tool.num_gpus, "resources": tool.resources}
        if not (needed := demand(stated)):
            continue
        if some_node_has(needed):
            yield Finding("ok", f"tool {tool.name}", f"A node has {describe(needed)}.")
        else:
            yield Finding(
                "failed",
                f"tool {tool.name}",
                f"It needs {describe(needed)}, which no node has at present. Add such a node or "
                "lower the tool's needs, unless the autoscaler can add one.",
            )
