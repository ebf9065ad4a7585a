"""The rows that are left, run on a runtime of their own."""

from collections.abc import Callable, Iterable
from contextlib import aclosing, nullcontext
from typing import Any

from rayagent.batches import Batch
from rayagent.batches.rows import Row
from rayagent.cli.batch.report import Report
from rayagent.cli.batch.results_file import ResultsFile
from rayagent.cli.terminal import progress
from rayagent.runtime import Runtime


async def run_rows(
    runtime: Runtime,
    start: Callable[[Any], Batch],
    rows: Iterable[Row],
    results: ResultsFile,
    report: Report,
    local: bool,
) -> None:
    with nullcontext() if local else progress("Starting Ray…"):
        await runtime.start()
    async with runtime, aclosing(start(filter(results.lacks_any_of, rows))) as coming:
        with report.showing_progress():
            async for result in coming:
                if not results.has(result.session):  # Only some of a row's samples may be missing.
                    results.add(result)
                    report.advance(result)
