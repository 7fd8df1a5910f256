"""Put records in wall-clock time.

A record with Unix timestamps stays where it is, and untimed set-ups and summaries sit beside it.
The others wait for the end of the read, and are then laid out so that the last inference ends at
the file's time, or the first begins at a given one. Records on one clock keep their distances; the
rest go end to end.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from nputrace._model.records import UNIX_CLOCK, Tier
from nputrace._model.trees import leaves
from nputrace._timeline.spool import Placed, Spool

#: From September 2001 to 2191. Anything earlier comes from a board that has no clock.
PLAUSIBLE_UNIX_NS = range(10**18, 7 * 10**18)
#: A record that is over 63 years from the others on its clock has a wrong time. It is laid end to
#: end with them, since keeping its distance could take it past the 64 bits of a timestamp.
_MAX_STRETCH_NS = 2 * 10**18


class Anchored(NamedTuple):
    item: Placed
    start_unix_ns: int
    time_source: str


def rebase(
    items: Iterable[Placed], now_ns: Callable[[], int], not_before_ns: int
) -> Iterator[Anchored]:
    """Move all records in time so that the last ends now, even those that have Unix times."""
    with closing(Spool()) as spool:
        untimed = _Untimed(spool)
        for item in items:
            if item.clock == UNIX_CLOCK and not has_unix_time(item):
                item.clock = "uptime"  # from before the board learnt the date
            untimed.add(item)
        yield from untimed.laid_out(max(now_ns() - untimed.length_ns, not_before_ns), "rebased")


def anchor(
    items: Iterable[Placed],
    file_time_ns: Callable[[], int],
    not_before_ns: int = 0,
    start_unix_ns: int | None = None,
) -> Iterator[Anchored]:
    with closing(Spool()) as spool:
        untimed = _Untimed(spool)
        setups: list[Placed] = []  # waiting to see what follows them
        timed_end_ns = None  # set while the latest inference had Unix time
        for item in items:
            tier = item.tree.ops[0].tier
            if has_unix_time(item):
                length_ns = sum(setup.length_ns for setup in setups)
                yield from _end_to_end(setups, item.start_ns + item.first_ns - length_ns)
                yield Anchored(item, item.start_ns, "capture")
                setups, timed_end_ns = [], item.start_ns + item.last_ns
            elif item.clock is None and tier is Tier.SETUP:
                setups.append(item)
            elif item.clock is None and tier is Tier.SUMMARY and timed_end_ns is not None:
                yield from _end_to_end([item], timed_end_ns)
            else:
                for waiting in (*setups, item):
                    untimed.add(waiting)
                setups, timed_end_ns = [], None
        if timed_end_ns is not None:
            yield from _end_to_end(setups, timed_end_ns)
        else:
            for waiting in setups:
                untimed.add(waiting)
        if not untimed.count:
            return
        # A start time that an earlier read of a growing log has used says nothing about the rest.
        if start_unix_ns is not None and start_unix_ns >= not_before_ns:
            yield from untimed.laid_out(start_unix_ns - untimed.before_inferences_ns, "sidecar")
        else:
            first_ns = file_time_ns() - untimed.length_ns + (untimed.after_inferences_ns or 0)
            first_ns = max(first_ns, not_before_ns, PLAUSIBLE_UNIX_NS.start + 1)
            yield from untimed.laid_out(first_ns, "file_time")


def has_unix_time(item: Placed) -> bool:
    return item.clock == UNIX_CLOCK and item.start_ns in PLAUSIBLE_UNIX_NS


def _end_to_end(items: list[Placed], cursor_ns: int) -> Iterator[Anchored]:
    for item in items:
        yield Anchored(item, cursor_ns - item.first_ns, "capture")
        cursor_ns += item.length_ns


class _Untimed:
    def __init__(self, spool: Spool) -> None:
        self.count = 0
        #: How long the records without a clock after the last inference are.
        self.after_inferences_ns: int | None = None
        self._spool = spool
        self._clocks: dict[tuple[str, str], tuple[int, int]] = {}  # the stretch that each covers
        self._clockless_ns = 0
        self._leading: list[Placed] = []  # up to the first inference, without their trees

    def add(self, item: Placed) -> None:
        self.count += 1
        if item.clock is not None:
            first, last = item.start_ns + item.first_ns, item.start_ns + item.last_ns
            earlier = self._clocks.get((item.format, item.clock), (first, last))
            first, last = min(first, earlier[0]), max(last, earlier[1])
            if last - first < _MAX_STRETCH_NS:
                self._clocks[item.format, item.clock] = first, last
            else:
                item.clock = None
        if item.clock is None:
            self._clockless_ns += item.length_ns
        if self.after_inferences_ns is None:
            self._leading.append(replace(item, tree=leaves((), ())))
        if item.tree.ops[0].tier is Tier.INFERENCE:
            self.after_inferences_ns = 0
        elif item.clock is None and self.after_inferences_ns is not None:
            self.after_inferences_ns += item.length_ns
        self._spool.add(item)

    @property
    def length_ns(self) -> int:
        return self._clockless_ns + sum(last - first for first, last in self._clocks.values())

    @property
    def before_inferences_ns(self) -> int:
        if self.after_inferences_ns is None:
            return 0
        *_, (_, start_ns) = self._starts(self._leading, 0)
        return start_ns

    def laid_out(self, first_ns: int, time_source: str) -> Iterator[Anchored]:
        for item, start_ns in self._starts(self._spool, first_ns):
            yield Anchored(item, start_ns, time_source)

    def _starts(self, items: Iterable[Placed], cursor_ns: int) -> Iterator[tuple[Placed, int]]:
        offsets_ns: dict[tuple[str, str], int] = {}
        for item in items:
            if item.clock is None:
                yield item, cursor_ns - item.first_ns
                cursor_ns += item.length_ns
                continue
            if (clock := (item.format, item.clock)) not in offsets_ns:
                first, last = self._clocks[clock]
                offsets_ns[clock] = cursor_ns - first
                cursor_ns += last - first
            yield item, item.start_ns + offsets_ns[clock]
