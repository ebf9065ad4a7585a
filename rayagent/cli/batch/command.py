"""The options of `rayagent batch`, and its order of work: all that can be refused comes first."""

from pathlib import Path
from typing import Annotated

import typer

from rayagent.cli import options
from rayagent.errors import InvalidInput


def batch(
    target: options.Target,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="JSON Lines, or - for standard input.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            envvar="RAYAGENT_OUTPUT",
            metavar="FILE",
            help="Where results go. For rows.jsonl, rows.results.jsonl unless given.",
        ),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(envvar="RAYAGENT_CONCURRENCY", min=1, help="Rows at a time.")
    ] = 32,
    attempts: Annotated[
        int,
        typer.Option(
            envvar="RAYAGENT_ATTEMPTS",
            min=1,
            max=10,
            help="How often a turn that fails is sent. Raise it to retry failed rows.",
        ),
    ] = 1,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            envvar="RAYAGENT_NAME",
            metavar="NAME",
            help="Take up what this batch has in the store, even without its output.",
        ),
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Run a conversation for each line of a file. The same command again resumes it."""
    from rayagent.cli.batch.job import run_rows
    from rayagent.cli.batch.report import Report
    from rayagent.cli.batch.results_file import open_results
    from rayagent.cli.batch.rows_file import open_rows
    from rayagent.cli.target import load_agent, with_model

    if output == "-" or (output is None and file == "-"):
        raise InvalidInput("A batch resumes from its results, so name a file with --output.")
    path = Path(output or f"{file.removesuffix('.jsonl')}.results.jsonl")
    agent = with_model(load_agent(target), model)

    with open_rows(file) as rows, open_results(path, rows, agent.name, name, attempts) as results:
        report = Report(results, total=rows.count)
        try:
            if len(results.statuses) < rows.count:
                left = (row for row in rows if row.id not in results.statuses)
                run_rows(agent, left, results, report, store, local, concurrency, attempts)
        except KeyboardInterrupt:
            raise typer.Exit(report.interrupted()) from None
        raise typer.Exit(report.finished(attempts, options.flags(store=store)))
