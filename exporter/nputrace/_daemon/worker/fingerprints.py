"""Compare a capture's bytes with those of an earlier read.

A *fingerprint* is a size, a digest of the first and last 64 KiB of the content up to it, and a
checksum of all of that. It shows that a file has only grown, even if it was compressed since. Every
byte counts, because two runs can differ only in the middle of a log. A *sketch* holds checksums of
windows along the stored bytes, so it also shows that a file is only a beginning of what it was.
"""

import hashlib
import tempfile
from binascii import crc_hqx
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import cache
from itertools import repeat
from pathlib import Path
from struct import Struct, pack
from weakref import WeakKeyDictionary

import orjson

from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.compression import checksum
from nputrace._model.diagnostics import CaptureError
from nputrace._state.upgrade.fingerprints import extends_version_1, version_4_checksum

_SAMPLE_BYTES = 1 << 16
_WINDOW_BYTES = 256
_CHECKED_BYTES = 1 << 18
#: A sketch begins with the size, and a checksum of all the bytes.
_SKETCH_HEAD = Struct("<QI")
#: A directory's fingerprint is a size and this text. The size counts 1 more for each file.
IN_MEMBERS = " in members"

#: For each open file, the checksums up to several sizes, so that it is read only once.
_checksums = WeakKeyDictionary[Source, dict[int, int]]()


class FileChange(Enum):
    SAME = auto()
    LONGER = auto()
    SHORTER = auto()
    DIFFERENT = auto()


def fingerprint(source: Source, size: int | None = None) -> str:
    """Return the fingerprint of a file's decompressed content, or of its first `size` bytes."""
    if source.is_compressed():
        seen, head, tail, whole = 0, b"", b"", 0
        for block in source.blocks():
            block = block if size is None else block[: size - seen]
            seen, whole = seen + len(block), checksum(block, whole)
            head, tail = head + block[: _SAMPLE_BYTES - len(head)], (tail + block)[-_SAMPLE_BYTES:]
            if seen == size:
                break
    else:
        seen = source.size if size is None else min(size, source.size)
        head = source.stored(0, min(seen, _SAMPLE_BYTES))
        tail = source.stored(max(seen - _SAMPLE_BYTES, 0), seen)
        whole = _stored_checksum(source, seen)
    return f"{seen} ends {hashlib.blake2b(head + tail, digest_size=16).hexdigest()} {whole:08x}"


def _stored_checksum(source: Source, size: int) -> int:
    known = _checksums.setdefault(source, {0: 0})
    start = max(end for end in known if end <= size)
    for end in (*range(start + _CHECKED_BYTES, size, _CHECKED_BYTES), size):
        known[end] = checksum(source.stored(start, end), known[start])
        start = end
    return known[size]


def size_of(stored: str | None) -> int:
    return int(stored.split()[0]) if stored else 0


def extends(source: Source, stored: str | None) -> bool:
    """Return whether a file begins with all of the content that had this fingerprint."""
    if not stored:
        return False
    if " ends " not in stored:
        return extends_version_1(source, size_of(stored), stored)
    return fingerprint(source, size_of(stored)).startswith(stored)  # an old one has no checksum


def is_same(source: Source, stored: str | None) -> bool:
    """Return whether a file has exactly the content that had this fingerprint."""
    return extends(source, stored) and size_of(fingerprint(source)) == size_of(stored)


@cache
def _windows() -> tuple[list[slice], list[int]]:
    """Return the byte ranges that a sketch samples, and the offset at which each ends.

    The first ranges are 16 bytes apart. Further into the file, the gap is a 64th of the offset.
    """
    windows, start = [], 0
    while start < 2**48:
        step = max(16, start // 64)
        windows.append(slice(start, start + min(step, _WINDOW_BYTES)))
        start += step
    return windows, [window.stop for window in windows]


def sketch(source: Source, size: int | None = None) -> bytes:
    """Return the sketch of a file's stored bytes, or of the first `size` of them.

    It takes 0.4 kB for a file of 10 kB, and 2 kB for one of 1 GB.
    """
    size = source.size if size is None else size
    windows, ends = _windows()
    head = source.stored(0, min(size, _CHECKED_BYTES))  # one read serves many windows
    in_head, in_all = bisect_right(ends, len(head)), bisect_right(ends, size)
    samples = list(map(head.__getitem__, windows[:in_head]))
    samples += [source.stored(window.start, window.stop) for window in windows[in_head:in_all]]
    checksums = pack(f"<{len(samples)}H", *map(crc_hqx, samples, repeat(0)))
    return _SKETCH_HEAD.pack(size, _stored_checksum(source, size)) + checksums


def compare(source: Source, earlier: bytes | None) -> FileChange:
    """Return how a file differs from the one that had this sketch."""
    if not earlier:
        return FileChange.DIFFERENT
    size, whole = _SKETCH_HEAD.unpack_from(earlier)
    windows = sketch(source, min(size, source.size))[_SKETCH_HEAD.size :]
    if not earlier.startswith(windows, _SKETCH_HEAD.size):
        return FileChange.DIFFERENT
    if source.size < size:
        return FileChange.SHORTER
    if whole not in (_stored_checksum(source, size), version_4_checksum(source, size)):
        return FileChange.DIFFERENT
    return FileChange.SAME if source.size == size else FileChange.LONGER


def _members(folder: Folder) -> Iterator[tuple[str, Source]]:
    for path in folder.members:
        with suppress(OSError, CaptureError), open_file(path, ReadContext(follow_links=False)) as f:
            yield member_name(folder, path), f


def member_name(folder: Folder, path: Path) -> str:
    return ascii(folder.name_of(path))


def describe_directory(folder: Folder) -> tuple[str, bytes]:
    """Return a directory's fingerprint, and its sketch, which holds a sketch of each file."""
    size, sketches = 0, {}
    for name, source in _members(folder):
        size, sketches[name] = size + source.size + 1, sketch(source).hex()
    return f"{size}{IN_MEMBERS}", orjson.dumps(sketches)


def compare_members(folder: Folder, earlier: bytes) -> dict[str, FileChange | None]:
    """Return how each file in a directory's earlier sketch has changed, or None if it is gone."""
    sketches = orjson.loads(earlier)
    changes: dict[str, FileChange | None] = dict.fromkeys(sketches)
    for name, source in _members(folder):
        if name in sketches:
            changes[name] = compare(source, bytes.fromhex(sketches[name]))
    return changes


@contextmanager
def beginning_of(source: Source, size: int) -> Iterator[Source]:
    """Open a file as it was when its decompressed content had this size."""
    if not source.is_compressed():
        yield source.up_to(size)
        return
    with tempfile.SpooledTemporaryFile(16 << 20) as file:
        for block in source.blocks():
            file.write(block[: size - file.tell()])
        yield Source(file, source.path, source.modified_ns, source.others)
