"""The daemon's clock, which does not jump when the system's date is set."""

import time
from collections.abc import Callable

#: NTP's gradual corrections apply to both clocks, so a difference this large is a jump.
_MIN_STEP_S = 2.0


def _uptime_s() -> float:
    """Return the seconds since boot. Unlike `time.monotonic`, they include time in suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    """Unix time that advances with the system's uptime, until `shift` corrects it.

    A board may boot in 1970 and learn the date later. That must not fire every deadline at once.
    """

    def __init__(
        self, steady: Callable[[], float] = _uptime_s, wall: Callable[[], float] = time.time
    ) -> None:
        self._steady, self._wall = steady, wall
        self._offset_s = wall() - steady()

    def __call__(self) -> float:
        return self._offset_s + self._steady()

    def pending_step_s(self) -> float:
        """Return how far the system's clock has been set away from this one, or 0."""
        step_s = self._wall() - self()
        return step_s if abs(step_s) >= _MIN_STEP_S else 0.0

    def shift(self, step_s: float) -> None:
        self._offset_s += step_s
