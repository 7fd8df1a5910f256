"""Unpack tar (plain, gz, bz2, xz) and zip archives into a scratch directory.

Only regular files are written, under names that were checked here, so nothing can land outside
that directory and no link exists to be followed. Sizes are checked before any byte is written.

Model weights and other bulk binary data are not written. Of such a member only the first MiB is
kept, and the text from a profiler's marker on, since a log may follow the noise of a booting board.
"""

import errno
import io
import os
import posixpath
import shutil
import stat
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from nputrace._config import as_text
from nputrace._input import limits
from nputrace._input.disk import room_bytes
from nputrace._input.edges import EDGE_BYTES, begins_as_text, has_text, mentions
from nputrace._input.source import Source, StoredBytes
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics, is_disk_full

if TYPE_CHECKING:
    from zipfile import ZipInfo

MAX_MEMBERS = 200_000
MAX_PATH_DEPTH = 100
#: How deep archives may lie in archives.
MAX_NESTING = 3
#: What is kept of each end of a block without text: a line may begin or end there.
_MARGIN_BYTES = 256

_TAR_BLOCK_BYTES = 512
_GZIP_BITS = 16 + zlib.MAX_WBITS
_ZIP_MAGIC = b"PK\x03\x04"
#: Windows counts tenths of a microsecond from 1601.
_NTFS_EPOCH = 11_644_473_600 * 10**7
_ZIP_UNIX, _ZIP_ENCRYPTED, _ZIP_UTF8_NAME = 3, 0x1, 0x800
#: The time and date of a member that was given none: 1980-01-01.
_ZIP_NO_DATE = b"\0\0\x21\0"
#: Files that only happen to be zips name one of these first: model weights, Office and
#: OpenDocument files, Android and Java packages, and ExecuTorch's ETRecord.
_NOT_ARCHIVES = (
    *(b"/data.pkl", b"[Content_Types].xml", b"_rels/.rels", b"docProps/app.xml"),
    *(b"mimetype", b"AndroidManifest.xml", b"META-INF/", b"ETRECORD_V0"),
)
_SCRATCH_PREFIX = "nputrace-archive-"
_UNPACK_IT = "unpack it yourself, and give the directory"


@dataclass(slots=True)
class Budget:
    """Counts the bytes and members of an archive and those inside it, and enforces the limits."""

    stored_bytes: int
    unpacked_bytes: int = 0
    members: int = 0

    def spend(self, size: int, members: int = 0) -> None:
        self.unpacked_bytes += size
        self.members += members
        limits.check_inflation(self.stored_bytes, self.unpacked_bytes)
        if self.members > MAX_MEMBERS:
            raise CaptureError(Code.LIMIT, f"it has more than {MAX_MEMBERS:,} members", _UNPACK_IT)


class Wanted(NamedTuple):
    """Says which binary members of an archive a reader may need, and so must be unpacked."""

    markers: set[str]
    #: It is given a member's beginning, and says whether a reader needs all of it.
    is_binary_capture: Callable[[Source], bool]


class _PackedFile(NamedTuple):
    name: str
    size: int
    modified_s: float
    #: Yields its content from the start. It is None for anything but a regular file.
    blocks: Callable[[], Iterator[bytes]] | None
    #: Whether it is a link that may stand for a capture. `latest -> run7` loses nothing.
    is_lost_link: bool


class _TarBytes:
    """A tar's decompressed bytes, as a file that remembers the last block that was read.

    `tarfile` takes any bad header for the end without a word. That block shows which it was.
    """

    def __init__(self, source: Source) -> None:
        file, magic = StoredBytes(source), source.stored(0, 6)
        self._file: Any = file
        if magic.startswith(b"\x1f\x8b"):
            self._file = import_module("gzip").open(file)
        elif magic.startswith(b"BZh"):
            self._file = import_module("bz2").open(file)
        elif magic.startswith(b"\xfd7zXZ\0"):
            import lzma

            # Without a format, the zeros that bsdtar pads a pipe with would begin a cut stream.
            self._file = lzma.LZMAFile(file, format=lzma.FORMAT_XZ)  # type: ignore[arg-type]  # noqa: SIM115
        self.seek, self.tell = self._file.seek, self._file.tell
        self.last_read = b""

    def read(self, size: int) -> bytes:
        self.last_read = bytes(self._file.read(limits.checked_read(size)))
        return self.last_read


