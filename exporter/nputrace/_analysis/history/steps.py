"""Find the steps, or lasting changes of level, in one sequence of log latencies.

The values are taken one at a time, as they would arrive. The last 3 to 24 are compared with up to
30 before them by a t test, which limits outliers and allows for autocorrelation. The noise that it
tests against is the variation between runs, not that within a run.
"""

import math
from bisect import insort
from collections.abc import Sequence
from itertools import pairwise, starmap
from operator import mul
from typing import NamedTuple

FEWEST_RUNS = 3
_MAX_AFTER, _MAX_BEFORE = 15, 30
#: The last is only reached by rules that wait longer than the others.
_WINDOWS = (3, 4, 5, 6, 8, 10, 12, _MAX_AFTER, 24)
_ENOUGH_BEFORE = 8
_LARGE_THRESHOLD = 4.5
#: A step close to another must be of this size, and of this many standard deviations.
_CLEAR_SIZE, _CLEAR_DEVIATIONS = 0.03, 4
#: The runs on its two sides must be apart by this share of that size.
_CLEAR_GAP_SHARE = 0.75
_SIGMA_PER_MAD, _SIGMA_PER_MEAN_DEVIATION = 1.4826, 1.2533


class Rule(NamedTuple):
    """The evidence needed to confirm a latency step. Sizes are differences of logarithms."""

    #: In standard normal deviates.
    threshold: float = 5.0
    min_size: float = 0.02
    #: How long a step that is not large must last; and one to a level that was visited before.
    min_runs: int = FEWEST_RUNS
    min_runs_if_visited: int = FEWEST_RUNS
    #: How many runs must come before such a step.
    min_runs_before: int = _ENOUGH_BEFORE
    #: From this size a step is large: boards' slow modes and bad nights rarely stay so far off.
    large_size: float = 0.15

    def patient(self) -> "Rule":
        """Return a stricter rule that waits for more runs, for speed-ups, which are not urgent."""
        return self._replace(threshold=self.threshold + 1, min_runs=self.min_runs * 2)


class _OpenStep(NamedTuple):
    #: The position of the first changed value.
    first: int
    size: float
    #: The positions of the values at the level before it.
    earlier: list[int]
    level_before: float
    runs_to_return: int


