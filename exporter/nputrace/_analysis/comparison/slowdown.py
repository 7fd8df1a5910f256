"""Decide whether one side of a diff is slower than the other, beyond noise.

Inferences of one run share a process, a clock and a temperature. So where both sides have several
runs, noise is measured between runs. Two figures are compared. The *typical latency* is what users
wait for, but other load inflates it. The *best case*, the sum of every op's shortest time, is
hardly affected by load.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from nputrace._analysis.runs.latency import percentile
from nputrace._analysis.runs.significance import (
    Mean,
    between_runs,
    change_interval,
    mean_of_runs,
    trimmed_mean,
)
from nputrace._analysis.runs.stats import Kind, RunStats

#: A slowdown is plain to see if this share of all pairs, one figure from each side, show it.
_MOST_PAIRS = 0.75
#: Pairs also show a smaller slowdown than this by chance, so that is left to Welch's test.
_LEAST_PLAIN = 0.05
#: Neither a steady best case nor a lone prefill often changes this much by chance.
_LARGE = 0.2
#: So many inferences give a steady spread and a steady best case.
_MANY = 15
#: The self times in a best case must add up to the latency this closely.
_PARTS_TOLERANCE = 0.01
#: More inferences find a better best case, so it stands alone only if the counts are this close.
_ALIKE_COUNTS = 2
#: A side is noisier if its spread is so many times the other's, and this much of its latency.
_NOISIER, _LEAST_SPREAD = 2, 0.02


@dataclass(frozen=True, slots=True)
class Latencies:
    """The typical, best and single latencies of one run, or of all runs of one side of a diff."""

    typical: Mean
    #: How many inferences it stands for, or 1 if that is unknown.
    count: int
    #: Each latency after the warm-up, in ascending order. An average has none.
    ranked_ns: Sequence[int] = ()
    quickest_ns: float | None = None
    #: The latency with each of its parts, such as its ops, at their shortest.
    best_times_ns: float | None = None
    repeats: Sequence["Latencies"] = ()
    #: Whether it is a phase of a run, which can have one inference however long the run is.
    is_phase: bool = False

    @classmethod
    def of(cls, run: RunStats) -> "Latencies":
        repeats = list(map(cls.of, run.repeats))
        if run.kind is Kind.LISTED:
            return cls.listed(run.latencies_ns, repeats, bool(run.phase), _best_times_ns(run))
        printed = run.printed_stats
        count, quickest_ns = (printed.inferences, printed.min_ns) if printed else (None, None)
        if quickest_ns and quickest_ns > run.typical_ns:  # then it is the minimum of something else
            quickest_ns = None
        return cls(run.typical, count or 1, (), quickest_ns, None, repeats)

    @classmethod
    def listed(
        cls,
        latencies_ns: Sequence[int],
        repeats: Sequence["Latencies"],
        is_phase: bool,
        best_times_ns: float | None = None,
    ) -> "Latencies":
        typical, ranked_ns = trimmed_mean(latencies_ns), sorted(latencies_ns)
        quickest_ns = ranked_ns[0] if len(ranked_ns) > 1 else None
        return cls(
            typical, len(ranked_ns), ranked_ns, quickest_ns, best_times_ns, repeats, is_phase
        )

    @property
    def runs(self) -> Sequence["Latencies"]:
        return self.repeats or [self]

    @property
    def spread(self) -> float | None:
        """How widely latencies vary within a run: p90 minus p10, over the typical latency.

        With several runs it is their median. It is None if no run has enough inferences.
        """
        spreads = [
            (percentile(run.ranked_ns, 90) - percentile(run.ranked_ns, 10)) / run.typical.value
            for run in self.runs
            if len(run.ranked_ns) >= _MANY and run.typical.value
        ]
        return median(spreads) if spreads else None

    @property
    def typical_between_runs(self) -> Mean:
        counts = [run.count for run in self.runs]
        return between_runs(self.typical.value, _typicals_ns(self), counts)


def _best_times_ns(run: RunStats) -> float | None:
    """Return a run's best-case latency: the sum of each op's and level's shortest self time.

    Return None unless the self times add up to the latency, which they do not if ops overlap.
    """
    totals = run.totals
    if run.uses_average or totals.inferences < 2:
        return None
    work = totals.types if totals.by_type else totals.ops
    figures = [*totals.levels.figures().values(), *work.figures().values()]
    usual = [f for f in figures if f.seen == totals.inferences and f.best_ns is not None]
    missing_ns = totals.latency_ns - sum(figure.own_ns for figure in usual)
    if abs(missing_ns) > _PARTS_TOLERANCE * totals.latency_ns:
        return None
    return sum(figure.best_ns or 0 for figure in usual)


def _best_cases_ns(base: Latencies, new: Latencies) -> tuple[list[float], list[float]] | None:
    """Return the best case of each run of the two sides, found in the same way for all.

    It is the sum of the shortest self times, if every run has one, or else the quickest inference.
    """
    runs, split = [*base.runs, *new.runs], len(base.runs)
    for figures in ([run.best_times_ns for run in runs], [run.quickest_ns for run in runs]):
        known = [time_ns for time_ns in figures if time_ns]
        if len(known) == len(runs):
            return known[:split], known[split:]
    return None


class Slowdown:
    """How much slower `new` is than `base`. Changes and limits are fractions of the base."""

    def __init__(self, base: Latencies, new: Latencies) -> None:
        self.base, self.new = base, new
        self.is_between_runs = min(len(base.runs), len(new.runs)) > 1
        before, after = base.typical, new.typical
        if self.is_between_runs:
            before, after = base.typical_between_runs, new.typical_between_runs
        self.change = (after.value - before.value) / before.value
        #: Between runs it holds for the builds, and otherwise only for these inferences.
        self.interval = change_interval(before, after)
        self._bests_ns = _best_cases_ns(base, new)
        #: The best case of each side, which is that of its best run.
        self.best_ns: tuple[float, float] | None = None
        self.best_change: float | None = None
        if self._bests_ns:
            self.best_ns = min(self._bests_ns[0]), min(self._bests_ns[1])
            self.best_change = (self.best_ns[1] - self.best_ns[0]) / self.best_ns[0]

    def reversed(self) -> "Slowdown":
        return Slowdown(self.new, self.base)

    def is_clearly_above(self, limit: float) -> bool:
        """Decide whether the slowdown exceeds a limit, and noise does not explain it."""
        if self.is_between_runs:
            is_significant = self.change > limit and self._is_beyond_spread
            return is_significant or self._are_best_cases_clearly_above(limit)
        if self.change <= limit or (self.best_change is not None and self.best_change <= limit):
            return False
        if self._is_beyond_spread or self._has_one_average:
            return True
        if min(self.base.count, self.new.count) >= _MANY and (self.best_change or 0) > _LARGE:
            return True
        return bool(self.interval) and _is_plain(self.base.ranked_ns, self.new.ranked_ns, limit)

    def rests_on_best_cases(self, limit: float) -> bool:
        """Decide whether the runs' best cases are the only evidence of a slowdown above `limit`.

        If so, the typical latencies were within the limit, or too noisy to tell. Call this only for
        a slowdown that is clearly above the limit.
        """
        is_significant = self.change > limit and self._is_beyond_spread
        return self.is_between_runs and self.best_ns is not None and not is_significant

    def is_real(self, limit: float) -> bool:
        """Decide whether the latency rose by more than noise, even if by less than `limit`."""
        if self.change <= 0:
            return False
        is_significant = self._is_beyond_spread and not self.is_disturbed(limit)
        return is_significant or self.is_clearly_above(limit)

    def is_disturbed(self, limit: float) -> bool:
        """Decide whether the latency rose but the best case did not, as under other load.

        If several runs agree on such a rise, it is real: the build makes some inferences slower.
        """
        if self.best_change is None or (self.is_between_runs and self._is_beyond_spread):
            return False
        return self.change > 0 and self.best_change <= min(self.change / 2, limit)

    def is_too_noisy_for(self, limit: float) -> bool:
        """Decide whether noise leaves it open if there is no change or a slowdown beyond `limit`.

        That is when the confidence interval includes both. The best cases can still settle it: by
        being within the limit of each other, or by improving by more than the limit along with the
        latency.
        """
        if not self.interval or self._has_one_average:
            return False
        best = self.best_change
        if best is not None and (abs(best) <= limit or max(best, self.change) < -limit):
            return False
        return self.interval[0] <= 0 and self.interval[1] > limit

    @property
    def is_noisier(self) -> bool:
        before, after = self.base.spread, self.new.spread
        if before is None or after is None:
            return False
        return after >= max(_NOISIER * before, _LEAST_SPREAD)

    @property
    def _has_one_average(self) -> bool:
        """Whether a side has only one run, and a side has no latencies but the profiler's average.

        Such a change is not tested against noise, since one stall inflates the printed deviation.
        """
        return not (self.is_between_runs or (self.base.ranked_ns and self.new.ranked_ns))

    @property
    def _is_beyond_spread(self) -> bool:
        """Whether the slowdown is significant: its whole confidence interval is above zero.

        If there is no interval, any rise counts. A language model's phase must then rise by over
        20%.
        """
        if self.interval:
            return self.interval[0] > 0
        return self.change > (_LARGE if self.new.is_phase else 0)

    def _are_best_cases_clearly_above(self, limit: float) -> bool:
        """Whether the new runs' best-case latencies are significantly slower, by more than `limit`.

        On a busy machine the typical latencies vary so much that only the best cases show a
        slowdown.
        """
        if not self._bests_ns or self.best_change is None:
            before, after = _typicals_ns(self.base), _typicals_ns(self.new)
            return self.change > limit and _is_plain(before, after, limit)
        if self.best_change <= limit or (self.interval and self.interval[1] <= limit):
            return False
        counts = [median(run.count for run in side.runs) for side in (self.base, self.new)]
        if self.change <= limit and max(counts) > _ALIKE_COUNTS * min(counts):
            return False
        interval = change_interval(*map(mean_of_runs, self._bests_ns))
        return bool(interval and interval[0] > 0) or _is_plain(*self._bests_ns, limit)


def _typicals_ns(side: Latencies) -> list[float]:
    return [run.typical.value for run in side.runs]


def _is_plain(base: Sequence[float], new: Sequence[float], limit: float) -> bool:
    """Decide whether `new` exceeds `base` by more than `limit` in three quarters of all pairs.

    A pair is any one figure from each side. This catches clear slowdowns that Welch's test misses,
    because there are very few figures or a large outlier.
    """
    ranked, factor = sorted(new), 1 + max(limit, _LEAST_PLAIN)
    above = sum(len(ranked) - bisect_right(ranked, figure * factor) for figure in base)
    return above >= _MOST_PAIRS * len(base) * len(new)
