"""Keep the captures that still have something to export, and decide when to read each."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from math import inf

from nputrace._config.roots import Root
from nputrace._daemon.plan import WatchPlan
from nputrace._daemon.worker.stream_matching import family_of
from nputrace._formats.discovery import Found
from nputrace._state.checkpoints import UnfinishedRecord

_RECHECK_S = 0.05


@dataclass(slots=True, eq=False)
class PendingCapture:
    """A capture that needs a read, now or later. Its times are on the daemon's clock."""

    root: Root
    found: Found
    changed_at: float
    unread_since: float | None
    holds: Mapping[str, UnfinishedRecord]
    #: Whether the last read has to be repeated once the file has stopped changing.
    provisional: bool = False
    #: When to try again after a fault that may pass.
    retry_at: float = inf
    deaths: int = 0
    reading: bool = False
    due_at: float = inf

    @property
    def path(self) -> str:
        return self.found.path

    @property
    def is_resting(self) -> bool:
        """Whether its latest version has been read, so that it only waits for a deadline."""
        return not self.reading and self.unread_since is None


class Scheduler:
    def __init__(self, plan: WatchPlan) -> None:
        self.pending: dict[str, PendingCapture] = {}
        self._plan = plan
        self._heap: list[tuple[float, int, PendingCapture]] = []
        self._order = count()
        #: Rotated copies, by the path of their log.
        self._copies: dict[str, list[PendingCapture]] = defaultdict(list)

    def add(self, capture: PendingCapture) -> None:
        self.pending[capture.path] = capture
        if (family := family_of(capture.path)) != capture.path:
            self._copies[family].append(capture)
        capture.due_at = inf
        self.schedule(capture)

    def drop(self, capture: PendingCapture) -> None:
        if self.pending.get(capture.path) is capture:
            del self.pending[capture.path]
            if not self.pending:
                self.pending.clear()  # which frees the table that a burst has left
            if (family := family_of(capture.path)) != capture.path:
                self._copies[family].remove(capture)
                if not self._copies[family]:
                    del self._copies[family]

    def update(self, capture: PendingCapture, found: Found, now: float) -> None:
        """Record a pending capture's state on disk, and reschedule the capture if that has changed.

        An unchanged capture keeps its old `Found`, since the new one would keep the whole scan in
        memory.
        """
        changed = found.version != capture.found.version
        if found != capture.found:
            capture.found = found
        if changed:
            capture.changed_at, capture.deaths = now, 0
            self.reopen(capture, now)

    def reopen(self, capture: PendingCapture, now: float) -> None:
        if capture.unread_since is None:
            capture.unread_since = now
        self.schedule(capture)

    def is_final(self, capture: PendingCapture, now: float) -> bool:
        """Return whether a capture has been unchanged for long enough to count as complete."""
        return now >= capture.changed_at + self._plan.patience_s

    def release_at(self, hold: UnfinishedRecord) -> float:
        """Return when to stop waiting for the rest of a held record, and export what there is."""
        wait_s = self._plan.unfinished_after_s if hold.reason else self._plan.patience_s
        return hold.since + wait_s

    def schedule(self, capture: PendingCapture) -> None:
        """Set when a capture is next due, after any change to it. Drop it if it needs no read."""
        plan = self._plan
        if capture.unread_since is not None:
            # A log that never stops changing is still read from time to time.
            due_at = min(capture.changed_at + plan.settle_s, capture.unread_since + plan.patience_s)
        else:
            due_at = min([capture.retry_at, *map(self.release_at, capture.holds.values())])
            if capture.provisional:
                due_at = min(due_at, capture.changed_at + plan.patience_s)
        if due_at < inf:
            self.set_due(capture, due_at)
        elif not capture.reading:
            self.drop(capture)

    def next_due_at(self) -> float:
        while self._heap and not self._is_current(*self._heap[0]):
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else inf

    def take_due(self, now: float) -> PendingCapture | None:
        """Return the next capture that is due, or None. The caller must `schedule` it again."""
        while self.next_due_at() <= now:
            capture = heapq.heappop(self._heap)[2]
            capture.due_at = inf
            if not self._waits_for_rotated_copies(capture):
                return capture
            self.set_due(capture, now + _RECHECK_S)
        return None

    def _waits_for_rotated_copies(self, capture: PendingCapture) -> bool:
        """Return whether a capture must wait for another file of the same rotated log.

        Those files are read one at a time, and the live log comes after its unread rotated copies.
        """
        family = family_of(capture.path)
        return any(
            other.reading or (capture.path == family and other.unread_since is not None)
            for other in (self.pending.get(family), *self._copies.get(family, ()))
            if other and other is not capture
        )

    def set_due(self, capture: PendingCapture, due_at: float) -> None:
        if due_at != capture.due_at:
            capture.due_at = due_at
            heapq.heappush(self._heap, (due_at, next(self._order), capture))

    def _is_current(self, due_at: float, _: int, capture: PendingCapture) -> bool:
        """Return whether a heap entry still applies. Rescheduling leaves the old one behind."""
        if capture.reading and due_at == capture.due_at:
            capture.due_at = inf  # it is scheduled anew when the read ends
        return due_at == capture.due_at and self.pending.get(capture.path) is capture
