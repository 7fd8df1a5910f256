"""Compare two models or commands that `record --against` ran alternately, in several rounds.

Load on the machine slows both inferences of a pair, so it hardly changes their ratio. Each round
starts fresh processes, so the confidence interval comes from the variation between rounds.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import expm1, log, sqrt
from statistics import median

from nputrace._analysis.comparison.slowdown import Latencies, Slowdown
from nputrace._analysis.runs.significance import CONFIDENCE, mean_of_runs, t_quantile, trimmed_mean
from nputrace._analysis.runs.stats import RunStats

#: For each round, a side's latencies in the order in which they were measured.
_Rounds = list[list[int]]


@dataclass(frozen=True, slots=True)
class Pairing:
    """The measurements behind the verdict of `record --against`, as the JSON shows them."""

    #: Whether the pairs are single inferences without the profiler, and not whole profiled runs.
    unprofiled: bool
    pairs: int
    #: The change in each round, as a fraction of the base.
    rounds: list[float]
    #: The typical latency of each side in the pairs, less any wait for a core that was measured.
    base_ns: int
    new_ns: int


class PairedSlowdown(Slowdown):
    """The slowdown between two models that ran alternately, so that their inferences form pairs.

    Each round gives the median ratio of its pairs, and the change is the geometric mean of those.
    """

    def __init__(self, base: _Rounds, new: _Rounds, unprofiled: bool) -> None:
        super().__init__(_latencies(base), _latencies(new))
        self._rounds, self.best_ns, self.best_change = (base, new), None, None
        if not unprofiled:  # then whole runs took turns, and each has one figure
            base, new = ([[round(trimmed_mean(ns).value)] for ns in side] for side in self._rounds)
        ratios = [
            [log(after / before) for before, after in zip(*sides, strict=False)]
            for sides in zip(base, new, strict=True)
        ]
        each = list(map(median, ratios))
        mean = mean_of_runs(each)
        margin = t_quantile(CONFIDENCE, len(each) - 1) * sqrt(mean.variance)
        self.change = expm1(mean.value)
        self.interval = expm1(mean.value - margin), expm1(min(mean.value + margin, 50))
        typicals_ns = round(self.base.typical.value), round(self.new.typical.value)
        self.pairing = Pairing(unprofiled, sum(map(len, ratios)), [*map(expm1, each)], *typicals_ns)

    def reversed(self) -> Slowdown:
        base, new = self._rounds
        return PairedSlowdown(new, base, self.pairing.unprofiled)

    def is_clearly_above(self, limit: float) -> bool:
        return self.change > limit and self._is_beyond_spread


def paired_slowdown(base: RunStats, new: RunStats) -> PairedSlowdown | None:
    """Compare two sides round by round, if they share at least two rounds of one recording."""
    if not base.comparison or base.comparison != new.comparison:
        return None
    unprofiled = bool(base.unprofiled_ns and new.unprofiled_ns)
    before, after = _by_round(base, unprofiled), _by_round(new, unprofiled)
    if len(shared := sorted(before.keys() & after.keys())) < 2:
        return None
    return PairedSlowdown([before[n] for n in shared], [after[n] for n in shared], unprofiled)


def _by_round(run: RunStats, unprofiled: bool) -> dict[int, list[int]]:
    rounds: dict[int, list[int]] = defaultdict(list)
    if unprofiled:
        for recorded in run.recorded.values():
            rounds[recorded.round] += recorded.unhindered_ns
    else:
        for sample in run.samples():
            if sample.capture in run.recorded and sample.latency_ns:
                rounds[run.recorded[sample.capture].round].append(sample.latency_ns)
    return rounds


def _latencies(rounds: _Rounds) -> Latencies:
    runs = [Latencies.listed(latencies_ns, (), False) for latencies_ns in rounds]
    return Latencies.listed([time_ns for one in rounds for time_ns in one], runs, False)
