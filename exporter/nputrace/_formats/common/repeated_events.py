"""Split a run of JSON events into their numbers and their text without them.

That text comes again in every inference, so a reader parses each distinct one once, with its
ordinary parser, and looks the rest up.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress, count, repeat
from operator import add, is_
from typing import Any, Generic, NamedTuple, TypeVar

from nputrace._input.json_stream import JsonText, decode_plain

_Kind = TypeVar("_Kind")
_BETWEEN_EVENTS = re.compile(r'\}\s*,\s*\{(?=\s*")')
_HOLE = "\0"
#: The first of the numbers that stand in for an event's own, to see where each ends up.
PROBE = 7_000_001
_MAX_KINDS = 20_000
#: A smaller file is not worth learning from.
_SMALL_CHARS = 1 << 18


class EventBatch(NamedTuple, Generic[_Kind]):
    #: None for an event that must be parsed in the ordinary way.
    kinds: Sequence[_Kind | None]
    numbers: list[str]
    #: How many of those each event has.
    holes: Sequence[int]
    #: How many line ends each event has, and how many there are between two.
    line_ends: Sequence[int]
    line_ends_between: int
    #: The events without a kind, decoded, by their position in the batch.
    others: dict[int, dict[str, Any]]

    def last_lines(self, first: int) -> Iterable[int]:
        """Return the line on which each event ends, given the line on which the first begins."""
        return map(add, accumulate(self.line_ends), count(first, self.line_ends_between))


class RepeatedEvents(Generic[_Kind]):
    def __init__(
        self, number: re.Pattern[str], kind_of: Callable[[dict[str, Any], int], _Kind | None]
    ) -> None:
        """Set up for one format's events.

        `number` matches `: 12`, never inside a string, and captures the digits and points.

        `kind_of` is given an event whose numbers count up from `PROBE`, and how many there are. It
        may raise KeyError or ValueError.
        """
        self._number, self._kind_of = number, kind_of
        #: For each text: its kind, and how many holes and line ends it has.
        self._known: dict[str, tuple[_Kind | None, int, int]] = {}
        #: The offset at which to try next. Each failure in a row puts it further off.
        self._retry_at, self._failures = _SMALL_CHARS, 0

    def consume(self, text: JsonText, take: Callable[[EventBatch[_Kind]], bool]) -> None:
        """Pass the next events to `take` in batches, until it declines one.

        Call this between two items of `text.objects`.
        """
        while text.offset >= self._retry_at and (block := text.peek()):
            if not ((batch := self._split(block[2:-1])) and take(batch)):
                self._failures += 1
                self._retry_at = text.offset + len(block) * self._failures
                return
            self._failures = 0
            text.skip()

    def _split(self, block: str) -> EventBatch[_Kind] | None:
        """Split a block of events.

        Return None unless the JSON is sound and most events have a kind.
        """
        if not (between := _BETWEEN_EVENTS.search(block)) or _HOLE in block:
            return None
        parts = self._number.split(block)
        texts, numbers = _HOLE.join(parts[::2])[:-1].split(between[0]), parts[1::2]
        if None in (known := list(map(self._known.get, texts))):
            new = set(texts).difference(self._known)
            if len(self._known) + len(new) > _MAX_KINDS:
                return None
            self._known.update(zip(new, map(self._learn, new), strict=True))
            known = list(map(self._known.get, texts))
        kinds, holes, line_ends = zip(*known, strict=True)
        if (unknown := kinds.count(None)) * 4 > len(kinds):
            return None
        offsets = list(accumulate(holes, initial=0)) if unknown else []
        try:
            others = {
                n: _event(texts[n], numbers[offsets[n] : offsets[n + 1]])
                for n in compress(count(), map(is_, kinds if unknown else (), repeat(None)))
            }
        except ValueError:
            return None
        return EventBatch(kinds, numbers, holes, line_ends, between[0].count("\n"), others)

    def _learn(self, text: str) -> tuple[_Kind | None, int, int]:
        kind, holes = None, text.count(_HOLE)
        with suppress(KeyError, ValueError):
            kind = self._kind_of(_event(text, map(str, range(PROBE, PROBE + holes))), holes)
        return kind, holes, text.count("\n")


def _event(text: str, numbers: Iterable[str]) -> dict[str, Any]:
    members = chain((f": {number}" for number in numbers), [""])
    filled = chain.from_iterable(zip(text.split(_HOLE), members, strict=True))
    return decode_plain("{" + "".join(filled) + "}")
