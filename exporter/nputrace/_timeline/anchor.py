"""Put records in wall-clock time.

A record with Unix timestamps stays where it is, and untimed set-ups and summaries sit beside it.
The others wait for the end of the read, and are then laid out so that the last inference ends at
the file's time. Records on one clock keep their distances; the rest go end to end.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from nputrace._model import UNIX_CLOCK, Tier
from nputrace._timeline.spool import Placed, Spool

#: From September 2001 to 2191. Anything earlier comes from a board that has no clock.
PLAUSIBLE_UNIX_NS = range(10**18, 7 * 10**18)


class Anchored(NamedTuple):
    item: Placed
    start_unix_ns: int
    time_source: str


def anchor(
    items: Iterable[Placed], file_time_ns: Callable[[], int], not_before_ns: int = 0
) -> Iterator[Anchored]:
    with closing(Spool()) as spool:
        untimed = _Untimed(spool)
        setups: list[Placed] = []  # waiting to see what follows them
        timed_end_ns = None  # set while the latest inference had Unix time
        for item in items:
            tier = item.tree.ops[0].tier
            if item.clock == UNIX_CLOCK and item.start_ns in PLAUSIBLE_UNIX_NS:
                length_ns = sum(setup.length_ns for setup in setups)
                yield from _in_a_row(setups, item.start_ns + item.first_ns - length_ns)
                yield Anchored(item, item.start_ns, "capture")
                setups, timed_end_ns = [], item.start_ns + item.last_ns
            elif item.clock is None and tier is Tier.SETUP:
                setups.append(item)
            elif item.clock is None and tier is Tier.SUMMARY and timed_end_ns is not None:
                yield from _in_a_row([item], timed_end_ns)
            else:
                for waiting in (*setups, item):
                    untimed.add(waiting)
                setups, timed_end_ns = [], None
        if timed_end_ns is not None:
            yield from _in_a_row(setups, timed_end_ns)
        else:
            for waiting in setups:
                untimed.add(waiting)
        if untimed.count:
            yield from untimed.ending_at(file_time_ns(), not_before_ns)


def _in_a_row(items: list[Placed], cursor_ns: int) -> Iterator[Anchored]:
    for item in items:
        yield Anchored(item, cursor_ns - item.first_ns, "capture")
        cursor_ns += item.length_ns


class _Untimed:
    def __init__(self, spool: Spool) -> None:
        self.count = 0
        self._spool = spool
        self._clocks: dict[tuple[str, str], tuple[int, int]] = {}  # the stretch that each covers
        self._clockless_ns = 0
        self._after_inferences_ns: int | None = None

    def add(self, item: Placed) -> None:
        self.count += 1
        if item.clock is None:
            self._clockless_ns += item.length_ns
        else:
            first, last = item.start_ns + item.first_ns, item.start_ns + item.last_ns
            earlier = self._clocks.get((item.format, item.clock), (first, last))
            self._clocks[item.format, item.clock] = min(first, earlier[0]), max(last, earlier[1])
        if item.tree.ops[0].tier is Tier.INFERENCE:
            self._after_inferences_ns = 0
        elif item.clock is None and self._after_inferences_ns is not None:
            self._after_inferences_ns += item.length_ns
        self._spool.add(item)

    def ending_at(self, end_ns: int, not_before_ns: int) -> Iterator[Anchored]:
        length_ns = self._clockless_ns + sum(last - first for first, last in self._clocks.values())
        cursor_ns = end_ns - length_ns + (self._after_inferences_ns or 0)
        cursor_ns = max(cursor_ns, not_before_ns, PLAUSIBLE_UNIX_NS.start + 1)
        offsets_ns: dict[tuple[str, str], int] = {}
        for item in self._spool:
            if item.clock is None:
                start_ns = cursor_ns - item.first_ns
                cursor_ns += item.length_ns
            else:
                if (clock := (item.format, item.clock)) not in offsets_ns:
                    first, last = self._clocks[clock]
                    offsets_ns[clock] = cursor_ns - first
                    cursor_ns += last - first
                start_ns = item.start_ns + offsets_ns[clock]
            yield Anchored(item, start_ns, "file_time")
