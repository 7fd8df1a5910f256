"""Decide which of a series' latency steps are still in effect, and which were later reversed."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nputrace._analysis.history.steps import Rule, deviation, median

#: How many runs on each side give a step's size, and how many give the evidence for it.
SIZE_RUNS, EVIDENCE_RUNS = 7, 15
#: The present latency is the median of so many runs.
_LATEST_RUNS = 5
#: To lose an improvement that had lasted so many runs is a slowdown of its own.
_LASTING_RUNS = 8
#: A few equal runs must not count as a perfect measurement.
_LEAST_NOISE = 0.003


class Shift(NamedTuple):
    """How far the log latency moved between two groups of runs, with its standard error."""

    size: float
    error: float

    @classmethod
    def between(cls, before: Sequence[float], after: Sequence[float]) -> "Shift":
        noise = max(deviation([before, after]), _LEAST_NOISE)
        error = 1.25 * noise * math.sqrt(1 / len(before) + 1 / len(after))
        return cls(median(after) - median(before), error)

    @property
    def margin(self) -> float:
        """The smallest shift that is not put down to noise."""
        return max(3 * self.error, Rule().min_size)


def standing(values: Sequence[float], firsts: Sequence[int]) -> dict[int, float | None]:
    """Return the latency steps that are still in effect, as a mapping from position to size.

    `values` are log latencies, and `firsts` the positions of all steps. The size is None if the
    whole step remains, or else the part of it that has lasted ever since. A step that was fully
    reversed is left out, and so is the step that reversed it.
    """
    if not firsts:
        return {}
    shifts: dict[int, Shift] = {}
    for start, first, end in zip([0, *firsts], firsts, [*firsts[1:], len(values)], strict=False):
        shift = Shift.between(values[start:first][-SIZE_RUNS:], values[first:end][:SIZE_RUNS])
        if undone := _undone_by(first, shift, shifts):
            shifts = {n: one for n, one in shifts.items() if n not in undone}
        else:
            shifts[first] = shift
    last_level = values[firsts[-1] :]
    drift = Shift.between(last_level[:SIZE_RUNS], last_level[-_LATEST_RUNS:])
    sizes = [shift.size for shift in shifts.values()]
    if abs(drift.size) > drift.margin:
        sizes.append(drift.size)

    left: dict[int, float | None] = {}
    for number, (first, shift) in enumerate(shifts.items()):
        sign = math.copysign(1, shift.size)
        least = min(sign * total for total in accumulate(sizes[number:]))
        if least == abs(shift.size):
            left[first] = None
        elif least >= max(min(shift.margin, abs(shift.size) / 2), Rule().min_size):
            left[first] = sign * least
    return left


def _undone_by(first: int, shift: Shift, earlier: dict[int, Shift]) -> list[int]:
    """Return the positions of the earlier steps that the step at `first` reverses, if any.

    It may reverse the sum of the latest few steps. A speed-up may also reverse any single slowdown.
    """
    firsts = list(earlier)
    for number in reversed(range(len(firsts))):
        choices = [firsts[number:]]
        if shift.size < 0:
            choices.append([firsts[number]])
        elif first - firsts[number] >= _LASTING_RUNS:
            break
        margin = min(max(shift.margin, earlier[firsts[number]].margin), abs(shift.size))
        for undone in choices:
            if abs(shift.size + sum(earlier[n].size for n in undone)) < margin:
                return undone
    return []
