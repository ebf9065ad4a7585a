"""What a person is told of a batch, on standard error, and the exit status that it earns."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress

from rayagent.batches.results import RowResult
from rayagent.batches.running import MAX_ATTEMPTS
from rayagent.batches.summary import Summary
from rayagent.cli.batch.results_file import ResultsFile
from rayagent.cli.terminal import err, note, one_line

_SOME_FAILED, _SOME_WAIT, _INTERRUPTED = 3, 4, 130
_LOG_EVERY = 30.0


class Report:
    def __init__(self, results: ResultsFile, rows: int, samples: int) -> None:
        self._results, self._samples = results, samples
        self._total, self._unit = rows * samples, "rows" if samples == 1 else "samples"
        self._counts = results.summary.statuses
        self._errors_seen: set[str] = set()
        self._logged_at = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=err,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(
            self._tally(), total=self._total, completed=self._counts.total()
        )

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        note(f"Running {self._results.batch}: {self.left:,} of {self._total:,} {self._unit} to do.")
        if err.is_terminal:
            with self._bar:
                yield
        else:
            yield

    def advance(self, result: RowResult) -> None:
        self._bar.update(self._task, advance=1, description=self._tally())
        # One of each kind, so that a wrong key is seen at once, and not a thousand times.
        if (error := result.error or result.score_error) and error.code not in self._errors_seen:
            self._errors_seen.add(error.code)
            cause = f"{one_line(error.message, 400)} ({error.code})"
            note(f"Row {one_line(result.id)} failed: {cause}", "yellow")
        if not err.is_terminal and time.monotonic() - self._logged_at > _LOG_EVERY:
            self._logged_at = time.monotonic()
            note(f"{self._tally()}, {self.left:,} to do.")

    def interrupted(self) -> int:
        note(f"Stopped with {self.left:,} {self._unit} to do. The same command resumes.", "yellow")
        return _INTERRUPTED

    def finished(self, attempts: int, flags: list[str]) -> int:
        counts, results = self._counts, self._results
        show = shlex.join(["rayagent", "sessions", "show", "SESSION", *flags])
        note(f"{self._tally()}. The results are in {results.path}.", "none")
        for line in _figures(results.summary, self._samples):
            note(line, "none")
        if unscored := [code for code in results.summary.failures if code.startswith("score_")]:
            note("To score the rows whose scorer failed, run this again. None is sampled again.")
        if counts["failed"] and (again := max(attempts, results.most_attempts) + 1) <= MAX_ATTEMPTS:
            note(f"To retry the rows that failed, run this again with --attempts {again}.")
        if counts["waiting"]:
            note(f"Answer the rows that wait, then run this again. `{show}` says how.")
        if count := results.with_unknown_effects:
            note(
                f"Rows with a write that may or may not have taken effect: {count:,}. "
                f"They are not retried until it is settled. `{show}` says how.",
                "yellow",
            )
        if counts["failed"] or counts["cancelled"] or unscored:
            return _SOME_FAILED
        return _SOME_WAIT if counts["waiting"] else 0

    @property
    def left(self) -> int:
        return self._total - self._counts.total()

    def _tally(self) -> str:
        others = [each for each in ("failed", "cancelled", "waiting") if self._counts[each]]
        return ", ".join(f"{self._counts[each]:,} {each}" for each in ("completed", *others))


def _figures(summary: Summary, samples: int) -> Iterator[str]:
    if summary.mean is not None:
        error = (
            ""
            if summary.standard_error is None
            else f" (standard error {summary.standard_error:.3f})"
        )
        yield f"Mean score: {summary.mean:.3f}{error}, of {summary.scored:,} scores"
        sizes = sorted({samples, *(2**n for n in range(samples.bit_length()))})
        chances = [(k, summary.pass_at(k)) for k in sizes]
        yield ", ".join(f"pass@{k}: {each:.3f}" for k, each in chances if each is not None)
    if summary.failures:
        counted = (f"{one_line(code)} {n:,}" for code, n in summary.failures.most_common())
        yield f"Failures: {', '.join(counted)}"
    usage = summary.usage
    dollars = "no known price" if usage.cost is None else f"${usage.cost:,.4f}"
    yield f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out, {dollars}"
    slowest = (
        f"{one_line(row, 40)}{f' sample {sample}' if samples > 1 else ''} ({seconds:.1f} s)"
        for seconds, row, sample in summary.slowest
    )
    yield f"Slowest rows: {', '.join(slowest)}"
