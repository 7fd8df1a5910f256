"""The daemon's clock: Unix time that moves only when the daemon is ready for it."""

import time
from collections.abc import Callable

#: NTP slews the steady clock too, so any real difference is a step.
_MIN_STEP_S = 2.0


def _uptime_s() -> float:
    """Unlike `time.monotonic`, this counts a suspension, which is then not taken for a step."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    """A board may boot in 1970 and learn the date later. That must not fire every deadline."""

    def __init__(
        self, steady: Callable[[], float] = _uptime_s, wall: Callable[[], float] = time.time
    ) -> None:
        self._steady, self._wall = steady, wall
        self._offset_s = wall() - steady()

    def __call__(self) -> float:
        return self._offset_s + self._steady()

    def pending_step_s(self) -> float:
        """How far the system's clock has been set away from this one, or 0."""
        step_s = self._wall() - self()
        return step_s if abs(step_s) >= _MIN_STEP_S else 0.0

    def shift(self, step_s: float) -> None:
        self._offset_s += step_s