def is_archive(source: Source) -> bool:
    """Return whether a file is a tar or zip archive, by its first bytes and not its name."""
    start = source.stored(0, _TAR_BLOCK_BYTES)
    if start.startswith(_ZIP_MAGIC):
        first_name = start[30 : 30 + int.from_bytes(start[26:28], "little")]
        is_npz = first_name.endswith(b".npy") and start[10:14] == _ZIP_NO_DATE
        return not (is_npz or first_name.endswith(_NOT_ARCHIVES))
    try:
        header = _TarBytes(source).read(_TAR_BLOCK_BYTES)
        if b"\0" not in header:  # any text, for which `tarfile` need not be imported
            return False
        from tarfile import TarInfo

        TarInfo.frombuf(header, "utf-8", "surrogateescape")  # checks the header's checksum
    except Exception:  # each codec has its own
        return False
    return True


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Make a temporary directory to unpack into, and remove any that killed processes left.

    A directory is locked while it is in use, which tells it from an abandoned one.
    """
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True)
        directory = Path(stack.enter_context(scratch))
        with suppress(ImportError, OSError):  # Windows and some file systems have no such locks
            stack.enter_context(_locked(directory))
            for other in directory.parent.glob(f"{_SCRATCH_PREFIX}*"):
                with suppress(OSError):
                    if other.lstat().st_mtime < time.time() - 60:  # a new one has no lock yet
                        with _locked(other):
                            shutil.rmtree(other)
        yield directory


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def unpack(
    source: Source, directory: Path, budget: Budget, diagnostics: Diagnostics, wanted: Wanted
) -> None:
    """Write each member that is whole. Faults go to `diagnostics`, but a full disk is raised."""
    is_zip = source.stored(0, len(_ZIP_MAGIC)) == _ZIP_MAGIC
    try:
        for entry in _zip_entries(source) if is_zip else _tar_entries(source, budget):
            budget.spend(max(entry.size, 0), members=1)
            try:
                if _write(entry, directory, source.modified_ns, wanted):
                    cause = f"it has several members named {entry.name!r:.200}"
                    remedy = "only the last is read; if they differ, pack them under other names"
                    diagnostics.warn(Code.DAMAGED, cause, remedy)
            except _LeftOut as reason:
                member = diagnostics.about(as_text(entry.name.removeprefix("./")[:200]))
                cause = f"this member was left out, as {reason}"
                member.warn(Code.DAMAGED, cause, f"if it is a capture, {_UNPACK_IT}")
    except CaptureError as error:
        diagnostics.fail(error)
    except Exception as error:  # each codec has its own
        if is_disk_full(error):
            raise
        cause = f"the archive is cut short or damaged ({str(error) or type(error).__name__})"
        diagnostics.fail(CaptureError(Code.CUT_SHORT, cause, "copy it again"))


class _LeftOut(Exception):
    """Raised when one member cannot be unpacked, although the next may be."""


def _write(entry: _PackedFile, directory: Path, archive_ns: int, wanted: Wanted) -> bool:
    """Write one member, and return whether it replaced an earlier one."""
    # `zip -r a.zip ../lab` keeps the dots in its names. They are dropped here, as `unzip` does.
    parts = [part for part in entry.name.split("/") if part not in ("", ".", "..")]
    path = directory.joinpath(*parts)
    if ".." in path.parts[len(directory.parts) :] or not path.is_relative_to(directory):
        raise _LeftOut("its name leads out of the archive")  # by Windows's separators or drives
    if any(part.startswith(".") for part in parts):
        return False  # as in a directory
    if entry.is_lost_link:
        raise _LeftOut("links are not followed")
    if not entry.blocks:
        return False
    if len(parts) > MAX_PATH_DEPTH:
        raise _LeftOut(f"it is more than {MAX_PATH_DEPTH} directories deep")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replaces, file = path.exists(), path.open("wb")
    except (OSError, ValueError) as error:
        if is_disk_full(error):
            raise
        raise _LeftOut(f"its name cannot be used ({getattr(error, 'strerror', error)})") from error
    try:
        with file:
            for block in _worth_writing(entry.blocks, path, wanted):
                if len(block) > room_bytes(directory):
                    raise OSError(errno.ENOSPC, "the disk is nearly full")
                file.write(block)
    except BaseException:
        path.unlink()
        raise
    is_plausible = 10**9 < entry.modified_s < 2**32  # reproducible archives say 1970 or 1980
    modified_ns = round(entry.modified_s * 1e6) * 1000 if is_plausible else archive_ns
    os.utime(path, ns=(modified_ns, modified_ns))
    return replaces


def _worth_writing(
    read: Callable[[], Iterator[bytes]], path: Path, wanted: Wanted
) -> Iterator[bytes]:
    """Yield a member's blocks, without any bulk binary data. `read` gives all of them."""
    blocks = read()
    first = next(blocks, b"")
    start = Source(io.BytesIO(first), path, 0)
    blocks = chain([first], blocks)
    if (
        len(first) < EDGE_BYTES
        or is_archive(start)
        or begins_as_text(start)
        or wanted.is_binary_capture(start)
    ):
        yield from blocks
    elif not start.is_compressed():
        yield from _without_bulk(blocks, wanted.markers)
    elif _holds_no_log(blocks, wanted.markers):
        yield start.first_bytes(EDGE_BYTES)
    else:
        yield from read()


