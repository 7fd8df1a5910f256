"""Hold the slices of a long trace as columns: each is only its kind and its numbers."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import merge
from itertools import accumulate, chain, compress, count, islice, repeat
from operator import add, attrgetter, le, not_
from typing import Any

import orjson

from nputrace._formats.chrome.events import CORRELATION, Slice, TraceEvents
from nputrace._formats.chrome.levels import is_wait
from nputrace._formats.chrome.steps import marked_steps
from nputrace._formats.common import replay
from nputrace._formats.common.repeated_events import PROBE, EventBatch, RepeatedEvents
from nputrace._input.json_stream import JsonText
from nputrace._input.values import column_to_ns
from nputrace._model.columns import Column, Picker, picker
from nputrace._model.records import Value

_NUMBER = re.compile(
    r"""
    :(?=\ ?+[0-9])
    (?<=[^\s\\:,[{]":)  # after a member's name: this quote neither opens a string nor is in one
    # Any other fraction stays a part of the text, and so do a process and a thread.
    (?:(?<="ts":)|(?<="dur":)|(?<!"[pt]id":)(?=\ ?+[0-9]++(?!\.)))
    \ ?+([0-9.]++)""",
    re.ASCII | re.VERBOSE,
)
#: Flows, instants and counters. `TraceEvents.feed` makes no slice of them.
_IGNORED_PHASES = ("s", "t", "f", "i", "I", "C")
#: The roles of numbers, as bytes; an unused one has 0. `_ONLY` translates them to a mask for one.
_START, _DURATION, _COUNTER, _ALLOCATED_AT, _ALLOCATED = _ROLES = 1, 2, 3, 4, 5
_ONLY = {role: bytes(n == role for n in range(256)) for role in _ROLES}


@dataclass(slots=True, eq=False)
class _Kind:
    """What the events share that differ only in their numbers."""

    #: The role of each of its numbers.
    roles: bytes
    #: The `SliceKind`, or None if the event gives no slice.
    slice: Any = None
    #: The values of the attributes that are not counters. The counters follow them.
    constants: tuple[Value, ...] = ()
    #: Each attribute's position among the numbers that are counters, and a picker for those.
    counters: dict[str, int] = field(default_factory=dict)
    in_order: Picker = tuple
    #: Whether it is work on a device, or a call that may launch some.
    is_linked: bool = False


class PackedSlices:
    def __init__(self, events: TraceEvents, base_ns: int, split_on: str | None) -> None:
        self._events, self._base_ns, self._split_on = events, base_ns, split_on
        self._repeated = RepeatedEvents(_NUMBER, self._kind_of)
        self._kinds: list[_Kind] = []
        #: The rows that `unpack` has left.
        self._rows = array("I")
        self._starts_ns, self._durations_ns = array("q"), array("q")
        #: All counters, where each slice's begin and the last one's end, and each `position`.
        self._counters, self._offsets, self._positions = array("q"), array("q", [0]), array("q")

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def held_bytes(self) -> int:
        return 44 * len(self._kinds) + 9 * len(self._counters)

    def unpack(self, all_rows: bool) -> list[Slice]:
        """Remove and return the slices of device work, and of calls that may launch it.

        With `all_rows`, take every slice.
        """
        taken = bytes(all_rows or kind.is_linked for kind in self._kinds)
        self._rows = array("I", compress(count(), map(not_, taken)))
        return self.slices(compress(count(), taken))

    def take_from(self, text: JsonText) -> None:
        self._repeated.consume(text, self._take)

    def _take(self, batch: EventBatch[_Kind]) -> bool:
        """Take in a batch of events. If one is damaged, take none, and return False."""
        kinds: list[Any] = list(batch.kinds)
        try:
            for position, entry in batch.others.items():
                self._events.scratch().feed(entry)
                kinds[position] = _Kind(bytes(batch.holes[position]))
            roles = b"".join(map(attrgetter("roles"), kinds))
            starts_ns, durations_ns, counters = self._columns(roles, batch.numbers)
            allocated = self._allocations(roles, batch.numbers)
        except (KeyError, ValueError, TypeError, OverflowError):
            return False
        first = self._events.position
        self._events.add_allocations(allocated)
        for position, entry in batch.others.items():
            self._events.position = first + position
            self._events.feed(entry)
        self._events.position = first + len(kinds)
        is_packed = list(map(attrgetter("slice"), kinds))
        self._kinds += (kinds := list(compress(kinds, is_packed)))
        self._starts_ns += starts_ns
        self._durations_ns.fromlist(durations_ns)
        sizes = map(len, map(attrgetter("counters"), kinds))
        self._offsets.fromlist(list(accumulate(sizes, initial=self._offsets.pop())))
        self._counters += counters
        self._positions.fromlist(list(compress(count(first), is_packed)))
        return True

    def _columns(
        self, roles: bytes, numbers: list[str]
    ) -> tuple["array[int]", list[int], "array[int]"]:
        """Parse a batch's starts, durations and counters.

        Raise ValueError for what is no JSON number, and TypeError for a fractional counter.
        """
        decoded = orjson.loads(f"[{','.join(numbers)}]")
        starts_ns, durations_ns = (
            column_to_ns(list(compress(numbers, roles.translate(_ONLY[role]))), "us")
            for role in (_START, _DURATION)
        )
        starts_ns = list(map(add, starts_ns, repeat(self._base_ns)))
        if starts_ns and max(-min(starts_ns), max(starts_ns)) + max(durations_ns) >= 2**63:
            raise ValueError("a time is out of range")
        counters = list(compress(decoded, roles.translate(_ONLY[_COUNTER])))
        return array("q", starts_ns), durations_ns, array("q", counters)

    def _allocations(self, roles: bytes, numbers: list[str]) -> list[tuple[int, int]]:
        if _ALLOCATED not in roles:
            return []
        times, sizes = (
            list(compress(numbers, roles.translate(_ONLY[role])))
            for role in (_ALLOCATED_AT, _ALLOCATED)
        )
        times_ns = map(add, column_to_ns(times, "us"), repeat(self._base_ns))
        return list(zip(times_ns, map(int, sizes), strict=True))

    def _kind_of(self, entry: dict[str, Any], numbers: int) -> _Kind | None:
        """Work out the role of each number in an event.

        Return None if it must be parsed each time.
        """
        (scratch := self._events.scratch()).feed(entry)
        if scratch.allocated:
            if type(entry["ts"]) is not int:
                return None
            used = {entry["ts"]: _ALLOCATED_AT, scratch.allocated[0][1]: _ALLOCATED}
            roles = bytes(used.get(PROBE + n, 0) for n in range(numbers))
            return _Kind(roles) if numbers - roles.count(0) == len(used) else None
        if not (found := scratch.only_slice()):
            return _Kind(bytes(numbers)) if entry.get("ph") in _IGNORED_PHASES else None
        pairs = zip(found.kind.keys, found.values, strict=True)
        counters = {key: value - PROBE for key, value in pairs if type(value) is int}
        times = [entry.get(name) for name in ("ts", "dur")]
        start, duration = (time - PROBE if type(time) is int else -1 for time in times)
        is_plain = sorted([start, duration, *counters.values()]) == list(range(numbers))
        is_linked = found.kind.is_on_a_device or CORRELATION in found.kind.keys
        is_step = marked_steps([found], None) or found.kind.name == self._split_on
        # A wait's duration decides the tier of the op around it, which replay would not follow.
        if not is_plain or is_step or is_wait(found.kind.name):
            return None
        roles = bytes({start: _START, duration: _DURATION}.get(n, _COUNTER) for n in range(numbers))
        slots = {key: roles[:n].count(_COUNTER) for key, n in counters.items()}
        constants = found.values[: len(found.values) - len(slots)]
        return _Kind(roles, found.kind, constants, slots, picker(slots.values()), is_linked)

    def divide(self, steps: list[Slice]) -> tuple[dict[Slice, Sequence[int]], list[Slice]]:
        """Return the rows that begin inside each step on its track, and all other slices."""
        tracks = {step.track for step in steps}
        if len(tracks) != 1:
            return {}, self.slices(self._rows)
        on_track = {kind: kind.slice.track in tracks for kind in set(self._kinds)}
        is_on_track = bytes(map(on_track.__getitem__, map(self._kinds.__getitem__, self._rows)))
        rows = self._by_start(compress(self._rows, is_on_track))
        others = list(compress(self._rows, map(not_, is_on_track)))
        inside: dict[Slice, Sequence[int]] = {}
        end, start_of = 0, self._starts_ns.__getitem__
        for step in steps:
            first = bisect_left(rows, step.start_ns, end, key=start_of)
            others += rows[end:first]
            end = bisect_left(rows, step.end_ns, first, key=start_of)
            with_step = rows[first : bisect_right(rows, step.start_ns, first, end, key=start_of)]
            others += (around := {row for row in with_step if self.end_ns([row]) > step.end_ns})
            inside[step] = array("I", sorted(set(rows[first:end]) - around))
        return inside, self.slices(chain(others, rows[end:]))

    def parts(self, others: list[Slice], size: int) -> Iterator[list[Slice]]:
        """Yield the packed slices and `others` in order of time, at least `size` at a time.

        No two parts overlap in time. The last part may be smaller.
        """
        rows, start = self._by_start(self._rows), attrgetter("start_ns")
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

    def end_ns(self, rows: Sequence[int] | None = None) -> int:
        """Return the last end among these rows, or among all of them."""
        pick = picker(rows or self._rows)
        return int(max(map(add, pick(self._starts_ns), pick(self._durations_ns))))

    def events(self, rows: Sequence[int]) -> tuple[tuple[object, ...], replay.Events]:
        """Return the key and the numbers of these rows, for `replay`."""
        pick, offsets = picker(rows), self._offsets
        is_one_run = rows[-1] - rows[0] + 1 == len(rows)
        runs = [(rows[0], rows[-1])] if is_one_run else zip(rows, rows, strict=True)
        stretches = (self._counters[offsets[first] : offsets[last + 1]] for first, last in runs)
        numbers = [*chain.from_iterable(stretches), None]
        kinds = tuple(pick(self._kinds))
        counters: dict[str, Column] = {
            name: list(of(numbers)) for name, of in _counter_pickers(kinds)
        }
        return kinds, replay.Events(pick(self._durations_ns), pick(self._starts_ns), counters)

    def slices(self, rows: Iterable[int]) -> list[Slice]:
        found = []
        for row in rows:
            kind, start_ns = self._kinds[row], self._starts_ns[row]
            counters = self._counters[self._offsets[row] : self._offsets[row + 1]]
            values = (*kind.constants, *kind.in_order(counters))
            end_ns = start_ns + self._durations_ns[row]
            found.append(Slice(kind.slice, start_ns, end_ns, values, self._positions[row]))
        return found

    def _by_start(self, rows: Iterable[int]) -> "array[int]":
        listed, start_of = array("I", rows), self._starts_ns.__getitem__
        if all(map(le, map(start_of, listed), map(start_of, islice(listed, 1, None)))):
            return listed
        return array("I", sorted(listed, key=start_of))


@lru_cache(maxsize=8)
def _counter_pickers(kinds: tuple[_Kind, ...]) -> list[tuple[str, Picker]]:
    """Return each attribute's name, with a function that picks its column of values.

    The function takes the slices' numbers as one flat list. That list must end with None, which is
    picked for a slice that lacks the attribute.
    """
    slots = [kind.counters for kind in kinds]
    places = list(zip(slots, accumulate(map(len, slots), initial=0), strict=False))
    return [
        (name, picker(at + own[name] if name in own else -1 for own, at in places))
        for name in sorted(set(chain.from_iterable(slots)))
    ]
