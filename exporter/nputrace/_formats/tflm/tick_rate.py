"""Work out the rate of the ticks, which the profiler never prints.

`Log()` also gives each time in whole milliseconds, rounded down, so each of its rows bounds the
rate. Within all the bounds, a usual clock is taken, or else the roundest number.
"""

from collections.abc import Iterable
from math import ceil, floor, log10
from operator import attrgetter
from typing import Any

from nputrace._formats.tflm.reports import TickRow

#: The profiler divides in single precision.
_SLACK = 1e-6
#: Clocks of common microcontrollers, and of a watch crystal.
_USUAL_MHZ = (
    *(0.032768, 8, 12, 16, 20, 24, 25, 32, 40, 48, 50, 64, 72, 80, 84, 96),
    *(120, 125, 128, 133, 144, 150, 160, 168, 180, 200, 216, 240, 250, 400, 480, 600, 800),
)


def inferred_mhz(rows: Iterable[TickRow], memory: dict[str, Any]) -> float | None:
    """Return the tick rate that the rows so far imply, or None if none took a millisecond."""
    low_khz, high_khz = memory.get("khz", (0, None))
    for ticks, milliseconds in map(attrgetter("ticks", "milliseconds"), rows):
        # A port that reports a rate of 0 gets 1000 ms for each tick.
        if not ticks or milliseconds is None or not 0 <= milliseconds < 999 * ticks:
            continue
        low = ticks / (milliseconds + 1) * (1 - _SLACK)
        high = ticks / milliseconds * (1 + _SLACK) if milliseconds else None
        if (high and high < low_khz) or (high_khz and low > high_khz):
            continue  # a digit was lost, or the count wrapped
        low_khz = max(low_khz, low)
        if high and not (high_khz and high_khz < high):
            high_khz = high
    memory["khz"] = low_khz, high_khz
    return _likeliest(low_khz, high_khz) / 1000 if high_khz else None


def _likeliest(low: float, high: float) -> float:
    """Pick a rate in a range of kHz: a power of ten, or a usual clock, or the roundest number."""
    power: float = 10.0 ** floor(log10(high))
    if power >= low:
        return power
    if usual := [mhz * 1000 for mhz in _USUAL_MHZ if low <= mhz * 1000 <= high]:
        return min(usual, key=lambda khz: abs(khz - (low + high) / 2))
    for digits in range(12):
        step: float = power / 10**digits
        if ceil(low / step) <= floor(high / step):
            return round((low + high) / 2 / step) * step
    return high
