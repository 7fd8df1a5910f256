"""Tell a change from noise.

The interval is Welch's, on trimmed means, with the sample size reduced for autocorrelation. A step
or a drift within a run widens that interval without limit, so two further tests can still rule out
"no change": one pairs the inferences by position, and one looks for many that lie beyond all those
of the other run.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from operator import mul, sub
from typing import NamedTuple

#: How often an interval holds the true change.
CONFIDENCE = 0.99
#: The further tests are stricter, so that together they add few false alarms.
_PAIRED_CONFIDENCE = 0.999
#: This much of the inferences at each end is left out of the typical latency.
_TRIM = 0.2
#: Fewer inferences have none to spare, and say nothing about drift.
_MANY = 9
_LEAST_SIZE = 4
#: Beyond this, the t distribution hardly narrows any more.
_MOST_FREEDOM = 200
#: Runs are apart when this much of one lies beyond the other, and chance explains that so rarely.
_LEAST_BEYOND, _BEYOND_CHANCE = 0.2, 0.005
#: "Beyond" is by so many widths of the narrowest quarter of the other run: about 2.5 deviations.
_BEYOND_WIDTHS = 6
#: A tail has few inferences: 4 of 30 against none of 30 arise by chance 5.6% of the time.
_TAIL_CHANCE = 0.06


class Mean(NamedTuple):
    value: float
    #: Of the mean itself.
    variance: float
    #: The effective sample size.
    size: float


class Estimate(NamedTuple):
    """Of a change, as fractions of the base."""

    change: float
    interval: tuple[float, float] | None
    #: 1 for slower, -1 for faster, and 0 if noise explains it.
    sign: int


def estimate(base: Mean, new: Mean, base_ns: Sequence[int], new_ns: Sequence[int]) -> Estimate:
    """The latencies are empty for a side that has only an average."""
    change = (new.value - base.value) / base.value
    if min(base.size, new.size) <= 1:
        return Estimate(change, None, (change > 0) - (change < 0))
    low, high = (edge - 1 for edge in ratio_interval(base, new))
    sign = (low > 0) - (high < 0)
    if not sign and change and base_ns and new_ns:
        fast, slow = (base_ns, new_ns) if change > 0 else (new_ns, base_ns)
        if ratio := _paired_ratio(fast, slow) or _exceedance_ratio(sorted(fast), sorted(slow)):
            if change > 0:
                return Estimate(change, (min(ratio - 1, change), high), 1)
            return Estimate(change, (low, max(1 / ratio - 1, change)), -1)
    return Estimate(change, (low, high), sign)


def change_by_mode(base_ns: Sequence[int], new_ns: Sequence[int]) -> float | None:
    """If both runs have two modes, and each mode is surely slower: the lesser of the two changes.

    How much of a run is throttled, or on a little core, varies by chance, and can hide that.
    """
    if not ((base := _modes(base_ns)) and (new := _modes(new_ns))):
        return None
    pairs = list(zip(base, new, strict=True))
    if any(ratio_interval(before, after)[0] <= 1 for before, after in pairs):
        return None
    return min(after.value / before.value for before, after in pairs) - 1


def _modes(latencies_ns: Sequence[int]) -> list[Mean]:
    """The quick and the slow inferences, if a gap divides them that is wider than either."""
    ranked = sorted(max(time_ns, 1) for time_ns in latencies_ns)
    cuts = range(_LEAST_SIZE, len(ranked) - _LEAST_SIZE + 1)
    if not (at := max(cuts, key=lambda n: ranked[n] / ranked[n - 1], default=0)):
        return []
    widths = (
        part[-1 - len(part) // 10] / part[len(part) // 10] for part in (ranked[:at], ranked[at:])
    )
    if ranked[at] / ranked[at - 1] <= max(widths):
        return []
    quick = [max(time_ns, 1) for time_ns in latencies_ns if time_ns < ranked[at]]
    return [trimmed_mean(quick), trimmed_mean([t for t in latencies_ns if t >= ranked[at]])]


def _paired_ratio(fast: Sequence[int], slow: Sequence[int]) -> float | None:
    """A lower bound on the ratio, if it is above 1. Pairing by position cancels a shared drift."""
    logs = [math.log(max(s, 1) / max(f, 1)) for f, s in zip(fast, slow, strict=False)]
    if len(logs) < 2 * _MANY:
        return None
    mean = trimmed_mean(logs)
    freedom = int(min(mean.size - 1, _MOST_FREEDOM))
    low = mean.value - t_quantile(_PAIRED_CONFIDENCE, freedom) * math.sqrt(mean.variance)
    return math.exp(low) if low > 0 else None


def _exceedance_ratio(fast: Sequence[int], slow: Sequence[int]) -> float | None:
    """If two sorted runs lie apart at either end: the least ratio of their deciles, at least 1."""
    if not (_is_beyond(slow, fast) or _is_beyond(*([-t for t in r[::-1]] for r in (fast, slow)))):
        return None
    slow, fast = ([ranked[len(ranked) * n // 10] for n in range(1, 10)] for ranked in (slow, fast))
    return max(min(s / max(f, 1) for s, f in zip(slow, fast, strict=True)), 1)


def _is_beyond(ranked: Sequence[int], reference: Sequence[int]) -> bool:
    """Rosenbaum's exceedance test, with a margin that a slow wander does not cross."""
    if len(reference) < _MANY:
        return False
    width = min(map(sub, reference[math.ceil(len(reference) / 4) :], reference))
    beyond = len(ranked) - bisect_right(ranked, reference[-1] + _BEYOND_WIDTHS * width)
    chance = _fisher(beyond, len(ranked), 0, len(reference))
    return beyond >= _LEAST_BEYOND * len(ranked) and chance <= _BEYOND_CHANCE


