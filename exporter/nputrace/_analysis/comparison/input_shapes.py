"""Compare two runs separately for each input shape.

Otherwise a run that merely had more large inputs would seem to have become slower.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nputrace._analysis.comparison.paired_rounds import paired_slowdown
from nputrace._analysis.comparison.slowdown import Latencies, Slowdown
from nputrace._analysis.inference.op_traits import elements
from nputrace._analysis.runs.significance import trimmed_mean
from nputrace._analysis.runs.stats import Kind, RunStats

#: A shape with fewer inferences on a side is judged only together with the others.
_FEWEST_ALONE = 5
#: Latencies are integers, so the base's typical latency for a shape becomes this, and not 1.
_SCALE = 10**9


@dataclass(frozen=True, slots=True)
class ShapeChange:
    """The typical latency of one input shape on each side. This class is public, in the JSON."""

    shape: str
    base_inferences: int
    new_inferences: int
    base_ns: int | None
    new_ns: int | None


class _Shapes:
    def __init__(self, run: RunStats) -> None:
        self.by_shape = run.latencies_by_input if run.kind is Kind.LISTED else {}
        self._repeats, self._is_phase = list(map(_Shapes, run.repeats)), bool(run.phase)

    def scaled(self, factors: Mapping[str, float]) -> Latencies:
        """Return the latencies of some input shapes, each multiplied by its shape's factor.

        Their best case is the trimmed mean of each shape's quickest inference.
        """
        groups = [
            [round(time_ns * factor) for time_ns in self.by_shape[shape]]
            for shape, factor in factors.items()
            if shape in self.by_shape
        ]
        latencies_ns = [time_ns for group in groups for time_ns in group]
        best_ns = trimmed_mean(list(map(min, groups))).value if len(latencies_ns) > 1 else None
        runs = [
            r.scaled(factors) for r in self._repeats if not r.by_shape.keys().isdisjoint(factors)
        ]
        return Latencies.listed(latencies_ns, runs, self._is_phase, best_ns)


class ByShape:
    """The slowdown between two sides: overall, and for each input shape if the input varies."""

    def __init__(self, base: RunStats, new: RunStats) -> None:
        before, after = _Shapes(base), _Shapes(new)
        shapes = sorted(before.by_shape | after.by_shape, key=elements)
        rows = [_row(shape, before, after) for shape in shapes]
        shared = [row for row in rows if row.base_ns and row.new_ns]
        # A larger input is compared as it stands, since a slowdown is then what users get.
        sizes = [max(map(elements, side.by_shape), default=0) for side in (before, after)]
        is_smaller = not shared and 0 < sizes[1] < sizes[0]
        if len(rows) == 1 or not shared:
            rows, shared = [], []
        #: Each shape, the smallest first. It is empty unless the input varies and some are shared.
        self.rows = rows
        #: Of each shape that has enough inferences to be judged alone.
        self.each = {
            row.shape: Slowdown(before.scaled({row.shape: 1}), after.scaled({row.shape: 1}))
            for row in shared
            if min(row.base_inferences, row.new_inferences) >= _FEWEST_ALONE
        }
        factors = {row.shape: _SCALE / row.base_ns for row in shared if row.base_ns}
        if factors:
            sides = before.scaled(factors), after.scaled(factors)
        else:
            sides = Latencies.of(base), Latencies.of(new)
        #: Of all the shared shapes, with each latency relative to the base's for its shape.
        self.unpaired = Slowdown(*sides)
        #: If the sides took turns on one input, their pairs say more.
        self.paired = None if factors else paired_slowdown(base, new)
        self.overall = self.paired or self.unpaired
        #: The larger share of a side's inferences whose shape the other side lacks.
        self.unshared = float(is_smaller)
        if factors:
            pairs = zip(sides, (base, new), strict=True)
            self.unshared = max(1 - kept.count / len(run.latencies_ns) for kept, run in pairs)


def _row(shape: str, base: _Shapes, new: _Shapes) -> ShapeChange:
    before, after = base.by_shape.get(shape, []), new.by_shape.get(shape, [])
    base_ns, new_ns = (round(trimmed_mean(ns).value) if ns else None for ns in (before, after))
    return ShapeChange(shape, len(before), len(after), base_ns, new_ns)
