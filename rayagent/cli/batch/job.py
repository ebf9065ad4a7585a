"""The rows that are left, run on a runtime of their own."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, nullcontext
from functools import partial

from rayagent.agent import Agent
from rayagent.batches.rows import Row
from rayagent.batches.running import Batch
from rayagent.cli.batch.report import Report
from rayagent.cli.batch.results_file import ResultsFile
from rayagent.cli.terminal import progress
from rayagent.runtime import Runtime
from rayagent.session.scaling import Scaling


def run_rows(
    agent: Agent,
    rows: Iterable[Row],
    results: ResultsFile,
    report: Report,
    store: str,
    local: bool,
    concurrency: int,
    attempts: int,
) -> None:
    scaling = Scaling(idle_timeout=1)  # A row that has finished soon gives up its place.
    # No sweep, since the store may hold sessions that are none of this batch's business.
    runtime = Runtime(agent, store=store, scaling=scaling, local=local, sweep=False)
    batch = Batch(partial(runtime.session, agent), results.batch, concurrency, attempts)

    async def source() -> AsyncIterator[Row]:
        for row in rows:
            yield row

    async def work() -> None:
        with nullcontext() if local else progress("Starting Ray…"):
            await runtime.start()
        async with runtime, aclosing(batch.run(source())) as coming:
            with report.showing_progress():
                async for result in coming:
                    results.add(result)
                    report.advance(result)

    asyncio.run(work())
