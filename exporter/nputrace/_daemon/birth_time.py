"""When a file was created, which tells a renamed file from a new one that reuses its inode."""

import os
import struct

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
#: Of Linux's `struct statx`: which members are set, and the birth's seconds and nanoseconds.
_STATX = struct.Struct("=I76xqI164x")


def birth_time_ns(path: str) -> int | None:
    """None where the C library or the file system does not say. `os.stat` never does on Linux."""
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    result = ctypes.create_string_buffer(_STATX.size)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(result.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME and seconds else None
