"""When a board or a model is overdue, by its own usual rhythm."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nputrace._analysis.history.series import Series, rfc3339
from nputrace._analysis.history.steps import FEWEST_RUNS, median

_HOUR_NS = 3600 * 10**9
_WEEK_NS = 7 * 24 * _HOUR_NS
_RECENT_RUNS = 30
#: A capture's date is wrong if it is this long before the board's next, or before it was read.
_WRONG_DATE_NS = 365 * 24 * _HOUR_NS


class Arrival(NamedTuple):
    """The last capture that came from a board."""

    at_ns: int
    read_at_ns: int
    is_misdated: bool
    #: Whether it, or any capture that came with it, has a latency.
    has_latency: bool

    @classmethod
    def of(
        cls, at_ns: int, read_at_ns: int, has_latency: bool, dates_ns: list[int], is_live: bool
    ) -> "Arrival":
        """Judge its date by those of all the board's captures.

        Only where a daemon read it does the time of reading say when it came.
        """
        later_ns = sorted(date_ns for date_ns in dates_ns if date_ns >= at_ns)
        later_ns += [read_at_ns] * is_live
        is_misdated = any(b - a > _WRONG_DATE_NS for a, b in pairwise(later_ns))
        return cls(at_ns, read_at_ns, is_misdated, has_latency)

    @property
    def problem(self) -> str | None:
        if self.is_misdated:
            return f"its last capture is dated {rfc3339(self.at_ns)[:10]}; check its clock"
        if not self.has_latency:
            return "its last capture has no latency, since it failed or times no whole inference"
        return None


def overdue_at_ns(members: Sequence[Series], arrivals: Mapping[str, Arrival]) -> int | None:
    """Return when these series are silent if none runs again, or None if they have no rhythm.

    A board whose dates are wrong last ran when its last capture was read.
    """
    last_ns = 0
    for series in members:
        arrival = arrivals.get(series.key.board)
        heard_ns = arrival.read_at_ns if arrival and arrival.is_misdated else 0
        last_ns = max(last_ns, series.runs[-1].at_ns, heard_ns)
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