def _without_bulk(blocks: Iterator[bytes], markers: set[str]) -> Iterator[bytes]:
    """Yield a binary member's first block and any that may hold a log, and trim the others."""
    previous, is_needed, has_log = b"", True, False
    for block in blocks:
        has_some_text = has_text(block)
        has_log = has_log or (has_some_text and _has_marker(previous, block, markers))
        is_log = has_some_text and has_log
        # A log may begin in the block before its first marker.
        is_needed = (
            is_needed or (is_log and has_text(previous)) or len(previous) <= 2 * _MARGIN_BYTES
        )
        yield previous if is_needed else previous[:_MARGIN_BYTES] + previous[-_MARGIN_BYTES:]
        is_needed = not previous or is_log or begins_as_text(Source(io.BytesIO(block), None, 0))
        previous = block
    yield previous if is_needed else previous[:_MARGIN_BYTES]


def _has_marker(previous: bytes, block: bytes, markers: set[str]) -> bool:
    return mentions(previous[-_MARGIN_BYTES:] + block, markers)


def _holds_no_log(compressed: Iterator[bytes], markers: set[str]) -> bool:
    """Return whether gzip data is intact, and has no profiler's marker anywhere.

    Damaged data gives False, so that it is kept for its reader to report.
    """
    inflater, previous, stored_bytes, inflated_bytes = zlib.decompressobj(_GZIP_BITS), b"", 0, 0
    try:
        for data in compressed:
            stored_bytes += len(data)
            while data:
                if inflater.eof:  # gzip files may be joined
                    inflater = zlib.decompressobj(_GZIP_BITS)
                block = inflater.decompress(data, EDGE_BYTES)
                inflated_bytes += len(block)
                limits.check_inflation(stored_bytes, inflated_bytes)
                if has_text(block) and _has_marker(previous, block, markers):
                    return False
                previous, data = block, inflater.unused_data or inflater.unconsumed_tail
    except (zlib.error, CaptureError):
        return False
    return inflater.eof


def _blocks_of(file: IO[bytes] | None) -> Iterator[bytes]:
    while file and (block := file.read(EDGE_BYTES)):
        yield block


def _tar_entries(source: Source, budget: Budget) -> Iterator[_PackedFile]:
    import tarfile

    def blocks(member: tarfile.TarInfo) -> Iterator[bytes]:
        return _blocks_of(archive.extractfile(member))

    stream = _TarBytes(source)
    with tarfile.TarFile(fileobj=stream, encoding="utf-8") as archive:  # type: ignore[arg-type]
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
            target = posixpath.join(posixpath.dirname(member.name), member.linkname)
            # GNU tar stores a file that it is given twice as a hard link to itself.
            is_lost_link = member.islnk() and member.linkname != member.name
            is_lost_link |= member.issym() and _leads_outside(target)
            content = partial(blocks, member) if member.isreg() else None
            yield _PackedFile(member.name, member.size, member.mtime, content, is_lost_link)
    if stream.last_read != bytes(_TAR_BLOCK_BYTES):
        raise EOFError("it has no end marker")
    while rest := stream.read(1 << 20):  # a codec checks its checksum only at the very end
        budget.spend(len(rest))
        if rest.strip(b"\0"):
            raise ValueError("more data follows its end marker")


def _zip_entries(source: Source) -> Iterator[_PackedFile]:
    import zipfile

    def blocks(member: zipfile.ZipInfo) -> Iterator[bytes]:
        if member.flag_bits & _ZIP_ENCRYPTED:
            raise _LeftOut("it is encrypted")
        try:
            with archive.open(member) as content:
                yield from _blocks_of(content)
        except Exception as error:  # a zip's members are compressed one by one
            raise _LeftOut(f"it cannot be unpacked ({error})") from error

    try:
        archive = zipfile.ZipFile(StoredBytes(source))
    except zipfile.BadZipFile as error:
        raise EOFError("the index at its end is missing or broken") from error
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
        if member.create_system == _ZIP_UNIX and not member.flag_bits & _ZIP_UTF8_NAME:
            # zip on Linux and macOS stores a name's own bytes, which `zipfile` takes for cp437.
            with suppress(UnicodeError):  # from Python 3.12, it may have found a Unicode name
                name = os.fsdecode(name.encode("cp437"))
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        is_file = not (is_link or name.endswith("/"))
        content = partial(blocks, member) if is_file else None
        yield _PackedFile(name, member.file_size, _zip_time_s(member), content, is_link)


def _leads_outside(target: str) -> bool:
    return posixpath.normpath(target).split("/")[0] in ("", "..")


def _zip_time_s(member: "ZipInfo") -> float:
    """Return a zip member's modification time, from the UTC field that most tools add.

    Without one, it is the standard field, which is in local time and in steps of two seconds.
    """
    extra, fields = member.extra, {}
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        fields[kind], extra = extra[4 : 4 + size], extra[4 + size :]
    if len(unix := fields.get(0x5455, b"")) >= 5 and unix[0] & 1:
        return int.from_bytes(unix[1:5], "little")
    if len(ntfs := fields.get(0x000A, b"")) >= 16 and ntfs[4:6] == b"\1\0":
        return (int.from_bytes(ntfs[8:16], "little") - _NTFS_EPOCH) / 10**7
    if len(old_unix := fields.get(0x5855, b"")) >= 8:
        return int.from_bytes(old_unix[4:8], "little")
    return time.mktime((*member.date_time, 0, 0, -1))
