"""Find a file's companions in its directory, at a cost that does not grow with the directory.

A listing is kept for as long as the directory's modification time stays the same.
"""

import os
import re
import time
from bisect import bisect_left
from functools import lru_cache
from pathlib import Path

from nputrace._input.source import Source

# A change within one tick of the file system's clock leaves the time as it was.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2 * 10**9


def sibling(source: Source, name: str) -> Path | None:
    """Return the file of this name in a source's directory, or None if there is none.

    A hidden file counts as none, and so does a link where links are not followed.
    """
    if source.path is None or name.startswith(".") or name in ("", source.path.name):
        return None
    if not os.path.lexists(path := source.path.parent / name):
        return None
    is_allowed = source.others.follow_links or not path.is_symlink()
    return path if is_allowed else None


def sibling_names(source: Source, pattern: str = "") -> tuple[str, ...]:
    """Return the sorted names in a source's directory that match a pattern, its own included."""
    if source.path is None:
        return ()
    directory = source.path.absolute().parent
    try:
        status = directory.stat()
        tick_ns = _FINE_TICK_NS if status.st_mtime_ns % 10**9 else _COARSE_TICK_NS
        is_settled = time.time_ns() - status.st_ctime_ns > tick_ns
        version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        return (_names if is_settled else _names.__wrapped__)(directory, version, pattern)
    except OSError:
        return ()


def nearest_siblings(source: Source, pattern: str, count: int, near: str = "") -> list[Path]:
    """Return the `count` matching files whose names sort nearest to `near`, or to the source's."""
    names = sibling_names(source, pattern)
    middle = bisect_left(names, near or (source.path.name if source.path else ""))
    positions = range(max(middle - count, 0), min(middle + count, len(names)))
    nearest = sorted(positions, key=lambda position: abs(position - middle))[:count]
    return [path for position in nearest if (path := sibling(source, names[position]))]


@lru_cache(maxsize=16)
def _names(directory: Path, version: tuple[int, ...], pattern: str) -> tuple[str, ...]:
    return tuple(sorted(filter(re.compile(pattern).search, os.listdir(directory))))  # noqa: PTH208
