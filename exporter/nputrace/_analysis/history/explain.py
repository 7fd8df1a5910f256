"""Find the ops and attributes behind a latency change, by comparing runs before and after it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice, pairwise
from typing import Any

from nputrace._analysis.comparison import diff
from nputrace._analysis.comparison.changed_rows import RowChange
from nputrace._analysis.comparison.context_changes import Difference
from nputrace._analysis.history.groups import Group
from nputrace._analysis.history.series import Run, SeriesKey
from nputrace._analysis.history.steps import median
from nputrace._analysis.history.tracks import Step
from nputrace._analysis.runs.stats import RunStats

#: A run's full figures, or None if they were thinned out.
Loader = Callable[[SeriesKey, Run], RunStats | None]

_WITNESSES, _MAX_OPS = 3, 5
_RUNS_BEFORE, _RUNS_AFTER = 6, 4


@dataclass(frozen=True, slots=True)
class ComparedRuns:
    """The two runs, before and after a change, that were compared to find the ops behind it."""

    board: str
    model: str
    format: str
    base_run: str
    new_run: str


def explain(
    group: Group, load: Loader
) -> tuple[list[dict[str, Any]], list[Difference], ComparedRuns | None]:
    """Diff a few pairs of runs from before and after a change, and keep what most pairs agree on.

    Return the ops that changed, the attributes that changed, and the pair that gave those ops.
    """
    witnesses = _clearest(group)
    verdicts: list[tuple[ComparedRuns, list[dict[str, Any]]]] = []
    for key, before, after in islice(_pairs(witnesses), _WITNESSES):
        if (base := load(key, before)) and (new := load(key, after)):
            evidence = ComparedRuns(*key, before.label, after.label)
            verdicts.append((evidence, _culprits(base, new, group)))
    attributes = _attributes(witnesses, load)
    # Different models share only the types of their ops.
    by = "name" if len({step.key.model for step in witnesses}) == 1 else "type"
    votes = Counter(name for _, rows in verdicts for name in {row[by] for row in rows})
    for evidence, rows in verdicts:
        if agreed := [row for row in rows if 2 * votes[row[by]] > len(verdicts)]:
            return agreed[:_MAX_OPS], attributes, evidence
    return [], attributes, verdicts[0][0] if verdicts else None


def _sides(step: Step) -> tuple[list[Run], list[Run]]:
    before, after = step.sides
    return before[-_RUNS_BEFORE:], after[:_RUNS_AFTER]


def _clearest(group: Group) -> list[Step]:
    """Choose the three series' steps that show a change best: little noise, and a typical size."""
    size = group.size
    return sorted(group.steps, key=lambda s: abs(s.shift.size - size) + s.shift.error)[:_WITNESSES]


def _pairs(witnesses: list[Step]) -> Iterator[tuple[SeriesKey, Run, Run]]:
    """Yield pairs of runs to compare, one from before a step and one from after it.

    The runs whose latency is most typical of their side come first.
    """
    ranked = {step.key: [_by_typicality(side) for side in _sides(step)] for step in witnesses}
    for rank in range(_WITNESSES):
        for key, (before, after) in ranked.items():
            yield key, before[rank % len(before)], after[rank % len(after)]


def _by_typicality(runs: list[Run]) -> list[Run]:
    level = math.log(median([run.typical_ns for run in runs]))
    return sorted(runs, key=lambda run: abs(math.log(run.typical_ns) - level))


def _culprits(base: RunStats, new: RunStats, group: Group) -> list[dict[str, Any]]:
    """Return the ops whose time changed more than that of the other ops, as rows of `diff`.

    They are returned only if together they explain much of the change. Ops that moved onto or off
    the accelerator are always returned.
    """
    comparison = diff.compare(base, new)
    rows = comparison.op_types if comparison.ops is None else comparison.ops
    sign, size = (1 if group.is_slower else -1), abs(group.size)
    factor = _common_factor(rows, _op_time_ns(base), _op_time_ns(new), sign)

    def excess_ns(row: RowChange) -> float:
        return sign * (row.new_ns - factor * row.base_ns)

    moved = _fallbacks(base) ^ _fallbacks(new)
    named = [row for row in rows if excess_ns(row) > size / 2 * row.base_ns]
    if sum(map(excess_ns, named)) < 0.4 * size * min(base.typical_ns, new.typical_ns):
        named = []
    least_ns = max(map(excess_ns, named), default=0) / 10
    named = [r for r in rows if r.name in moved or (r in named and excess_ns(r) >= least_ns)]
    return [asdict(row) for row in sorted(named, key=excess_ns, reverse=True)]


def _common_factor(rows: list[RowChange], base_ns: float, new_ns: float, sign: int) -> float:
    """Estimate the factor by which noise alone changed all ops' times between two runs.

    It is the ratio of new to old time among the ops that the change affected least.
    """
    rest = base_ns - sum(row.base_ns for row in rows), new_ns - sum(row.new_ns for row in rows)
    parts = [(row.base_ns, row.new_ns) for row in rows]
    # An op that is most of the model must not be its own yardstick.
    ratios = [
        (after / before, min(before, base_ns - before))
        for before, after in (*parts, rest)
        if min(before, after) > 0 and before < base_ns
    ]
    remaining = sum(weight for _, weight in ratios) / 4
    for ratio, weight in sorted(ratios, reverse=sign < 0):
        if (remaining := remaining - weight) <= 0:
            return ratio
    return 1.0


def _op_time_ns(stats: RunStats) -> float:
    totals = stats.totals
    return sum(figure.own_ns for figure in totals.types.figures().values()) / totals.inferences


def _fallbacks(stats: RunStats) -> set[str]:
    return {op.name for op in stats.totals.ops if op.fallback}


def _attributes(witnesses: list[Step], load: Loader) -> list[Difference]:
    """Return the run attributes, such as a driver version, that changed when the latency did.

    An attribute that also changed in other runs nearby is left out.
    """
    votes: dict[str, list[Difference]] = {}
    for step in witnesses:
        before, after = (
            [stats.attributes for run in side if (stats := load(step.key, run))]
            for side in _sides(step)
        )
        if len(before) < 2 or not after:
            continue
        for name in sorted(before[0].keys() | after[-1].keys()):
            values = [attributes.get(name) for attributes in (*before, *after)]
            flips = [n for n, (old, new) in enumerate(pairwise(values), 1) if old != new]
            if len(flips) == 1 and abs(flips[0] - len(before)) <= 1:
                votes.setdefault(name, []).append(Difference(name, values[0], values[-1]))
    return [found[0] for found in votes.values() if 2 * len(found) > len(witnesses)]
