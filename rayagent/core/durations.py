"""Durations counted in ranges, since counts can be added up across sessions and medians cannot."""

import math
from collections.abc import Mapping

_RANGES_PER_DOUBLING = 4
"""Each range is 19% wider than the last, so its middle is within a tenth of all of it."""


def bucket(seconds: float) -> int:
    return round(_RANGES_PER_DOUBLING * math.log2(max(seconds * 1000, 1)))


def quantile(counts: Mapping[int, int], share: float) -> float | None:
    """The seconds within which that share of them ended. None if there are none."""
    left = share * sum(counts.values())
    for each in sorted(counts):
        if (left := left - counts[each]) <= 0:
            return float(f"{2 ** (each / _RANGES_PER_DOUBLING) / 1000:.3g}")
    return None
