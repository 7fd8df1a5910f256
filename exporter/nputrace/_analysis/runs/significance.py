"""Test whether a difference is more than noise: Welch's test for means, and Fisher's for counts."""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import mul
from typing import NamedTuple

#: How often an interval holds the true change.
CONFIDENCE = 0.99
#: This much of the inferences at each end is left out of the typical latency.
_TRIM = 0.2
#: Fewer inferences have none to spare, and say nothing about drift.
_MANY = 9
_LEAST_SIZE = 4
#: Beyond this, the t distribution hardly narrows any more.
_MOST_FREEDOM = 200
#: Counts are small: 4 of 30 against none of 30 arise by chance 5.6% of the time.
_COUNT_CHANCE = 0.06
_MOST_GROWTH = 50


class Mean(NamedTuple):
    value: float
    #: The variance of the mean itself.
    variance: float
    #: The effective sample size.
    size: float


class Count(NamedTuple):
    """How many inferences had some property, such as failing, and how many there were in all."""

    hits: int
    size: int


def is_more_frequent(base: Count, new: Count) -> bool:
    """Decide whether the rate in `new` exceeds that in `base` by more than chance explains."""
    return _fisher(*new, *base) <= _COUNT_CHANCE


def inferences_to_tell_counts(base: Count, new: Count) -> int:
    """Estimate how many inferences each side needs for these two rates to differ beyond chance."""
    for factor in range(2, _MOST_GROWTH):
        if is_more_frequent(*(Count(hits * factor, size * factor) for hits, size in (base, new))):
            return factor * max(base.size, new.size)
    return _MOST_GROWTH * max(base.size, new.size)


def _fisher(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """Return Fisher's one-sided p-value: the chance of this many hits or more in the first run."""

    def log_comb(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    total = hits + other_hits
    ways = log_comb(size + other_size, total)
    splits = range(hits, min(size, total) + 1)
    return sum(math.exp(log_comb(size, k) + log_comb(other_size, total - k) - ways) for k in splits)


def inferences_to_tell_means(interval: tuple[float, float], count: int, limit: float) -> int:
    """Estimate how many inferences each side of a diff needs to decide whether `limit` is exceeded.

    `interval` is the present confidence interval of the change, from `count` inferences a side.
    """
    low, high = (math.log1p(max(edge, -0.999999)) for edge in interval)
    wanted = max(math.log1p(limit), abs(low + high) / 2) / 2
    # With few inferences, much of the width is Student's t, which more of them shrink too.
    shrinkage = t_quantile(CONFIDENCE, _MOST_FREEDOM) / t_quantile(
        CONFIDENCE, min(2 * count - 2, _MOST_FREEDOM)
    )
    needed = max(count * ((high - low) / 2 * shrinkage / wanted) ** 2, 2 * count)
    step = 10 ** max(int(math.log10(needed)) - 1, 0)  # two digits are all that it deserves
    return int(math.ceil(needed / step) * step)


def trimmed_mean(values: Sequence[float]) -> Mean:
    """Return the mean of the middle 60% of the values, or of all if there are fewer than nine.

    Its variance comes from Yuen's formula for trimmed means.
    """
    kept = _middle(values)
    if len(kept) < 2:
        return Mean(kept[0], 0, 1)
    squares = math.fsum(deviation**2 for deviation in _deviations(values))
    size = _effective_size(len(kept), independence(values))
    return Mean(sum(kept) / len(kept), squares / (len(kept) - 1) / size, size)


def mean_of_sums(total: float, squares: float, count: int, independent: float) -> Mean:
    """Return the mean of `count` values, and its variance, from their sum and sum of squares.

    `independent` is the share of the values that count as independent, and widens the variance. The
    degrees of freedom stay at `count`: with fewer, the margin for testing a whole table of ops
    would be too wide for any change to exceed.
    """
    variance = max(squares - total * total / count, 0) / (count - 1)
    return Mean(total / count, variance / _effective_size(count, independent), count)


def mean_of_runs(each: Sequence[float]) -> Mean:
    """Return the mean of one figure from each of several runs, which are independent."""
    mean, count = math.fsum(each) / len(each), len(each)
    return Mean(mean, math.fsum((one - mean) ** 2 for one in each) / (count - 1) / count, count)


def between_runs(pooled: float, each: Sequence[float], counts: Sequence[int]) -> Mean:
    """Return the mean `pooled` of several runs, with a variance from how much the runs differ.

    `each` has every run's own mean, and `counts` its inferences. A long run outweighs short ones in
    `pooled`, so runs of unequal sizes count as fewer runs.
    """
    effective = sum(counts) ** 2 / sum(count**2 for count in counts)
    return Mean(pooled, mean_of_runs(each).variance * len(each) / effective, len(each))


def independence(values: Sequence[float]) -> float:
    """Estimate the effective sample size as a share of the real one, by lag-1 autocorrelation."""
    if len(values) < _MANY:
        return 1
    deviations = _deviations(values)
    squares = math.fsum(map(mul, deviations, deviations))
    correlation = math.fsum(map(mul, deviations, deviations[1:])) / squares if squares else 0
    correlation += (1 + 3 * correlation) / len(values) if correlation > 0 else 0  # Kendall's bias
    return min((1 - correlation) / (1 + correlation), 1)


def _effective_size(count: int, independent: float) -> float:
    """Return how many independent values so many correlated ones are worth.

    It has a floor, since a short run's correlation is uncertain.
    """
    return max(count * independent, min(count, _LEAST_SIZE))


def _middle(values: Sequence[float]) -> list[float]:
    cut = int(len(values) * _TRIM) if len(values) >= _MANY else 0
    return sorted(values)[cut : len(values) - cut]


def _deviations(values: Sequence[float]) -> list[float]:
    least, *_, most = _middle(values)
    winsorised = [min(max(value, least), most) for value in values]
    centre = sum(winsorised) / len(winsorised)
    return [value - centre for value in winsorised]


def margin(base: Mean, new: Mean, comparisons: int = 1) -> float:
    """Return half the width of the 99% confidence interval for a difference of two means.

    If several `comparisons` are made, it is widened to hold for all at once (Bonferroni).
    """
    if not (variance := base.variance + new.variance):
        return 0
    welch = variance**2 / sum(side.variance**2 / (side.size - 1) for side in (base, new))
    freedom = int(min(max(welch, 1), _MOST_FREEDOM))
    return t_quantile(1 - (1 - CONFIDENCE) / comparisons, freedom) * math.sqrt(variance)


def change_interval(base: Mean, new: Mean) -> tuple[float, float] | None:
    """Return the confidence interval of the change from `base` to `new`, as fractions of `base`.

    Return None if a side has only one value.
    """
    if min(base.size, new.size) <= 1 or not (base.value and new.value):
        return None
    # The variance of a logarithm is about that of its argument, over the argument's square.
    before, after = (m._replace(variance=m.variance / m.value**2) for m in (base, new))
    ratio, factor = new.value / base.value, math.exp(min(margin(before, after), 50))
    return ratio / factor - 1, ratio * factor - 1


@lru_cache(maxsize=1024)
def t_quantile(inside: float, freedom: int) -> float:
    """Return the t for which this share of Student's distribution lies between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _inside(angle, freedom) < inside else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _inside(angle: float, freedom: int) -> float:
    """Return the share of Student's distribution within ±t, where t is √freedom · tan(angle).

    The series are 26.7.3 and 26.7.4 of Abramowitz and Stegun.
    """
    odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series
