"""What a person is told of a batch, on standard error, and the exit status that it earns."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress

from rayagent.batches.results import RowResult
from rayagent.batches.running import MAX_ATTEMPTS
from rayagent.cli.batch.results_file import ResultsFile
from rayagent.cli.terminal import err, note, one_line

_SOME_FAILED, _SOME_WAIT, _INTERRUPTED = 3, 4, 130
_LOG_EVERY = 30.0


class Report:
    def __init__(self, results: ResultsFile, total: int) -> None:
        self._results, self._total = results, total
        self._counts = Counter(results.statuses.values())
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
        self._task = self._bar.add_task(self._tally(), total=total, completed=self._counts.total())

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        note(f"Running {self._results.batch}: {self._left():,} of {self._total:,} rows to do.")
        if err.is_terminal:
            with self._bar:
                yield
        else:
            yield

    def advance(self, result: RowResult) -> None:
        self._counts[result.status] += 1
        self._bar.update(self._task, advance=1, description=self._tally())
        # One of each kind, so that a wrong key is seen at once, and not a thousand times.
        if result.error and result.error.code not in self._errors_seen:
            self._errors_seen.add(result.error.code)
            cause = f"{one_line(result.error.message, 400)} ({result.error.code})"
            note(f"Row {one_line(result.id)} failed: {cause}", "yellow")
        if not err.is_terminal and time.monotonic() - self._logged_at > _LOG_EVERY:
            self._logged_at = time.monotonic()
            note(f"{self._tally()}, {self._left():,} to do.")

    def interrupted(self) -> int:
        note(f"Stopped with {self._left():,} rows to do. The same command resumes.", "yellow")
        return _INTERRUPTED

    def finished(self, attempts: int, flags: list[str]) -> int:
        counts, results = self._counts, self._results
        show = shlex.join(["rayagent", "sessions", "show", "SESSION", *flags])
        note(f"{self._tally()}. The results are in {results.path}.", "none")
        if counts["failed"] and (again := max(attempts, results.most_attempts) + 1) <= MAX_ATTEMPTS:
            note(f"To retry the rows that failed, run this again with --attempts {again}.")
        if counts["waiting"]:
            note(f"Answer the rows that wait, then run this again. `{show}` says how.")
        if results.uncertain:
            note(
                f"Rows with a write that may or may not have taken effect: {results.uncertain:,}. "
                f"They are not retried until it is settled. `{show}` says how.",
                "yellow",
            )
        if counts["failed"] or counts["cancelled"]:
            return _SOME_FAILED
        return _SOME_WAIT if counts["waiting"] else 0

    def _left(self) -> int:
        return self._total - self._counts.total()

    def _tally(self) -> str:
        others = [each for each in ("failed", "cancelled", "waiting") if self._counts[each]]
        return ", ".join(f"{self._counts[each]:,} {each}" for each in ("completed", *others))
