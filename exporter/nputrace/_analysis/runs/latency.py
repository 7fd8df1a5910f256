"""Compute statistics of a run's latencies, and find its warm-up, outliers and steps."""

import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, sqrt

#: The most inferences of a run that can be its warm-up.
MOST_WARM_UP = 5
#: From this many inferences, the first is warm-up however long it took.
_ENOUGH_TO_SPARE_ONE = 5
#: How many times the usual latency counts as slow.
SLOW = 1.5
_DEVIATIONS = 5
_DEVIATION_PER_MAD = 1.4826  # of a normal distribution
#: A step has so many inferences on each side, and changes the median by this factor.
_STEP_SIDE, _STEP_RATIO = 5, 1.1


@dataclass(frozen=True, slots=True)
class Latency:
    inferences: int
    median_ns: int
    p90_ns: int
    p99_ns: int
    min_ns: int
    max_ns: int
    mean_ns: int
    stdev_ns: int | None

    @classmethod
    def of(cls, latencies_ns: Sequence[int]) -> "Latency":
        ranked, count = sorted(latencies_ns), len(latencies_ns)
        return cls(
            count,
            round(statistics.median(ranked)),
            percentile(ranked, 90),
            percentile(ranked, 99),
            ranked[0],
            ranked[-1],
            round(sum(ranked) / count),
            round(statistics.stdev(ranked)) if count > 1 else None,
        )

    def tails_ns(self, count: int) -> dict[str, int]:
        """Return p90 and p99 by name, leaving out any for which `count` inferences are too few."""
        tails = ("p90", self.p90_ns, 10), ("p99", self.p99_ns, 100)
        return {name: time_ns for name, time_ns, fewest in tails if count >= fewest}


@dataclass(frozen=True, slots=True)
class PrintedStats:
    """The latency statistics that a profiler printed itself. Any that it left out is None."""

    inferences: int | None
    mean_ns: int
    median_ns: int | None
    min_ns: int | None
    max_ns: int | None
    stdev_ns: int | None
    first_ns: int | None

    @property
    def is_only_a_minimum(self) -> bool:
        """Whether the fastest inference stands in for the mean, since the profiler gave none."""
        return self.min_ns == self.mean_ns and self.max_ns is None and self.inferences != 1

    @classmethod
    def pooled(cls, reports: Sequence["PrintedStats"]) -> "PrintedStats":
        if len(reports) == 1:
            return reports[0]
        weights = [report.inferences or 1 for report in reports]
        count = sum(weights) if all(report.inferences for report in reports) else None
        mean_ns, stdev_ns = statistics.fmean([r.mean_ns for r in reports], weights), None
        if count and all(report.stdev_ns is not None for report in reports):
            squares = ((r.stdev_ns or 0) ** 2 + (r.mean_ns - mean_ns) ** 2 for r in reports)
            stdev_ns = round(sqrt(statistics.fmean(list(squares), weights)))
        min_ns = min((r.min_ns for r in reports if r.min_ns is not None), default=None)
        max_ns = max((r.max_ns for r in reports if r.max_ns is not None), default=None)
        first_ns = max((r.first_ns for r in reports if r.first_ns is not None), default=None)
        return cls(count, round(mean_ns), None, min_ns, max_ns, stdev_ns, first_ns)


def percentile(ranked_ns: Sequence[int], percent: int) -> int:
    """Return a percentile by nearest rank, so that it is a time that an inference really took."""
    return ranked_ns[ceil(len(ranked_ns) * percent / 100) - 1]


def step_at(latencies_ns: Sequence[int]) -> int | None:
    """Return the index at which a run's latency moves to another level and stays there, or None.

    The candidate comes from a cumulative sum (CUSUM) of ranks, and must then be large and clear.
    """
    count = len(latencies_ns)
    if count < 2 * _STEP_SIDE:
        return None
    ranked = sorted(latencies_ns)
    sums = list(
        accumulate(bisect_left(ranked, t) + bisect_right(ranked, t) - count for t in latencies_ns)
    )
    at = max(range(1, count), key=lambda n: sums[n - 1] ** 2 / (n * (count - n)))
    # Ranks cannot tell the slowest of one level from the quickest of the next, but distances can.
    before_ns, after_ns = statistics.median(latencies_ns[:at]), statistics.median(latencies_ns[at:])
    misfits = list(accumulate(abs(t - before_ns) - abs(t - after_ns) for t in latencies_ns))
    at = min(range(1, count), key=lambda n: misfits[n - 1])
    fast, slow = sorted(map(sorted, (latencies_ns[:at], latencies_ns[at:])), key=statistics.median)
    is_large = statistics.median(slow) >= _STEP_RATIO * statistics.median(fast)
    is_clear = percentile(fast, 90) < percentile(slow, 10)
    return at if min(at, count - at) >= _STEP_SIDE and is_large and is_clear else None


def slow_above_ns(latencies_ns: Sequence[int]) -> float:
    """Return the latency above which an inference is an outlier.

    That is 1.5 times the median, or five standard deviations above it if that is more. The
    deviation is estimated from the median absolute deviation, so that outliers cannot inflate it.
    """
    median_ns = statistics.median(latencies_ns)
    mad_ns = statistics.median(abs(one_ns - median_ns) for one_ns in latencies_ns)
    return max(median_ns * SLOW, median_ns + _DEVIATIONS * _DEVIATION_PER_MAD * mad_ns)


def cold_above_ns(later_ns: Sequence[int]) -> float:
    """Return the latency above which a first inference is a cold start, given the later ones.

    It counts if it would be an outlier among them. Since a few inferences say little about the
    spread, it also counts if it is slower than all of them and over 1.5 times their median.
    """
    return min(slow_above_ns(later_ns), max(statistics.median(later_ns) * SLOW, *later_ns))


def warm_up_count(latencies_ns: Sequence[int]) -> int:
    """Return how many of a run's first inferences are its warm-up."""
    if len(latencies_ns) < 2:
        return 0
    later_ns = latencies_ns[1:]
    if latencies_ns[0] <= cold_above_ns(later_ns):
        return int(len(latencies_ns) >= _ENOUGH_TO_SPARE_ONE)
    limit_ns, count = slow_above_ns(later_ns), 1
    while count < min(MOST_WARM_UP, len(latencies_ns) // 2) and latencies_ns[count] > limit_ns:
        count += 1
    return count
