"""What the daemon's directory and the viewer need to know of a format that Perfetto opens."""

import mmap
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from nputrace._export.delivery import Encoding
from nputrace._model.records import Link

#: The start and the end of an inference, in the trace's own nanoseconds.
Window = tuple[int, int]

HOW_TO_OPEN = "open it at https://ui.perfetto.dev"


class TraceFormat(NamedTuple):
    """A file format that Perfetto opens.

    A file is `beginning(first batch)`, then further batches, then a tail or an ending.
    """

    name: str
    suffix: str
    media_type: str
    encoding: Encoding
    #: How all our files begin.
    mark: bytes
    beginning: Callable[[bytes], bytes]
    #: What ends a file that `convert` wrote.
    tail: bytes
    #: What ends one of the daemon's: a template for the last batch's digest, in 32 hex digits.
    ending: bytes

    #: Where the last whole event ends, in a file that a kill has torn.
    end_of_last_event: Callable[[mmap.mmap], int | None]
    #: From a repaired file's last bytes and a batch: how much of the batch is already there.
    overlap: Callable[[bytes, bytes], int]
    #: The ids of the traces that a batch's revisions replace.
    replaced_by: Callable[[bytes], set[str]]
    #: Whether a file has any of those traces, and the same file without them.
    holds: Callable[[BinaryIO, set[str]], bool]
    without: Callable[[BinaryIO, set[str]], Iterator[bytes]]
    #: Where a viewer should start: at the median successful inference, or the one with this root.
    typical_window: Callable[[BinaryIO], Window | None]
    window_of: Callable[[BinaryIO, Link], Window | None]


def file_stem(title: str) -> str:
    """Return the end of a capture's title, in characters that are safe in any file's name."""
    return re.sub(r"[^\w.-]+", "_", title).encode()[-120:].decode(errors="ignore").lstrip(".-")


def median_window(windows: list[Window]) -> Window | None:
    """Return the window of median duration.

    Of two, take the shorter, since a first inference is often slow.
    """
    windows = sorted(windows, key=lambda window: window[1] - window[0])
    return windows[(len(windows) - 1) // 2] if windows else None
