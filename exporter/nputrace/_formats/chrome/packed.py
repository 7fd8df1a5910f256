"""Hold the host's slices of a long trace as columns: each is only its kind and its numbers."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import chain, compress, count, islice, repeat
from operator import add, attrgetter, itemgetter, le
from typing import Any, Literal

import orjson

from nputrace._formats.chrome.events import Events, Slice
from nputrace._formats.chrome.levels import is_wait
from nputrace._formats.chrome.steps import find_steps
from nputrace._formats.common import replay
from nputrace._formats.common.repeated_events import PROBE, Batch, RepeatedEvents
from nputrace._input.json_stream import JsonText
from nputrace._input.values import column_to_ns
from nputrace._model.records import Column
from nputrace._model.templates import picker

_NUMBER = re.compile(
    r"""
    ":(?<![\s\\:,[{]":)  # after a member's name: this quote neither opens a string nor is in one
    (?<!"[pt]id":)\ ?+
    (-?\d{1,18}+(?:\.\d++)?+)(?=[\s,}])""",
    re.ASCII | re.VERBOSE,
)
#: Flows, instants and counters. `Events.feed` makes nothing of them.
_IGNORED_PHASES = ("s", "t", "f", "i", "I", "C")
_Ignored = Literal["ignored"]
_FRACTION = re.compile(r"\.\d+")


@dataclass(slots=True, eq=False)
class _Kind:
    """What the slices share whose events differ only in their numbers."""

    #: With probes for its numbers.
    slice: Slice
    #: Positions among its numbers.
    start: int
    duration: int
    counters: dict[str, int]


class PackedSlices:
    def __init__(self, events: Events, base_ns: int, split_on: str | None) -> None:
        self._events, self._base_ns, self._split_on = events, base_ns, split_on
        self._repeated = RepeatedEvents(_NUMBER, self._kind_of)
        self._kinds: list[_Kind] = []
        self._starts_ns, self._durations_ns = array("q"), array("q")
        #: Every event's numbers, where each slice's begin, and each slice's `position`.
        self._numbers, self._offsets, self._positions = array("q"), array("q"), array("q")

    def __len__(self) -> int:
        return len(self._kinds)

    @property
    def held_bytes(self) -> int:
        return 44 * len(self._kinds) + 9 * len(self._numbers)

    def take_from(self, text: JsonText) -> None:
        self._repeated.consume(text, self._take)

    def _take(self, batch: Batch[_Kind | _Ignored]) -> bool:
        """Take all of its events. If one is damaged, take none, and return False."""
        is_packed = [type(kind) is _Kind for kind in batch.kinds]
        kinds: list[Any] = list(compress(batch.kinds, is_packed))
        offsets = list(compress(batch.offsets, is_packed))
        try:
            for entry in batch.others.values():
                self._events.scratch().feed(entry)
            starts_ns, durations_ns, numbers = self._columns(kinds, offsets, batch.numbers)
        except (KeyError, ValueError, OverflowError):
            return False
        first = self._events.position
        for position, entry in batch.others.items():
            self._events.position = first + position
            self._events.feed(entry)
        self._events.position = first + len(batch.kinds)
        self._kinds += kinds
        self._starts_ns += starts_ns
        self._durations_ns.extend(durations_ns)
        self._offsets.extend(map(add, offsets, repeat(len(self._numbers))))
        self._numbers += numbers
        self._positions.extend(compress(count(first), is_packed))
        return True

    def _columns(
        self, kinds: list[_Kind], offsets: list[int], numbers: list[str]
    ) -> tuple["array[int]", list[int], "array[int]"]:
        starts, durations = (
            [numbers[n] for n in map(add, offsets, map(attrgetter(name), kinds))]
            for name in ("start", "duration")
        )
        listed = ",".join(numbers)
        if listed.count(".") != "".join(starts).count(".") + "".join(durations).count("."):
            counters = (
                numbers[at + n]
                for at, kind in zip(offsets, kinds, strict=True)
                for n in kind.counters.values()
            )
            if "." in "".join(counters):
                raise ValueError("a counter is not whole")
        starts_ns = array("q", map(add, column_to_ns(starts, "us"), repeat(self._base_ns)))
        durations_ns = column_to_ns(durations, "us")
        if kinds and (
            min(durations_ns) < 0 or max(map(abs, starts_ns)) + max(durations_ns) >= 2**63
        ):
            raise ValueError("a time is out of range")
        whole = orjson.loads(f"[{_FRACTION.sub('', listed)}]")
        return starts_ns, durations_ns, array("q", whole)

    def _kind_of(self, entry: dict[str, Any], numbers: int) -> _Kind | _Ignored | None:
        """None for an event that must be parsed each time."""
        (scratch := self._events.scratch()).feed(entry)
        if not (found := scratch.only_slice()):
            return "ignored" if entry.get("ph") in _IGNORED_PHASES else None
        pairs = zip(found.keys, found.values, strict=True)
        counters = {key: value - PROBE for key, value in pairs if type(value) is int}
        times = [entry.get(name) for name in ("ts", "dur")]
        start, duration = (time - PROBE if type(time) is int else -1 for time in times)
        is_plain = sorted([start, duration, *counters.values()]) == list(range(numbers))
        is_linked = found.is_on_a_device or found.get("correlation") is not None
        is_step = find_steps([found], None) or found.name == self._split_on
        # A wait's length decides the tier of the op around it, which a template would not follow.
        if not is_plain or is_linked or is_step or is_wait(found.name):
            return None
        return _Kind(found, start, duration, counters)

    def divide(self, steps: list[Slice]) -> tuple[dict[Slice, Sequence[int]], list[Slice]]:
        """The rows that lie inside each step on its own track, and all the other slices."""
        tracks = {step.track for step in steps}
        if len(tracks) != 1:
            return {}, self.slices(range(len(self)))
        on_track = {kind: kind.slice.track in tracks for kind in set(self._kinds)}
        rows = self._by_start(compress(count(), map(on_track.__getitem__, self._kinds)))
        others = [row for row, kind in enumerate(self._kinds) if not on_track[kind]]
        inside: dict[Slice, Sequence[int]] = {}
        end, start_of = 0, self._starts_ns.__getitem__
        for step in steps:
            first = bisect_left(rows, step.start_ns, end, key=start_of)
            others += rows[end:first]
            end = bisect_left(rows, step.end_ns, first, key=start_of)
            pick = picker(own := sorted(rows[first:end]))
            if (
                own
                and max(map(add, pick(self._starts_ns), pick(self._durations_ns))) <= step.end_ns
            ):
                inside[step] = array("q", own)
            else:
                others += own
        return inside, self.slices(chain(others, rows[end:]))

    def parts(self, others: list[Slice], size: int) -> Iterator[list[Slice]]:
        """All slices with the others, at least `size` at a time. No two parts overlap in time."""
        rows, start = self._by_start(range(len(self))), attrgetter("start_ns")
        packed = chain.from_iterable(
            self.slices(rows[n : n + size]) for n in range(0, len(rows), size)
        )
        part, busy_until_ns = list[Slice](), 0
        for event in merge(packed, sorted(others, key=start), key=start):
            if len(part) >= size and event.start_ns >= busy_until_ns:
                yield sorted(part, key=attrgetter("position"))
                part = []
            busy_until_ns = max(busy_until_ns, event.end_ns) if part else event.end_ns
            part.append(event)
        yield sorted(part, key=attrgetter("position"))

    @property
    def end_ns(self) -> int:
        return int(max(map(add, self._starts_ns, self._durations_ns)))

    def events(self, rows: Sequence[int]) -> tuple[tuple[object, ...], replay.Events]:
        """The key and the numbers of these rows, for `replay`."""
        pick, numbers = picker(rows), self._numbers
        kinds = tuple(pick(self._kinds))
        places = list(zip(map(attrgetter("counters"), kinds), pick(self._offsets), strict=True))
        counters: dict[str, Column] = {
            name: [numbers[at + slots[name]] if name in slots else None for slots, at in places]
            for name in sorted(set(chain.from_iterable(map(itemgetter(0), places))))
        }
        return kinds, replay.Events(pick(self._durations_ns), pick(self._starts_ns), counters)

    def slices(self, rows: Iterable[int]) -> list[Slice]:
        found = []
        for row in rows:
            kind, start_ns, at = self._kinds[row], self._starts_ns[row], self._offsets[row]
            values = kind.slice.values
            if slots := kind.counters:  # they come last
                values = (*values[: -len(slots)], *[self._numbers[at + n] for n in slots.values()])
            sample, end_ns = kind.slice, start_ns + self._durations_ns[row]
            found.append(
                Slice(
                    sample.name,
                    sample.category,
                    sample.track,
                    start_ns,
                    end_ns,
                    sample.keys,
                    values,
                    self._positions[row],
                )
            )
        return found

    def _by_start(self, rows: Iterable[int]) -> "array[int]":
        listed, start_of = array("q", rows), self._starts_ns.__getitem__
        if all(map(le, map(start_of, listed), map(start_of, islice(listed, 1, None)))):
            return listed
        return array("q", sorted(listed, key=start_of))