def median(values: Sequence[float]) -> float:
    """Return the median. This is twice as fast as `statistics.median`."""
    ranked, count = sorted(values), len(values)
    return (ranked[count // 2] + ranked[(count - 1) // 2]) / 2


def spread(values: Sequence[float]) -> float:
    """Estimate the standard deviation in a way that outliers do not move."""
    centre = median(values)
    return _SIGMA_PER_MAD * median([abs(value - centre) for value in values])


def deviation(levels: Sequence[Sequence[float]]) -> float:
    """Estimate the standard deviation of values around the medians of their own groups.

    It uses the mean absolute deviation. So, unlike `spread`, it grows if a minority of runs is
    slow.
    """
    freedom = max(sum(map(len, levels)) - len(levels), 1)
    return _SIGMA_PER_MEAN_DEVIATION * sum(map(_distance_from_median, levels)) / freedom


def confirmed_steps(values: Sequence[float], rule: Rule) -> list[int]:
    """Return the positions at which a sequence of log latencies steps to a new level.

    A step is included even if the latency later went back.
    """
    if not (scanned := _scan(values, rule)):
        return []
    _place_again(values, scanned)
    clear = _clear_steps(values, scanned)
    firsts = list(clear)
    for start, end in pairwise([*clear, len(values)]):
        if start not in scanned:  # the scan took this step for noise, which may have hidden others
            scanned += (start + first for first in _scan(values[start:end], rule))
    for first in scanned:
        if all(abs(first - other) >= FEWEST_RUNS for other in firsts):
            insort(firsts, first)
    return sorted({_after_bad_night(values, firsts, number) for number in range(len(firsts))})


def _scan(values: Sequence[float], rule: Rule) -> list[int]:
    """Return the positions of latency steps, by testing for a new level after each value."""
    firsts: set[int] = set()
    open_steps: list[_OpenStep] = []
    positions: list[int] = []  # of the values at the current level
    level: list[float] = []
    for position, value in enumerate(values):
        positions.append(position)
        level.append(value)
        if open_steps and (resumed := _close_returned(open_steps, values, positions)):
            firsts.update(later for before, later in pairwise(resumed) if later > before + 1)
            positions, level = resumed, [values[n] for n in resumed]
        if len(level) < 2 * FEWEST_RUNS:
            continue
        recent = level[-_WINDOWS[-1] - _MAX_BEFORE :]
        if not (sign := _departure(recent, rule)):
            continue
        visited = [sign * v for v in values[max(position - 45, 0) : position + 1]]
        if _has_stepped([sign * v for v in recent], visited, rule if sign > 0 else rule.patient()):
            after = len(recent) - _best_split(recent, len(recent) - _WINDOWS[-1] - 3, 2)
            if sign * (median(recent[-after:]) - median(recent[:-after])) >= rule.min_size:
                open_steps.append(_open(recent, after, positions))
                firsts.add(positions[-after])
                positions, level = positions[-after:], level[-after:]
    return sorted(firsts)


def latest_jump(values: Sequence[float], least: float, always: float) -> int | None:
    """Return the position at which the latest log latencies jumped to a new level, or None.

    A single last value is enough. A jump of at least `always` counts whatever the noise. A smaller
    one must be at least `least`, and also stand out from the noise.
    """
    recent = values[-_MAX_AFTER - 10 :]
    if len(recent) <= FEWEST_RUNS or max(recent) - min(recent) < least:
        return None
    best: tuple[float, int] | None = None
    for split in range(max(FEWEST_RUNS, len(recent) - _MAX_AFTER), len(recent)):
        before, after = recent[max(split - 10, 0) : split], recent[split:]
        level = median(before)
        if abs(after[-1] - level) < least / 2 or abs(size := median(after) - level) < least:
            continue
        lasts = all((value - level) / size > 0.5 for value in after)
        is_new = (before[-1] - level) / size <= 0.5
        if lasts and is_new and (abs(size) >= always or abs(size) >= 4 * spread(before)):
            first, error = len(values) - len(after), _absolute_error(recent, split)
            if not best or error < best[0]:
                best = error, first
    return best[1] if best else None


def _departure(recent: list[float], rule: Rule) -> int:
    """Return 1 if the last two values are above the usual ones, -1 if below, and otherwise 0."""
    usual = sorted(recent[: max(len(recent) - _MAX_AFTER, min(len(recent) - 3, _ENOUGH_BEFORE))])
    quarter, centre, margin = len(usual) // 4, usual[len(usual) // 2], rule.min_size / 2
    if min(recent[-2:]) > max(usual[-1 - quarter], centre + margin):
        return 1
    return -1 if max(recent[-2:]) < min(usual[quarter], centre - margin) else 0


def _has_stepped(recent: list[float], visited: list[float], rule: Rule) -> bool:
    """Decide whether the last few of the `recent` log latencies are significantly above the rest.

    Several window lengths are tried, and one is enough. A rise to a level that occurs in `visited`,
    the longer past, must last for more runs.
    """
    for count in _WINDOWS:
        before, after = recent[-count - _MAX_BEFORE : -count], recent[-count:]
        if len(before) < FEWEST_RUNS:
            break
        old, new = median(before), median(after)
        size = new - old
        if size < rule.min_size or min(after[0], *after[-2:]) < old + size / 2:
            continue
        if len(before) < _ENOUGH_BEFORE and max(before) > old + size / 2:
            continue
        is_large = size >= rule.large_size
        if not is_large and (count < rule.min_runs or len(before) < rule.min_runs_before):
            continue
        patience = min(rule.min_runs_if_visited, 5) if is_large else rule.min_runs_if_visited
        if count < patience and sum(abs(v - new) < size / 4 for v in visited[: -count - 2]) >= 2:
            continue
        threshold = _LARGE_THRESHOLD if is_large and count > FEWEST_RUNS else rule.threshold
        if _test(before, after, old, new) >= threshold:
            return True
    return False


def _test(before: list[float], after: list[float], old: float, new: float) -> float:
    """Return how significant the rise from `before` to `after` is, in standard normal deviations.

    `old` and `new` are their medians. The t statistic is converted to the normal scale, so that one
    threshold serves for any number of runs.
    """
    residuals = [v - old for v in before] + [v - new for v in after]
    # Winsorising at the 90th percentile cuts a bad night, but not a second mode.
    limit = sorted(map(abs, residuals))[(len(residuals) - 1) * 9 // 10]
    residuals = [r if abs(r) <= limit else math.copysign(limit, r) for r in residuals]
    count, freedom = len(before), len(residuals) - 2
    mean_before, mean_after = sum(residuals[:count]) / count, sum(residuals[count:]) / len(after)
    early = [r - mean_before for r in residuals[:count]]
    centred = early + [r - mean_after for r in residuals[count:]]
    squares = sum(map(mul, centred, centred)) or 1e-12
    # A few quiet runs after the step must not narrow the spread that was seen before it.
    variance = max(squares / freedom, sum(map(mul, early, early)) / (count - 1))
    correlation = min(max(sum(map(mul, centred, centred[1:])) / squares, 0), 0.6)
    variance *= (1 + correlation) / (1 - correlation) * (1 / count + 1 / len(after))
    t = (new + mean_after - old - mean_before) / math.sqrt(variance)
    if len(after) <= 4:  # so few runs are only as convincing as the weakest of them
        t *= min(1, (min(after) - old) / (new - old))
    return math.sqrt((freedom - 0.5) * math.log1p(t * t / freedom)) if t > 0 else 0.0


def _best_split(values: Sequence[float], earliest: int, fewest_after: int) -> int:
    splits = range(max(earliest, FEWEST_RUNS), len(values) - fewest_after + 1)
    return min(splits, key=lambda split: _absolute_error(values, split))


def _absolute_error(values: Sequence[float], split: int) -> float:
    return _distance_from_median(values[:split]) + _distance_from_median(values[split:])


def _distance_from_median(values: Sequence[float]) -> float:
    ranked, half = sorted(values), len(values) // 2
    return sum(ranked[len(ranked) - half :]) - sum(ranked[:half])


def _open(recent: list[float], after: int, positions: list[int]) -> _OpenStep:
    before, first = recent[:-after], positions[-after]
    size = median(recent[-after:]) - median(before)
    # The smaller a step is against the noise, the more runs it takes to see it undone.
    runs_to_return = min(max(math.ceil((6 * spread(before) / size) ** 2), 2), 10)
    return _OpenStep(first, size, positions[:-after][-_MAX_BEFORE:], median(before), runs_to_return)


def _close_returned(
    open_steps: list[_OpenStep], values: Sequence[float], positions: list[int]
) -> list[int] | None:
    """Check whether the latency has gone back to where it was before one of the open steps.

    If so, remove that step and all later ones from `open_steps`, and return the positions of the
    values at the level that now holds. Otherwise return None.
    """
    end = positions[-1] + 1
    for number, one in enumerate(open_steps):
        start = end - one.runs_to_return
        left = [(value - one.level_before) / one.size for value in values[start:end]]
        if start > one.first and max(left[-2:]) < 1 / 2 and median(left) < 1 / 3:
            del open_steps[number:]
            # To lose an improvement that had lasted is a regression, which the scan must find.
            if one.size < 0 and start - one.first >= _ENOUGH_BEFORE:
                return positions
            return [*one.earlier, *range(start, end)]
    return None


def _near(firsts: list[int], number: int, count: int) -> tuple[int, int]:
    """Return the start and end of the values around a step, stopping at the steps beside it."""
    first, bounds = firsts[number], [0, *firsts, count]
    return max(bounds[number], first - _MAX_BEFORE), min(bounds[number + 2], first + _MAX_AFTER)


def _place_again(values: Sequence[float], firsts: list[int]) -> None:
    """Move each step in `firsts` by up to three runs, to where it divides the values best."""
    for number, first in enumerate(firsts):
        start, end = _near(firsts, number, len(values))
        splits = range(max(first - 3, start + FEWEST_RUNS), min(first + 3, end - 2) + 1)
        errors = {split: _absolute_error(values[start:end], split - start) for split in splits}
        firsts[number] = min(errors, key=errors.__getitem__, default=first)


def _clear_steps(values: Sequence[float], scanned: list[int]) -> list[int]:
    """Return the positions of very large steps at or near those that `_scan` found.

    `_scan` can tell two steps apart only if several runs lie between them. Steps that are far
    larger than the noise are found here even on consecutive runs.
    """
    rises = [after - before for before, after in pairwise(values)]
    # A slow mode that lasts for nights has clear steps too, so these must exceed its range.
    quiet = values[: max(scanned[0] - _ENOUGH_BEFORE, 0)][-2 * _MAX_BEFORE :]
    earlier = sorted(quiet)[1:-1] or [0]
    noise = spread(rises) / math.sqrt(2)
    least = max(_CLEAR_SIZE, _CLEAR_DEVIATIONS * noise, earlier[-1] - earlier[0])
    jumps = [first for first, rise in enumerate(rises, 1) if abs(rise) >= least]
    near = set(scanned)
    for first in (*jumps, *reversed(jumps)):  # each may bring the next within reach
        if any(abs(first - other) <= _ENOUGH_BEFORE for other in near):
            near.add(first)
    candidates = sorted(first for first in near if first <= len(values) - FEWEST_RUNS)
    while True:
        firsts = _best_partition(values, candidates, penalty=2 * least)
        levels = [values[start:end] for start, end in pairwise([0, *firsts, len(values)])]
        gaps = dict(zip(firsts, starmap(_gap, pairwise(levels)), strict=True))
        if min(gaps.values(), default=least) >= _CLEAR_GAP_SHARE * least:
            return firsts
        candidates.remove(min(gaps, key=gaps.__getitem__))


def _gap(before: Sequence[float], after: Sequence[float]) -> float:
    """Return the empty margin between the values just before a step and those just after it.

    It is negative if their ranges overlap.
    """
    before, after = before[-_ENOUGH_BEFORE:], after[:_ENOUGH_BEFORE]
    return max(min(after) - max(before), min(before) - max(after))


def _best_partition(values: Sequence[float], candidates: list[int], penalty: float) -> list[int]:
    """Choose the candidate positions that best split the values into constant levels.

    This minimises the absolute error around each level's median, plus `penalty` for each level.
    """
    best: dict[int, tuple[float, list[int]]] = {0: (0, [])}
    for end in (*candidates, len(values)):
        options = [
            (error + penalty + _distance_from_median(values[start:end]), [*firsts, start])
            for start, (error, firsts) in best.items()
            if _can_be_level(values, start, end)
        ]
        if options:
            best[end] = min(options)
    return best[len(values)][1][1:]


def _can_be_level(values: Sequence[float], start: int, end: int) -> bool:
    """Decide whether `values[start:end]` may be a latency level, and not just an outlier or two."""
    if end - start >= FEWEST_RUNS or not start or end == len(values):
        return end - start >= FEWEST_RUNS
    before, after = values[start - 1], values[end : end + FEWEST_RUNS]
    if end - start == 1:
        return min(before, after[0]) < values[start] < max(before, after[0])
    return min(values[start:end]) < max(before, *after) + _CLEAR_SIZE


def _after_bad_night(values: Sequence[float], firsts: list[int], number: int) -> int:
    """Return a step's position, moved one or two runs later if it seems to begin at an outlier."""
    first, (start, end) = firsts[number], _near(firsts, number, len(values))
    before, level = values[start:first], median(values[first : min(end, first + 7)])
    limit = max(5 * spread(before), abs(level - median(before)) / 4)
    if end - first > FEWEST_RUNS:
        second = values[first + 1]
        if abs(second - level) > limit > abs(second - median(before)):  # at the old level
            return first + 2
    is_bad_night = end - first >= FEWEST_RUNS and abs(values[first] - level) > limit
    return first + 1 if is_bad_night else first
