"""What a batch's results add up to. It holds none of them."""

import math
from collections import Counter
from typing import NamedTuple

from rayagent.batches.results import RowResult
from rayagent.core.messages import Usage

PASSING = 1.0
"""A sample passes with this score or more."""
_SLOWEST = 3


class Slow(NamedTuple):
    seconds: float
    id: str
    sample: int


class Summary:
    """Scores count by row, since a row's samples are not independent of each other.

    A sample with no score is left out, and is not taken for a zero.
    """

    def __init__(self, samples: int = 1) -> None:
        self.statuses = Counter[str]()
        self.failures = Counter[str]()
        """By code, those of rows and those of the scorer."""
        self.usage = Usage()
        self.scored = 0
        self.slowest: list[Slow] = []
        self._samples = samples
        self._unfinished: dict[str, list[float | None]] = {}
        self._rows, self._mean, self._squares = 0, 0.0, 0.0
        self._passes = Counter[tuple[int, int]]()
        """How many rows had so many scores, of which so many passed."""

    def add(self, result: RowResult) -> None:
        self.statuses[result.status] += 1
        self.failures.update(each.code for each in (result.error, result.score_error) if each)
        self.usage += result.usage
        self.scored += result.score is not None
        times = [*self.slowest, Slow(result.seconds, result.id, result.sample)]
        self.slowest = sorted(times, reverse=True)[:_SLOWEST]
        self._unfinished.setdefault(result.id, []).append(result.score)
        if len(self._unfinished[result.id]) == self._samples:
            self._add_row([each for each in self._unfinished.pop(result.id) if each is not None])

    @property
    def mean(self) -> float | None:
        """Of the rows' own means."""
        return self._mean if self._rows else None

    @property
    def standard_error(self) -> float | None:
        rows = self._rows
        return math.sqrt(self._squares / (rows - 1) / rows) if rows > 1 else None

    def pass_at(self, k: int) -> float | None:
        """The chance that one of a row's k samples scores 1 or more, over rows with k scores."""
        rows = {counts: count for counts, count in self._passes.items() if counts[0] >= k}
        failing = sum(
            n * math.comb(all - good, k) / math.comb(all, k) for (all, good), n in rows.items()
        )
        return 1 - failing / sum(rows.values()) if rows else None

    def _add_row(self, scores: list[float]) -> None:
        if scores:
            self._passes[len(scores), sum(each >= PASSING for each in scores)] += 1
            # Welford's method, which loses no digits to large sums.
            value, before = sum(scores) / len(scores), self._mean
            self._rows += 1
            self._mean += (value - before) / self._rows
            self._squares += (value - before) * (value - self._mean)
