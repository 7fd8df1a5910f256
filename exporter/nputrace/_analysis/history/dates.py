"""Correct the dates of runs whose files have wrong ones, as from a board without a clock.

The new date comes from a date in the capture's path, or else from when the capture was read.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from nputrace._analysis.history.series import natural_order

_MINUTE_NS = 60 * 10**9
DAY_NS = 1440 * _MINUTE_NS
#: Dates that are further apart than this are from different settings of a clock.
CLOCK_JUMP_NS = 365 * DAY_NS
#: Files that are copied or read with no longer pause than this came together.
TOGETHER_NS = 10 * _MINUTE_NS
#: A name's date is in some time zone, and its run may cross midnight.
_SLACK_NS = 36 * 60 * _MINUTE_NS
_DATE = re.compile(r".*(?<![0-9a-zA-Z])(20\d\d)([-_]?)([01]\d)\2([0-3]\d)(?![0-9a-z])")


class Stamp(NamedTuple):
    """The clues to when a capture ran: its path, its own date, and when it was read."""

    capture: int
    title: str
    at_ns: int
    read_at_ns: int
    #: Whether its file had no usable date, so that `at_ns` is only when it was read.
    is_undated: bool


class Redating(NamedTuple):
    at_ns: int
    #: What is wrong with the board's clock. None if the file was only copied without its date.
    fault: str | None


def is_well_dated(stamp: Stamp) -> bool:
    """Decide whether a capture's date is plainly right, so that `redate` can be skipped."""
    age_ns = stamp.read_at_ns - stamp.at_ns
    if stamp.is_undated or not -DAY_NS <= age_ns < CLOCK_JUMP_NS - 2 * DAY_NS:
        return False
    day_ns = _named_day_ns(stamp.title, stamp.read_at_ns + CLOCK_JUMP_NS)
    return not day_ns or abs(stamp.at_ns - (day_ns + DAY_NS // 2)) <= _SLACK_NS


def redate(stamps: Sequence[Stamp], now_ns: int) -> dict[Stamp, Redating]:
    """Return better dates for those captures of one series whose own dates are wrong."""
    days_ns = {one: day_ns for one in stamps if (day_ns := _named_day_ns(one.title, now_ns))}
    if len(days_ns) > 1 and len(set(days_ns.values())) == 1:
        days_ns = {}  # it is the date of a model or a release
    wrong = {one for one in stamps if one.is_undated or one.at_ns > now_ns + DAY_NS}
    wrong |= {one for one, day_ns in days_ns.items() if one.at_ns < day_ns - _SLACK_NS}
    wrong |= _fallen_back([one for one in stamps if one not in wrong])
    for burst in _bursts(stamps, attrgetter("at_ns")):
        # A board with no battery starts from the same date at each boot.
        reads_ns = [one.read_at_ns for one in burst]
        if _outspans(reads_ns, burst) and min(reads_ns) - burst[-1].at_ns > CLOCK_JUMP_NS:
            wrong.update(burst)
    copied: set[Stamp] = set()
    for burst in _bursts(days_ns, attrgetter("at_ns")):
        if _outspans([days_ns[one] for one in burst], burst):
            copied.update(burst)

    def latest_ns(one: Stamp) -> int:
        """Return the latest time at which a run can have ended, by its file and by its name."""
        seen_ns = one.read_at_ns if one in wrong else one.at_ns
        return min(seen_ns, days_ns.get(one, seen_ns) + DAY_NS - _MINUTE_NS)

    found = {}
    for burst in _bursts(wrong | copied, latest_ns):
        # Files that come together are read in any order, but their names tell the true one.
        by_name = sorted(burst, key=lambda one: (natural_order(one.title), one.capture))
        for rank, (one, at_ns) in enumerate(zip(by_name, map(latest_ns, burst), strict=True)):
            fault = clock_fault(None if one.is_undated else one.at_ns) if one in wrong else None
            found[one] = Redating(at_ns + rank * 1000, fault)
    return found


def clock_fault(at_ns: int | None) -> str:
    if at_ns is None:
        return "its last capture has no usable date; check its clock"
    day = datetime.fromtimestamp(at_ns // 10**9, UTC).date()
    return f"its last capture is dated {day}; check its clock"


def _fallen_back(stamps: list[Stamp]) -> set[Stamp]:
    """Return the captures whose dates are wrong because a clock jumped back by a year or more.

    A capture that really is old, and was copied in late, looks the same. So a capture counts only
    if the number in its name continues that of the newer captures, or if such old dates keep
    arriving.
    """
    stamps = sorted(stamps, key=attrgetter("at_ns"))
    gaps_ns = [later.at_ns - earlier.at_ns for earlier, later in pairwise(stamps)]
    jumps = [number for number, gap_ns in enumerate(gaps_ns, 1) if gap_ns > CLOCK_JUMP_NS]
    if not jumps:
        return set()
    old, rest = stamps[: jumps[-1]], stamps[jumps[-1] :]
    fallen = {one for one in old if _continues(one, rest)}
    late = [one for one in old if one.read_at_ns > rest[0].read_at_ns + TOGETHER_NS]
    if len(_bursts(late, attrgetter("read_at_ns"))) > 1:
        reads_ns = [one.read_at_ns for one in late]
        if late[-1].at_ns - late[0].at_ns < max(reads_ns) - min(reads_ns) + DAY_NS:
            fallen.update(late)
    return fallen


def _continues(one: Stamp, others: list[Stamp]) -> bool:
    """Decide whether a capture's path continues the numbering of the capture read before it.

    For example, `run13.log` continues `run12.log`.
    """
    seen = (other for other in reversed(others) if other.read_at_ns < one.read_at_ns + TOGETHER_NS)
    if not (last := next(seen, None)):
        return False
    ours, theirs = natural_order(one.title), natural_order(last.title)
    return ours[::2] == theirs[::2] and (ours, one.capture) > (theirs, last.capture)


def _outspans(times_ns: list[int], burst: list[Stamp]) -> bool:
    """Decide whether `times_ns` cover a much longer period than the captures' own dates do.

    Much longer means by over 36 hours. It suggests that the captures' dates are wrong.
    """
    return max(times_ns) - min(times_ns) > burst[-1].at_ns - burst[0].at_ns + _SLACK_NS


def _bursts(stamps: Iterable[Stamp], time_ns: Callable[[Stamp], int]) -> list[list[Stamp]]:
    """Sort captures by a time, and split them at each pause of over ten minutes."""
    bursts: list[list[Stamp]] = []
    for one in sorted(stamps, key=time_ns):
        if not bursts or time_ns(one) - time_ns(bursts[-1][-1]) > TOGETHER_NS:
            bursts.append([])
        bursts[-1].append(one)
    return bursts


def _named_day_ns(title: str, now_ns: int) -> int | None:
    """Return midnight UTC of the last date in a path, or None if it has none or a future one."""
    match = _DATE.match(title)
    day_ns = _day_ns(*match.group(1, 3, 4)) if match else None
    return day_ns if day_ns and day_ns < now_ns + DAY_NS else None


@lru_cache(maxsize=4096)
def _day_ns(year: str, month: str, day: str) -> int | None:
    try:
        return int(datetime(int(year), int(month), int(day), tzinfo=UTC).timestamp()) * 10**9
    except ValueError:
        return None
