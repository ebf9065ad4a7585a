"""`rayagent doctor`: what would stop the agents from running here, and what to do about it."""

import sys
from collections.abc import AsyncIterator
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from rayagent.cli import options
from rayagent.cli.terminal import as_json, out
from rayagent.core.text import inert
from rayagent.errors import RayAgentError

if TYPE_CHECKING:
    from rayagent.cluster.diagnosis import Finding

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


def doctor(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]",
            envvar="RAYAGENT_TARGET",
            help="Also check these agents' tools, and send each of their models one tiny request.",
        ),
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    local: options.Local = False,
    json: options.Json = False,
) -> None:
    """Check the store, models, sandboxes and Ray cluster. Exits with 1 if a check fails."""
    import asyncio

    async def report() -> bool:
        verdicts = set()
        async for finding in _findings(target, store, local):
            verdicts.add(finding.verdict)
            if json:
                print(as_json(asdict(finding)))
            else:
                verdict = (finding.verdict.ljust(8), _STYLES[finding.verdict])
                out.print(Text.assemble(verdict, inert(f"{finding.subject}: {finding.message}")))
        return "failed" not in verdicts

    if not asyncio.run(report()):
        raise typer.Exit(1)


async def _findings(target: str | None, url: str, local: bool) -> AsyncIterator["Finding"]:
    from rayagent.cli import store_checks
    from rayagent.cli.target import load_agents
    from rayagent.cluster.diagnosis import (
        Finding,
        check_cluster,
        check_model,
        check_sandboxes,
        check_store,
    )
    from rayagent.execution.registry import shells_of
    from rayagent.storage.opening import open_store

    store, agents = None, []
    try:
        opened = open_store(url)
    except RayAgentError as error:
        yield Finding("failed", "store", error.message)
    else:
        yield (finding := await check_store(opened))
        store = opened if finding.verdict == "ok" else None
        if store:
            async for finding in store_checks.check_bucket(store):
                yield finding
    try:
        with redirect_stdout(sys.stderr):  # What it prints would be taken for a finding.
            agents = load_agents(target) if target else []
    except RayAgentError as error:
        yield Finding("failed", "target", error.message)
    if store and agents:
        async for finding in store_checks.check_stranded(store, agents):
            yield finding
    from rayagent.agent import models_of, reachable_from, summary_model_of

    models = (
        model
        for agent in reachable_from(agents)
        for model in (*models_of(agent), summary_model_of(agent))
        if model
    )
    for model in dict.fromkeys(models):
        yield await check_model(model)
    for finding in await (
        check_sandboxes(shells_of(agents)) if local else check_cluster(store, agents)
    ):
        yield finding
