"""Find when a file was created. That tells a renamed file from a new one with the same inode."""

import os
import struct

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
#: Three members of Linux's `struct statx`: the mask, and the birth's seconds and nanoseconds.
_STATX = struct.Struct("=I76xqI164x")


def birth_time_ns(path: str) -> int | None:
    """Return a file's creation time, or None if the C library or the file system cannot say.

    It calls `statx` directly, because `os.stat` has no creation time on Linux.
    """
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    result = ctypes.create_string_buffer(_STATX.size)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(result.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME and seconds else None
