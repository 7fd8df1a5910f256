"""Search a text for many markers at once. Letter case and digits do not count.

Without their digits a profile's lines repeat, so only the few distinct ones are searched.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

_LOWER = bytes(range(256)).lower()
_COMMA_AS_LINE_END = bytes.maketrans(b",", b"\n")
_MAX_DISTINCT_BYTES = 1 << 20
#: In a chunk with so many objects, each counts as a line.
_MANY_OBJECTS = 100
_OTHER_LINE = re.compile(r"\n[^{]")


class Search:
    """Searches one text for markers. If its distinct lines are few, they are kept for next time."""

    def __init__(self) -> None:
        self._all_lines: bytes | None = None

    def occurring(
        self, chunks: Iterable[str], markers: Iterable[str], decisive: Iterable[str] = ()
    ) -> Iterator[str]:
        """Yield each lower-case marker that may occur in the text, as soon as it is found.

        Once a JSON array with one object on each line has shown a `decisive` marker, the rest of
        the array is skipped, since one array comes from one profiler.
        """
        wanted = {marker: _longest_part(marker) for marker in markers}
        if (known := self._all_lines) is not None:
            yield from (marker for marker, part in wanted.items() if part in known)
            return
        deciding = list(map(_longest_part, decisive))
        overlap, tail = max(map(len, wanted.values()), default=1), b""
        seen, size, is_decided, is_complete = set[bytes](), 0, False, True
        for chunk in chunks:
            if is_decided and chunk[:1] == "{" and not _OTHER_LINE.search(chunk):
                is_complete = False
                continue
            text = tail + _skeleton(chunk)
            has_many_objects = text.count(b"{", 0, 1 << 16) > _MANY_OBJECTS
            lines = set(text.split(b"{" if has_many_objects else b"\n"))
            distinct, tail = b"\n".join(lines - seen), text[-overlap:]
            if (size := size + len(distinct)) > _MAX_DISTINCT_BYTES:
                seen, size, is_complete = set(), 0, False
            seen |= lines
            is_decided = any(part in text[-4096:] for part in deciding)
            present = _parts_in(distinct, frozenset(wanted.values()))
            for marker in [marker for marker, part in wanted.items() if part in present]:
                del wanted[marker]
                yield marker
        self._all_lines = b"\n".join(seen) if is_complete else None


def _parts_in(lines: bytes, parts: frozenset[bytes]) -> set[bytes]:
    return {part for part in _likely_parts(frozenset(_cells(lines)), parts) if part in lines}


@lru_cache(maxsize=8)
def _likely_parts(cells: frozenset[bytes], parts: frozenset[bytes]) -> list[bytes]:
    """Return the parts of markers whose longest cell occurs among these cells.

    The result is cached, since all captures of one model have the same cells.
    """
    text = b"\n".join(cells)
    return [part for part in parts if max(_cells(part), key=len) in text]


def _cells(text: bytes) -> list[bytes]:
    """Split a text at its commas and line ends, and remove its spaces."""
    return text.translate(_COMMA_AS_LINE_END, b" ").split(b"\n")


@cache
def _longest_part(marker: str) -> bytes:
    return max(_skeleton(marker).replace(b"{", b"\n").split(b"\n"), key=len)


def _skeleton(text: str) -> bytes:
    return text.encode().translate(_LOWER, b"0123456789")
