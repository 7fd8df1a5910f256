"""Search a text for many markers at once. Letter case and digits do not count.

Without their digits a profile's lines repeat, so only the few distinct ones are searched.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

#: A marker that is cut in two is found again from this far back.
MARKER_BYTES = 256
_LOWER = bytes(range(256)).lower()
_COMMA_AS_LINE_END = bytes.maketrans(b",", b"\n")
_MAX_DISTINCT_BYTES = 1 << 20
#: In a chunk with so many objects, each counts as a line.
_MANY_OBJECTS = 100
#: A line that is no item of an array with one object on each line.
_OTHER_LINE = re.compile(r"\n[^{]")
#: So much is searched first, since it may show that the rest need not be.
_OPENING_CHARS = 1 << 13
_DECIDING_CHARS = 1 << 12


class _Lines(NamedTuple):
    """Some lines of a text, in lower case and without digits, and their distinct cells."""

    text: bytes
    cells: frozenset[bytes]

    @classmethod
    def of(cls, lines: Iterable[bytes]) -> "_Lines":
        text = b"\n".join(lines)
        return cls(text, frozenset(_cells(text)))

    def markers_among(self, markers: frozenset[str]) -> list[str]:
        likely = _likely_markers(self.cells, markers)
        return [marker for marker in likely if _longest_part(marker) in self.text]


class Search:
    """Searches one text for markers. If its distinct lines are few, they are kept for next time."""

    def __init__(self) -> None:
        self._all_lines: list[_Lines] | None = None

    def occurring(
        self, chunks: Iterable[str], markers: Iterable[str], decisive: Iterable[str] = ()
    ) -> Iterator[str]:
        """Yield each lower-case marker that may occur in the text, as soon as it is found.

        Lines of a JSON array with one object on each are skipped if a `decisive` marker is near
        each of their ends, since they all come from one profiler.
        """
        wanted = frozenset(markers)
        for lines in self._all_lines or self._new_lines(chunks, decisive):
            found = lines.markers_among(wanted)
            yield from found
            wanted = wanted.difference(found)

    def _new_lines(self, chunks: Iterable[str], decisive: Iterable[str]) -> Iterator[_Lines]:
        """Yield the lines of each chunk that no earlier chunk had."""

        def decides(text: str) -> bool:
            return any(map(_skeleton(text[-_DECIDING_CHARS:]).__contains__, deciding))

        deciding, tail = list(map(_longest_part, decisive)), b""
        seen, kept = set[bytes](), list[_Lines]()
        size, is_decided, is_complete = 0, False, True
        for chunk in _with_short_opening(chunks):
            may_skip, is_decided = is_decided and chunk[:1] == "{", decides(chunk)
            if may_skip:
                end = other.start() if (other := _OTHER_LINE.search(chunk)) else len(chunk)
                # An array that another line interrupts may have been cut before other objects.
                if (not other or other[0] == "\n]") and decides(chunk[:end]):
                    chunk = chunk[end:]
            text = tail + _skeleton(chunk)
            # A very long line comes in pieces, which may cut a marker in two.
            tail = b"" if text.endswith(b"\n") else text[-MARKER_BYTES:]
            has_many_objects = text.count(b"{", 0, 1 << 16) > _MANY_OBJECTS
            if not (new := set(text.split(b"{" if has_many_objects else b"\n")) - seen):
                continue
            kept.append(lines := _Lines.of(new))
            if (size := size + len(lines.text)) > _MAX_DISTINCT_BYTES:
                seen, kept, size, is_complete = set(), [], 0, False
            seen |= new
            yield lines
        self._all_lines = kept if is_complete else None


def _with_short_opening(chunks: Iterable[str]) -> Iterator[str]:
    """Cut the first chunk in two, if it begins an array with one object on each line."""
    rest = iter(chunks)
    first = next(rest, "")
    cut = first.find("\n", _OPENING_CHARS) + 1 if first.startswith("[\n{") else 0
    return chain(filter(None, (first[:cut], first[cut:])), rest)


@lru_cache(maxsize=16)
def _likely_markers(cells: frozenset[bytes], markers: frozenset[str]) -> list[str]:
    """Return the markers whose longest cell occurs among these cells.

    The result is cached, since all captures of one model have the same cells.
    """
    text = b"\n".join(cells)
    return [marker for marker in markers if _longest_cell(marker) in text]


@cache
def _longest_cell(marker: str) -> bytes:
    return max(_cells(_longest_part(marker)), key=len)


def _cells(text: bytes) -> list[bytes]:
    """Split a text at its commas and line ends, and remove its spaces."""
    return text.translate(_COMMA_AS_LINE_END, b" ").split(b"\n")


@cache
def _longest_part(marker: str) -> bytes:
    return max(_skeleton(marker).replace(b"{", b"\n").split(b"\n"), key=len)


def _skeleton(text: str) -> bytes:
    return text.encode().translate(_LOWER, b"0123456789")