def _fisher(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """The chance that so many of all the hits, or more, fall in the first of two equal runs."""

    def log_comb(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    total = hits + other_hits
    ways = log_comb(size + other_size, total)
    splits = range(hits, min(size, total) + 1)
    return sum(math.exp(log_comb(size, k) + log_comb(other_size, total - k) - ways) for k in splits)


def needed_for_tail(base_ns: Sequence[int], new_ns: Sequence[int], cut_ns: float) -> int | None:
    """None if more of the new run lies above the cut than chance explains.

    Otherwise, how many inferences a side would show that, if the rates stay as they are.
    """
    counts = [n for run in (new_ns, base_ns) for n in (sum(t > cut_ns for t in run), len(run))]
    factor = next(
        (k for k in range(1, 50) if _fisher(*(n * k for n in counts)) <= _TAIL_CHANCE), 50
    )
    return None if factor == 1 else factor * max(len(base_ns), len(new_ns))


def inferences_needed(found: Estimate, count: int, limit: float) -> int:
    """How many a side would leave the interval too narrow for both no change and the limit."""
    assert found.interval
    low, high = (math.log1p(max(edge, -0.999999)) for edge in found.interval)
    wanted = max(math.log1p(limit), abs(math.log1p(found.change))) / 2
    # With few inferences, much of the width is Student's t, which more of them shrink too.
    shrinkage = t_quantile(CONFIDENCE, _MOST_FREEDOM) / t_quantile(
        CONFIDENCE, min(2 * count - 2, _MOST_FREEDOM)
    )
    needed = max(count * ((high - low) / 2 * shrinkage / wanted) ** 2, 2 * count)
    step = 10 ** max(int(math.log10(needed)) - 1, 0)  # two digits are all that it deserves
    return int(math.ceil(needed / step) * step)


def trimmed_mean(values: Sequence[float]) -> Mean:
    """Yuen's estimate: the variance is that of the winsorised values."""
    kept = _middle(values)
    if len(kept) < 2:
        return Mean(kept[0], 0, 1)
    squares = math.fsum(deviation**2 for deviation in _deviations(values))
    size = _effective_size(len(kept), independence(values))
    return Mean(sum(kept) / len(kept), squares / (len(kept) - 1) / size, size)


def mean_of_sums(total: float, squares: float, count: int, independent: float) -> Mean:
    size = _effective_size(count, independent)
    variance = max(squares - total * total / count, 0) / (count - 1)
    return Mean(total / count, variance / size, size)


def independence(values: Sequence[float]) -> float:
    """The effective sample size over the real one, from the lag-1 autocorrelation."""
    if len(values) < _MANY:
        return 1
    deviations = _deviations(values)
    squares = math.fsum(map(mul, deviations, deviations))
    correlation = math.fsum(map(mul, deviations, deviations[1:])) / squares if squares else 0
    correlation += (1 + 3 * correlation) / len(values) if correlation > 0 else 0  # Kendall's bias
    return min((1 - correlation) / (1 + correlation), 1)


def _effective_size(count: int, independent: float) -> float:
    """The correlation in a short run is too uncertain to be allowed to leave nothing of it."""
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
    """Half the width of the interval for a difference. It holds for all `comparisons` at once."""
    if not (variance := base.variance + new.variance):
        return 0
    welch = variance**2 / sum(side.variance**2 / (side.size - 1) for side in (base, new))
    # As far as the sides are equally large, Student's test is as safe, and has more freedom.
    freedom = int(min(max(welch, 2 * min(base.size, new.size) - 2), _MOST_FREEDOM))
    return t_quantile(1 - (1 - CONFIDENCE) / comparisons, freedom) * math.sqrt(variance)


def ratio_interval(base: Mean, new: Mean) -> tuple[float, float]:
    # The variance of a logarithm is about that of its argument, over the argument's square.
    before, after = (m._replace(variance=m.variance / m.value**2) for m in (base, new))
    factor = math.exp(min(margin(before, after), 50))
    return new.value / base.value / factor, new.value / base.value * factor


@lru_cache(maxsize=1024)
def t_quantile(inside: float, freedom: int) -> float:
    """The t such that this much of Student's distribution lies between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _inside(angle, freedom) < inside else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _inside(angle: float, freedom: int) -> float:
    """Abramowitz and Stegun 26.7.3 and 26.7.4, where t is √freedom · tan(angle)."""
    odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series
