"""Keep a capture that may kill the daemon from starving the others.

When a container runs out of memory, the daemon dies with its workers, and nothing says which read
was the cause, or whether any was. So a capture whose read was interrupted is only a *suspect*: it
is read after the others, and after a growing delay, but it is never given up.
"""

import logging
from collections.abc import Iterable, Mapping

from nputrace._config import as_text
from nputrace._daemon.scheduler import PendingCapture
from nputrace._daemon.sender import Sender
from nputrace._model.units import counted

_RECHECK_S = 0.1
#: Captures may keep arriving, so a suspect yields to them only this long.
_MAX_YIELD_S = 10.0
#: Beyond this many interruptions in a row, the delay after a start doubles with each, up to a day.
_UNDELAYED_INTERRUPTIONS, _MAX_DELAY_S = 5, 86_400
_MAX_NAMED = 5
_TIMEOUT_S, _MAX_DOUBLINGS = 30.0, 5

_log = logging.getLogger(__name__)


class Suspects:
    def __init__(self, interruptions: dict[str, int], now: float, workers: int) -> None:
        #: How many times in a row each path's read was interrupted, the highest first.
        self.interruptions = interruptions
        self._started_at, self._workers = now, workers
        #: When suspects with each number of interruptions first came due.
        self._yielding_since: dict[int, float] = {}

    def log(self) -> None:
        for path, count in list(self.interruptions.items())[:_MAX_NAMED]:
            _log.warning(
                "%s was being read when the daemon or a worker was killed (%s in a row); other "
                "captures go first. If memory ran out, set worker_memory_mib",
                *(as_text(path), counted(count, "time")),
            )
        if len(self.interruptions) > _MAX_NAMED:
            more = counted(len(self.interruptions) - _MAX_NAMED, "other capture")
            _log.warning("so were %s, which `nputrace status` lists", more)

    def __contains__(self, path: str) -> bool:
        return path in self.interruptions

    def add(self, path: str) -> None:
        self.interruptions.setdefault(path, 1)

    def note_timeout(self, path: str) -> None:
        self.interruptions[path] = self.interruptions.get(path, 0) + 1

    def timeout_s(self, path: str) -> float:
        """Return how long a read of this path may stall. Each further interruption doubles that."""
        doublings = max(self.interruptions.get(path, 0) - 1, 0)
        return _TIMEOUT_S * 2.0 ** min(doublings, _MAX_DOUBLINGS)

    def clear(self, path: str) -> None:
        if self.interruptions.pop(path, None) and not self.interruptions:
            self._yielding_since.clear()

    def delayed_until(self, path: str) -> float:
        """Return the earliest time after the daemon's start at which this suspect is read."""
        excess = min(self.interruptions[path] - _UNDELAYED_INTERRUPTIONS, 20)
        return self._started_at + (min(2.0**excess, _MAX_DELAY_S) if excess > 0 else 0)

    def yields_until(
        self,
        path: str,
        pending: Mapping[str, PendingCapture],
        senders: Iterable[Sender],
        now: float,
    ) -> float:
        """Return `now` if this suspect may be read, or else the time at which to ask again.

        For a few seconds, it lets less suspect captures be read and sent first.
        """
        count, counts = self.interruptions[path], self.interruptions
        # Repeated suspects are read one at a time, so that the next kill shows which is to blame.
        reading = sum(pending[other].reading for other in counts if other in pending)
        if reading >= (1 if count > 1 else self._workers):
            return now + _RECHECK_S
        if now < self._yielding_since.setdefault(count, now) + _MAX_YIELD_S:
            unread = (capture.path for capture in pending.values() if not capture.is_resting)
            sending = any(one.queued_bytes and not one.policy.failures for one in senders)
            if sending or any(counts.get(other, 0) < count for other in unread):
                return now + _RECHECK_S
            self._yielding_since[count] = now - _MAX_YIELD_S  # so its equals need not wait
        return now
