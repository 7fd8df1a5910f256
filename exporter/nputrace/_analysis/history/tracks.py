"""Hold the latency steps found so far in each series, and measure their sizes.

A step is measured only from the runs between it and its neighbouring steps.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise

from nputrace._analysis.history.series import Run, Series, SeriesKey
from nputrace._analysis.history.standing import EVIDENCE_RUNS, SIZE_RUNS, Shift
from nputrace._analysis.history.steps import FEWEST_RUNS, median

_MOST_DOUBT_RUNS = 3


def sides_of(first: int, firsts: list[int], count: int) -> tuple[slice, slice]:
    """Return slices of up to `count` runs before the step at `first`, and from that step on.

    Each slice stops at the nearest other step in `firsts`.
    """
    start = max([first - count, 0, *(other for other in firsts if other < first)])
    end = min([first + count, *(other for other in firsts if other > first)])
    return slice(start, first), slice(first, end)


@dataclass(eq=False, slots=True)
class SeriesTrack:
    """Holds a series' log latencies and the steps that were found in it so far."""

    series: Series
    #: For each run, its night and the logarithm of its latency.
    nights: list[int]
    logs: list[float]
    steps: list["Step"] = field(default_factory=list)
    #: The positions of the steps that no longer stand. Measurements stop at them all the same.
    undone: set[int] = field(default_factory=set)

    @property
    def firsts(self) -> list[int]:
        """Return the position of the first run of each new level."""
        return sorted({*self.undone, *(step.first for step in self.steps)})

    def position_of(self, night: int) -> int:
        return bisect_left(self.nights, night)

    def shift(self, first: int, count: int = EVIDENCE_RUNS) -> Shift:
        before, after = sides_of(first, self.firsts, count)
        return Shift.between(self.logs[before], self.logs[after])

    def residuals(self) -> list[float]:
        """Return each run's log latency, less the median of the runs between the same two steps."""
        residuals: list[float] = []
        for start, end in pairwise([0, *self.firsts, len(self.logs)]):
            level = median(self.logs[start:end])
            residuals += (value - level for value in self.logs[start:end])
        return residuals

    def noise_range(self) -> float:
        """Return the range of the series' noise, from its 5th to its 95th percentile."""
        ranked, outliers = sorted(self.residuals()), len(self.logs) // 20
        return ranked[-1 - outliers] - ranked[outliers]

    def was_as_fast_before(self, first: int) -> bool:
        """Decide whether the speed-up at `first` only returns to a latency of earlier runs."""
        limit = median(self.logs[first:]) - self.shift(first).size / 4
        return sum(value < limit for value in self.logs[:first]) >= FEWEST_RUNS


@dataclass(eq=False, slots=True)
class Step:
    """The run at which one series' latency moved to a new level."""

    track: SeriesTrack
    #: The position of the first changed run.
    first: int
    is_slower: bool
    confirmed: bool
    #: If it shows only together with other series, the size that they have in common.
    pooled_size: float | None = None
    #: Whether other series of a pool have it too. That settles its date.
    is_shared: bool = False
    #: Whether it is known because more ops missed the accelerator.
    is_fallback: bool = False
    #: If it was partly undone, the size that is left.
    left: float | None = None

    @property
    def key(self) -> SeriesKey:
        return self.track.series.key

    @property
    def night(self) -> int:
        return self.track.nights[self.first]

    @property
    def run(self) -> Run:
        return self.track.series.runs[self.first]

    @property
    def sides(self) -> tuple[list[Run], list[Run]]:
        """The runs just before the step and those from it on. Their medians give its size."""
        before, after = sides_of(self.first, self.track.firsts, SIZE_RUNS)
        return self.track.series.runs[before], self.track.series.runs[after]

    @property
    def shift(self) -> Shift:
        return self.track.shift(self.first, SIZE_RUNS)

    @property
    def doubt_runs(self) -> int:
        """By how many runs the step's position may be wrong, given its size against the noise."""
        size, error = self.track.shift(self.first)
        return min(round((8 * error / (size or error)) ** 2), _MOST_DOUBT_RUNS)
