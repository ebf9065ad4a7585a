"""The options of `rayagent batch`, and its order of work: all that can be refused comes first."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from rayagent.cli import options
from rayagent.errors import InvalidInput


def batch(
    target: options.Target,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="JSON Lines, a JSON array, CSV, TSV or Parquet, or - for standard input.",
        ),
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
        int, typer.Option(envvar="RAYAGENT_CONCURRENCY", min=1, help="Sessions at a time.")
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
    samples: Annotated[
        int, typer.Option(min=1, help="How often each row is run, each time with another seed.")
    ] = 1,
    seed: Annotated[int | None, typer.Option(help="Those seeds follow from this.")] = None,
    score: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="A function from a row's result to a number."),
    ] = None,
    score_name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Give a new one to score again with unchanged code."),
    ] = None,
    score_timeout: Annotated[float, typer.Option(min=0.001, metavar="SECONDS")] = 600,
    input_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where the input is. Other columns become metadata."),
    ] = None,
    id_column: Annotated[str | None, typer.Option(metavar="NAME", help="Where the id is.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NAME", help="Where another field is. May be repeated."),
    ] = None,
    input_format: Annotated[
        Literal["json", "csv", "parquet"] | None,
        typer.Option(help="If the file's name does not tell."),
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Run a conversation for each row of a file. The same command again resumes it."""
    import asyncio

    from rayagent.batches import columns, scoring
    from rayagent.cli.batch.job import run_rows
    from rayagent.cli.batch.report import Report
    from rayagent.cli.batch.results_file import Wanted, open_results
    from rayagent.cli.batch.rows_file import open_rows
    from rayagent.cli.target import load_agent, load_function, with_model
    from rayagent.runtime import Runtime
    from rayagent.session.scaling import Scaling

    if output == "-" or (output is None and file == "-"):
        raise InvalidInput("A batch resumes from its results, so name a file with --output.")
    path = Path(output or f"{file.removesuffix('.jsonl')}.results.jsonl")
    named = {field: name for field, _, name in (each.partition("=") for each in column or ())}
    named |= {k: v for k, v in {"input": input_column, "id": id_column}.items() if v is not None}
    agent = with_model(load_agent(target), model)
    function = load_function(score) if score else None
    scorer = function and scoring.checked_name(function, score_name)

    with open_rows(file, input_format, columns.checked(named)) as rows:
        scaling = Scaling(idle_timeout=1)  # A row that has finished soon gives up its place.
        # No sweep, since the store may hold sessions that are none of this batch's business.
        runtime = Runtime(agent, store=store, scaling=scaling, local=local, sweep=False)
        with open_results(
            path, rows, name, Wanted(agent.name, attempts, samples, scorer)
        ) as results:
            start = partial(
                runtime.map,
                agent,
                name=results.batch,
                concurrency=concurrency,
                attempts=attempts,
                samples=samples,
                seed=seed,
                score=function,
                score_name=scorer,
                score_timeout=score_timeout,
            )
            report = Report(results, rows.count, samples)
            try:
                if report.left:
                    asyncio.run(run_rows(runtime, start, rows, results, report, local))
            except KeyboardInterrupt:
                raise typer.Exit(report.interrupted()) from None
            raise typer.Exit(report.finished(attempts, options.flags(store=store)))
