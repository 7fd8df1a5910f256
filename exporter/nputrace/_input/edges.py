"""Judge a large file by its first and last MiB, to avoid searching weights and videos."""

import io
import re
from collections import deque

from nputrace._input.source import Source

EDGE_BYTES = 1 << 20
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# "c" for a control character that no log has, "t" for ASCII text, "-" for the rest.
_CLASSES = bytes(
    ord("t" if 32 <= byte < 127 or byte in b"\t\n\r\x1b" else "c" if byte < 32 else "-")
    for byte in range(256)
)
_TEXT = re.compile(b"t" * 16 + b"t*")
_LINE_OR_JSON = re.compile(r'\n|"\w{2,40}": ?[\["{\d]')


def has_text(block: bytes) -> bool:
    """Return whether a block has a longer stretch of text than random bytes would."""
    return b"t" * 32 in block.translate(_CLASSES, b"\0")


def mentions(content: bytes, markers: set[str]) -> bool:
    """Return whether the stretches of text among these bytes have one of the markers."""
    if not content.startswith(_UTF_16_MARKS):
        content = content.replace(b"\0", b"")
        stretches = _TEXT.finditer(content.translate(_CLASSES))
        content = b"\n".join(content[slice(*stretch.span())] for stretch in stretches)
    return Source(io.BytesIO(content), None, 0).mentions(markers)


def begins_as_text(source: Source) -> bool:
    """Return whether a file begins with lines of text, or with JSON.

    Being printable is not enough, since pixels and 8-bit weights may be printable too.
    """
    return not source.is_binary() and bool(_LINE_OR_JSON.search(source.head()))


class Edges:
    """The first and the last MiB of a file's decompressed content."""

    def __init__(self, source: Source) -> None:
        if source.is_compressed():
            self._first = source.first_bytes(EDGE_BYTES)
            self._last = b"".join(deque(source.blocks(), 5))[-EDGE_BYTES:]
        else:
            self._first = source.stored(0, EDGE_BYTES)
            self._last = source.stored(max(source.size - EDGE_BYTES, EDGE_BYTES), source.size)

    def are_binary(self) -> bool:
        """Return whether over 2% of each edge is control characters. Random bytes have 10%."""
        edges = filter(None, (self._first, self._last))
        binary = all(edge.translate(_CLASSES).count(b"c") * 50 > len(edge) for edge in edges)
        return binary and not self._first.startswith(_UTF_16_MARKS)

    def mention(self, markers: set[str]) -> bool:
        return mentions(self._first + self._last, markers)
