"""Split a run of JSON events into their numbers and their text without them.

That text comes again in every inference, so a reader parses each distinct one once, with its
ordinary parser, and looks the rest up.
"""

import re
from collections.abc import Callable, Iterable
from itertools import accumulate, chain, repeat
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


class Batch(NamedTuple, Generic[_Kind]):
    #: None for an event that must be parsed in the ordinary way.
    kinds: list[_Kind | None]
    numbers: list[str]
    #: Where each event's numbers begin.
    offsets: list[int]
    #: The events without a kind, decoded, by their position in the batch.
    others: dict[int, dict[str, Any]]
    #: Each event without its numbers, and what stands between two.
    texts: list[str]
    separator: str

    def last_lines(self, first: int) -> Iterable[int]:
        """The line on which each event ends, given that on which the first begins."""
        between = self.separator.count("\n")
        lengths = (text.count("\n") + between for text in self.texts)
        return list(accumulate(lengths, initial=first - between))[1:]


class RepeatedEvents(Generic[_Kind]):
    def __init__(
        self, number: re.Pattern[str], kind_of: Callable[[dict[str, Any], int], _Kind | None]
    ) -> None:
        """`number` matches `": 12`, never inside a string, and captures the number.

        `kind_of` is given an event whose numbers count up from `PROBE`, and how many there are.
        It may raise KeyError or ValueError.
        """
        self._number, self._kind_of = number, kind_of
        self._kinds: dict[str, _Kind | None] = {}
        #: The offset at which to try next. Each failure in a row puts it further off.
        self._retry_at, self._failures = _SMALL_CHARS, 0

    def consume(self, text: JsonText, take: Callable[[Batch[_Kind]], bool]) -> None:
        """While `text.objects` is paused: offer the next events, for as long as they are taken."""
        while text.offset >= self._retry_at and (block := text.peek()):
            if not ((batch := self._split(block[2:-1])) and take(batch)):
                self._failures += 1
                self._retry_at = text.offset + len(block) * self._failures
                return
            self._failures = 0
            text.skip()

    def _split(self, block: str) -> Batch[_Kind] | None:
        """None unless the JSON is sound, and most events have a kind."""
        if not (between := _BETWEEN_EVENTS.search(block)) or _HOLE in block:
            return None
        parts = self._number.split(block)
        texts, numbers = _HOLE.join(parts[::2])[:-1].split(between[0]), parts[1::2]
        new = set(texts).difference(self._kinds)
        if len(self._kinds) + len(new) > _MAX_KINDS:
            return None
        self._kinds.update(zip(new, map(self._learn, new), strict=True))
        kinds = list(map(self._kinds.__getitem__, texts))
        if kinds.count(None) * 4 > len(kinds):
            return None
        offsets = list(accumulate(map(str.count, texts, repeat(_HOLE)), initial=0))
        try:
            others = {
                n: _event(texts[n], numbers[offsets[n] : offsets[n + 1]])
                for n, kind in enumerate(kinds if None in kinds else ())
                if kind is None
            }
        except ValueError:
            return None
        return Batch(kinds, numbers, offsets, others, texts, between[0])

    def _learn(self, text: str) -> _Kind | None:
        holes = text.count(_HOLE)
        try:
            return self._kind_of(_event(text, map(str, range(PROBE, PROBE + holes))), holes)
        except (KeyError, ValueError):
            return None


def _event(text: str, numbers: Iterable[str]) -> dict[str, Any]:
    members = chain((f'": {number}' for number in numbers), [""])
    filled = chain.from_iterable(zip(text.split(_HOLE), members, strict=True))
    return decode_plain("{" + "".join(filled) + "}")
