"""Decide when a board or a model is overdue, from how often it usually runs."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from nputrace._analysis.history.dates import CLOCK_JUMP_NS, clock_fault
from nputrace._analysis.history.series import Series
from nputrace._analysis.history.steps import FEWEST_RUNS, median

_HOUR_NS = 3600 * 10**9
_WEEK_NS = 7 * 24 * _HOUR_NS
_RECENT_RUNS = 30
#: The runs before so long a break, such as an old capture that was copied in, set no rhythm.
_BREAK_NS = 30 * 24 * _HOUR_NS
UNREADABLE = "no profile could be read from any of its files"


class Arrival(NamedTuple):
    """The dates of a board's newest capture, and whether that capture has a latency."""

    at_ns: int
    read_at_ns: int
    #: Whether it has a latency, or one that was written beside it has.
    has_latency: bool
    #: Only where a daemon read it does the time of reading say when it came.
    is_live: bool


def board_problem(members: Sequence[Series], arrival: Arrival) -> str | None:
    """Return a message if a board's last capture has a wrong date or no latency, or else None.

    `members` are that board's series.
    """
    last = max((series.runs[-1] for series in members), key=attrgetter("at_ns"), default=None)
    if last and last.clock_fault:
        return last.clock_fault
    if not arrival.has_latency:
        return "its last capture has no latency, since it failed or times no whole inference"
    if last and arrival.read_at_ns - last.at_ns > CLOCK_JUMP_NS:
        return clock_fault(last.at_ns) + ("" if arrival.is_live else " if it still runs")
    return None


def clock_lag_ns(members: Sequence[Series], arrival: Arrival) -> int:
    """Return how far a board's clock seems to be behind, or 0 if it seems right.

    The clock counts as wrong if the board's newest run was over a year old when the daemon read it.
    """
    lag_ns = arrival.read_at_ns - max((one.runs[-1].at_ns for one in members), default=0)
    return lag_ns if arrival.is_live and lag_ns > CLOCK_JUMP_NS else 0


def overdue_at_ns(members: Sequence[Series], last_ns: int) -> int | None:
    """Return the time after which these series count as overdue, given their last run's time.

    Return None if none of them has run regularly enough to say.
    """
    waits_ns = [
        wait_ns
        for series in members
        if (wait_ns := _longest_usual_wait_ns([run.at_ns for run in series.runs[-_RECENT_RUNS:]]))
    ]
    return last_ns + round(median(waits_ns)) if waits_ns else None


def _longest_usual_wait_ns(times_ns: list[int]) -> float | None:
    """Return how long to wait for the next run before it is overdue, given the earlier runs' times.

    Return None if there are too few runs, or they cover too short a period.
    """
    # A few runs within the hour are somebody's experiment, and promise no more.
    if len(times_ns) < FEWEST_RUNS or times_ns[-1] - times_ns[0] < 2 * _HOUR_NS:
        return None
    gaps_ns = [later - earlier for earlier, later in pairwise(times_ns)]
    resumed = max((n for n, gap_ns in enumerate(gaps_ns, 1) if gap_ns > _BREAK_NS), default=0)
    if resumed and (since_break_ns := _longest_usual_wait_ns(times_ns[resumed:])):
        return since_break_ns
    period_ns = median(gaps_ns)
    on_time = sum(abs(gap_ns - period_ns) < period_ns / 4 for gap_ns in gaps_ns)
    if on_time < 2 / 3 * len(gaps_ns):
        return max(1.5 * max(gaps_ns), _HOUR_NS)
    wait_ns = period_ns
    while wait_ns < _WEEK_NS and _is_weekly_pause(times_ns, times_ns[-1] + wait_ns, period_ns):
        wait_ns += period_ns
    return max(wait_ns + period_ns / 4, _HOUR_NS)


def _is_weekly_pause(times_ns: list[int], slot_ns: float, period_ns: float) -> bool:
    """Decide whether `slot_ns` falls in a weekly pause, such as a weekend.

    It does if nothing ran at the same time of the week in the last two weeks.
    """
    slots_ns = [slot_ns - n * _WEEK_NS for n in (1, 2) if slot_ns - n * _WEEK_NS > times_ns[0]]
    return bool(slots_ns) and all(
        bisect_left(times_ns, at - period_ns / 2) == bisect_left(times_ns, at + period_ns / 2)
        for at in slots_ns
    )
