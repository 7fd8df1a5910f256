"""When a board or a model is overdue, by its own usual rhythm."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from nputrace._analysis.history.series import Series
from nputrace._analysis.history.steps import FEWEST_RUNS, median

_HOUR_NS = 3600 * 10**9
_WEEK_NS = 7 * 24 * _HOUR_NS
_RECENT_RUNS = 30


def overdue_at_ns(members: Sequence[Series]) -> int | None:
    """When these series count as silent if none of them runs again. None if they have no rhythm."""
    last_ns = max(series.runs[-1].at_ns for series in members)
    waits_ns = [
        wait_ns
        for series in members
        if (wait_ns := _longest_usual_wait_ns([run.at_ns for run in series.runs[-_RECENT_RUNS:]]))
    ]
    return last_ns + round(median(waits_ns)) if waits_ns else None


def _longest_usual_wait_ns(times_ns: list[int]) -> float | None:
    # A few runs within the hour are somebody's experiment, and promise no more.
    if len(times_ns) < FEWEST_RUNS or times_ns[-1] - times_ns[0] < 2 * _HOUR_NS:
        return None
    gaps_ns = [later - earlier for earlier, later in pairwise(times_ns)]
    period_ns = median(gaps_ns)
    on_time = sum(abs(gap_ns - period_ns) < period_ns / 4 for gap_ns in gaps_ns)
    if on_time < 2 / 3 * len(gaps_ns):
        return max(1.5 * max(gaps_ns), _HOUR_NS)
    wait_ns = period_ns
    while wait_ns < _WEEK_NS and _is_weekly_pause(times_ns, times_ns[-1] + wait_ns, period_ns):
        wait_ns += period_ns
    return max(wait_ns + period_ns / 4, _HOUR_NS)


def _is_weekly_pause(times_ns: list[int], slot_ns: float, period_ns: float) -> bool:
    """Whether this slot was empty in the weeks before, as a weekend is."""
    slots_ns = [slot_ns - n * _WEEK_NS for n in (1, 2) if slot_ns - n * _WEEK_NS > times_ns[0]]
    return bool(slots_ns) and all(
        bisect_left(times_ns, at - period_ns / 2) == bisect_left(times_ns, at + period_ns / 2)
        for at in slots_ns
    )
