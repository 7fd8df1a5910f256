"""Keep the traces that go to a destination below its rate, for `convert` and the daemon alike.

Tempo acknowledges traces beyond its limit and then drops them, so no answer says to slow down.
"""

from collections import deque
from math import inf

#: The rate is an average over this long, so a small burst never waits. Tempo counts a trace
#: against its limit for five seconds.
_WINDOW_S = 8.0


class Pace:
    def __init__(self, max_traces_per_s: float) -> None:
        #: The most traces that one window, and so one request, may hold.
        self.burst = max(max_traces_per_s * _WINDOW_S, 1) if max_traces_per_s else inf
        self._window_s = self.burst / max_traces_per_s if max_traces_per_s else 0.0
        #: When each request leaves the window, and its traces.
        self._sent: deque[tuple[float, int]] = deque()

    def room(self, now: float) -> float:
        """Return how many traces may be sent now."""
        return self.burst - sum(count for leaves_at, count in self._sent if leaves_at > now)

    def ready_at(self, traces: int) -> float:
        """Return the time from which so many traces may be sent."""
        excess, ready_at = sum(count for _, count in self._sent) + traces - self.burst, -inf
        for leaves_at, count in self._sent:
            if excess <= 0:
                break
            excess, ready_at = excess - count, leaves_at
        return ready_at

    def note_sent(self, traces: int, now: float) -> None:
        while self._sent and self._sent[0][0] <= now:
            self._sent.popleft()
        self._sent.append((now + self._window_s, traces))

    def shift_times(self, step_s: float) -> None:
        self._sent = deque((leaves_at + step_s, count) for leaves_at, count in self._sent)
