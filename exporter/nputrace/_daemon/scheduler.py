"""The captures that have something still to be exported, and when each is worth reading."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from math import inf

from nputrace._config.roots import Root
from nputrace._daemon.plan import Plan
from nputrace._daemon.worker.streams import family_of
from nputrace._formats.discovery import Found
from nputrace._state.checkpoints import UnfinishedRecord

_TURN_S = 0.05


@dataclass(slots=True, eq=False)
class PendingCapture:
    """Times are on the daemon's clock."""

    root: Root
    found: Found
    changed_at: float
    unread_since: float | None
    holds: Mapping[str, UnfinishedRecord]
    #: Whether the last read has to be repeated once the file has rested.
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
        """Whether its present form has been read."""
        return not self.reading and self.unread_since is None


class Scheduler:
    def __init__(self, plan: Plan) -> None:
        self.changes: dict[str, PendingCapture] = {}
        self._plan = plan
        self._heap: list[tuple[float, int, PendingCapture]] = []
        self._order = count()
        self._copies: dict[str, list[PendingCapture]] = defaultdict(
            list
        )  # rotated ones, by their log

    def add(self, change: PendingCapture) -> None:
        self.changes[change.path] = change
        if (family := family_of(change.path)) != change.path:
            self._copies[family].append(change)
        change.due_at = inf
        self.schedule(change)

    def drop(self, change: PendingCapture) -> None:
        if self.changes.get(change.path) is change:
            del self.changes[change.path]
            if not self.changes:
                self.changes.clear()  # which frees the table that a burst has left
            if (family := family_of(change.path)) != change.path:
                self._copies[family].remove(change)
                if not self._copies[family]:
                    del self._copies[family]

    def update(self, change: PendingCapture, found: Found, now: float) -> None:
        """An equal one is not kept: it would pin the memory of the whole scan that found it."""
        changed = found.version != change.found.version
        if found != change.found:
            change.found = found
        if changed:
            change.changed_at, change.deaths = now, 0
            self.reopen(change, now)

    def reopen(self, change: PendingCapture, now: float) -> None:
        if change.unread_since is None:
            change.unread_since = now
        self.schedule(change)

    def is_final(self, change: PendingCapture, now: float) -> bool:
        return now >= change.changed_at + self._plan.patience_s

    def release_at(self, hold: UnfinishedRecord) -> float:
        return hold.since + (
            self._plan.unfinished_after_s if hold.reason else self._plan.patience_s
        )

    def schedule(self, change: PendingCapture) -> None:
        """Call this after altering a change. One that waits for nothing is dropped."""
        plan = self._plan
        if change.unread_since is not None:
            # A log that never rests is still read from time to time.
            moments = [
                min(change.changed_at + plan.settle_s, change.unread_since + plan.patience_s)
            ]
        else:
            moments = [change.retry_at, *map(self.release_at, change.holds.values())]
            moments += [change.changed_at + plan.patience_s] if change.provisional else []
        if min(moments) < inf:
            self._push(change, min(moments))
        elif not change.reading:
            self.drop(change)

    def next_due_at(self) -> float:
        while self._heap and not self._is_current(*self._heap[0]):
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else inf

    def take_due(self, now: float) -> PendingCapture | None:
        """The caller must `schedule` it again."""
        while self.next_due_at() <= now:
            change = heapq.heappop(self._heap)[2]
            change.due_at = inf
            if not self._waits_its_turn(change):
                return change
            self._push(change, now + _TURN_S)
        return None

    def _waits_its_turn(self, change: PendingCapture) -> bool:
        """A log and its rotated copies are read one by one, and the log itself last."""
        family = family_of(change.path)
        return any(
            other.reading or (change.path == family and other.unread_since is not None)
            for other in (self.changes.get(family), *self._copies.get(family, ()))
            if other and other is not change
        )

    def _push(self, change: PendingCapture, due_at: float) -> None:
        if due_at != change.due_at:
            change.due_at = due_at
            heapq.heappush(self._heap, (due_at, next(self._order), change))

    def _is_current(self, due_at: float, _: int, change: PendingCapture) -> bool:
        if change.reading and due_at == change.due_at:
            change.due_at = inf  # it is scheduled anew when the read ends
        return due_at == change.due_at and self.changes.get(change.path) is change
