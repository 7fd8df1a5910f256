"""Work out the rate of the ticks, which the profiler never prints.

`Log()` also gives each time in whole milliseconds, rounded down, so each of its rows bounds the
rate. The roundest rate within all the bounds is taken.
"""

from collections.abc import Iterable
from math import ceil, floor, log10
from typing import Any

from nputrace._formats.tflm.reports import Row

#: The profiler divides in single precision.
_SLACK = 1e-6


def inferred_mhz(rows: Iterable[Row], memory: dict[str, Any]) -> float | None:
    """Return the rate that these rows and those before them imply, if any took a millisecond."""
    low_khz, high_khz = memory.get("khz", (0, None))
    for _, ticks, _, milliseconds in rows:
        # A port that reports a rate of 0 gets 1000 ms for each tick.
        if not ticks or milliseconds is None or not 0 <= milliseconds < 999 * ticks:
            continue
        low = ticks / (milliseconds + 1) * (1 - _SLACK)
        high = ticks / milliseconds * (1 + _SLACK) if milliseconds else None
        if (high and high < low_khz) or (high_khz and low > high_khz):
            continue  # a digit was lost, or the count wrapped
        low_khz = max(low_khz, low)
        high_khz = min(filter(None, (high_khz, high)), default=None)
    memory["khz"] = low_khz, high_khz
    return _roundest(low_khz, high_khz) / 1000 if high_khz else None


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits in a range, and of several the most central."""
    power: float = 10.0 ** floor(log10(high))
    if power >= low:
        return power
    for digits in range(12):
        step: float = power / 10**digits
        if ceil(low / step) <= floor(high / step):
            return round((low + high) / 2 / step) * step
    return high
