"""Work out which runs of different series belong to the same *night*, one round of a lab's jobs."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from nputrace._analysis.history.series import Series
from nputrace._analysis.history.steps import median


def assign_nights(all_series: Sequence[Series]) -> dict[Series, list[int]]:
    """Return, for each series, the number of the night in which each of its runs took place.

    A night is one round of the lab's jobs, whether that is daily or not. Runs are matched by their
    run names if most series use the same names, and otherwise by time.
    """
    names = Counter(run.own_name for series in all_series for run in series.runs)
    shared = sum(n for name, n in names.items() if name and 2 * n >= len(all_series))
    numbers: dict[object, int] = {}
    if by_name := 2 * shared > names.total():
        runs = sorted(
            (run.at_ns, run.own_name or "") for series in all_series for run in series.runs
        )
        for at_ns, name in runs:
            numbers.setdefault(name or at_ns, len(numbers))
    else:
        period_ns, start_ns, night = _usual_gap_ns(all_series), -math.inf, -1
        for at_ns in sorted({run.at_ns for series in all_series for run in series.runs}):
            if at_ns - start_ns > 0.75 * period_ns:
                start_ns, night = at_ns, night + 1
            numbers[at_ns] = night
    nights: dict[Series, list[int]] = {}
    for series in all_series:
        latest, nights[series] = 0, []
        for run in series.runs:  # a name that was run again out of turn joins the current night
            latest = max(latest, numbers[(by_name and run.own_name) or run.at_ns])
            nights[series].append(latest)
    return nights


def _usual_gap_ns(all_series: Sequence[Series]) -> float:
    gaps = [
        median([b.at_ns - a.at_ns for a, b in pairwise(series.runs)])
        for series in all_series
        if len(series.runs) > 1
    ]
    return median(gaps) if gaps else 0.0
