"""Measure how much nputrace may write to a disk, which it never fills to the last byte."""

import os
import shutil
import tempfile
from pathlib import Path

_SPARE_BYTES = 64 << 20


def keep_to_tmpdir() -> None:
    """Make `tempfile` use only the directory that TMPDIR names, if it is set.

    When that disk is full, `tempfile` would choose /tmp, which is often memory.
    """
    if not tempfile.tempdir and (directory := os.environ.get("TMPDIR")):
        tempfile.tempdir = str(Path(directory).absolute())


def spare_bytes(directory: Path) -> int:
    """Return how much to leave free on a directory's disk: 64 MiB, or a tenth of a small one."""
    return min(_SPARE_BYTES, shutil.disk_usage(directory).total // 10)


def free_bytes(directory: Path) -> float:
    usage = shutil.disk_usage(directory)
    # Some FUSE file systems report no size at all.
    return usage.free if usage.total else float("inf")


def room_bytes(directory: Path) -> float:
    """Return how much more may be written in a directory. On a full disk it is negative."""
    return free_bytes(directory) - spare_bytes(directory)
