"""Read an input file as text: decompressed, decoded, and without terminal escapes.

NULs are removed too. A log begins with them after `copytruncate`, and without them the UTF-16 that
PowerShell appends to a UTF-8 file is plain ASCII. A log that Docker stored as JSON is unwrapped.

A source is a snapshot of the file's size when it was opened. Every pass stops at that size, so
passes agree with each other while the file grows.
"""

import copy
import gzip
import io
import json
import os
import re
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import webencodings

from nputrace._input import limits
from nputrace._input.disk import keep_to_tmpdir
from nputrace._input.marker_search import Search
from nputrace._input.progress import note_progress
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

_BLOCK_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")
#: Byte-order marks, which joined files have in the middle, and a terminal's shifts out and in.
_INVISIBLE = "\ufeff\x0e\x0f"
#: Real UTF-16 has no such run of bytes.
_UTF_8_LINES = re.compile(rb"(?:[\t-\x0f\x1b -~]|[\xc2-\xef][\x80-\xbf]{1,2}){48}")
#: No character has this number. It is a line end in UTF-16, after an odd number of other bytes.
_SHIFTED_LINE_END = "\u0a00"
_WRAPPED_START = '{"log":"'
_JSON_STRING = r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_WRAPPED_LINE = re.compile(rf'^\{{"log":({_JSON_STRING}),"stream":"std.*\n?', re.MULTILINE)
_LINE_END = re.compile(r"\r+\n?")
_STORED_LINE_END = re.compile(rb"\r[\r\0]*\n?|\n")


class ReadContext(NamedTuple):
    """What the caller tells a reader about neighbouring files, and the callbacks that it wants."""

    #: Whether a file is also read as an input in its own right.
    is_input: Callable[[Path], bool] = lambda path: False
    #: Whether to follow symbolic links, which may lead out of the tree.
    follow_links: bool = True
    #: Called with the size of each block that is read.
    on_read: Callable[[int], None] = lambda size: None
    #: Called when a block has bytes that are not UTF-8, or NULs, which may be those of UTF-16.
    on_undecodable: Callable[[], None] = lambda: None


class Bookmark(NamedTuple):
    """The start of a line from which a reader can continue."""

    offset: int = 0
    line: int = 1
    #: What the reader had learnt by there, as a value that JSON can hold.
    state: Any = None


class Source:
    def __init__(
        self,
        file: IO[bytes],
        path: Path | None,
        modified_ns: int,
        others: ReadContext | None = None,
    ) -> None:
        #: It is None for a pipe, which has no companions.
        self.path = path
        self.modified_ns = modified_ns
        self.inode = 0
        #: Files that a reader used along with this one.
        self.companions: list[Path] = []
        #: Files whose spans depend on this one, so that they are worth reading again.
        self.affects: list[Path] = []
        self.others = others or ReadContext()
        self._file = file
        #: The cause and the remedy of each fault that a pass has met. Views share it.
        self._damage: dict[Code, tuple[str, str]] = {}
        #: Rewrites whole lines, to mark the prefixes that were learnt from this file.
        self.mark_prefixes: Callable[[str], str] | None = None
        #: Where text begins, if not at the file's start, and what its reader had learnt by there.
        self.start = Bookmark()
        self._head: str | None = None
        self._search = Search()
        self.size = file.seek(0, os.SEEK_END)

    def from_bookmark(self, start: Bookmark) -> "Source":
        """Return a view of this file whose text begins at the bookmark."""
        view = copy.copy(self)
        view.start = start
        view._head = None if start.offset else self._head
        view._search = self._search if start.offset == self.start.offset else Search()
        return view

    def up_to(self, size: int) -> "Source":
        """Return the file as it was when it had this many bytes."""
        earlier = Source(self._file, self.path, self.modified_ns, self.others)
        earlier.size = size
        return earlier

    def can_resume(self) -> bool:
        """Return whether reading can start at a line's byte offset, which needs plain UTF-8."""
        start = self.stored(0, len(_WRAPPED_START))
        _, encoding = webencodings.iter_decode([start], "utf-8")
        is_packed = self.is_compressed() or start == _WRAPPED_START.encode()
        return encoding is webencodings.UTF8 and not is_packed

    def offset_of(self, line: int) -> int:
        offset, left = self.start.offset, line - self.start.line
        while left and (block := self.stored(offset, offset + _BLOCK_BYTES)):
            block = block.rstrip(b"\r\0") or block  # a line end may go on in the next block
            ends = len(_STORED_LINE_END.findall(block)) if b"\r" in block else block.count(b"\n")
            if ends >= left and b"\r" not in block:
                return offset + len(block.rsplit(b"\n", ends - left + 1)[0]) + 1
            if ends >= left:
                return offset + next(islice(_STORED_LINE_END.finditer(block), left - 1, None)).end()
            offset, left = offset + len(block), left - ends
        return offset

    def head(self) -> str:
        """Return the text of about the first block."""
        if self._head is None:
            chunks = self._kept_chunks() or self._chunks(islice(self._decoded(), 2))
            self._head = next(iter(chunks), "")
        return self._head

    def is_compressed(self) -> bool:
        return self.stored(0, len(_GZIP_MAGIC)) == _GZIP_MAGIC

    def is_binary(self) -> bool:
        if self._kept_chunks():
            return False
        start = next(self._decoded(), "")
        return "\0" in start or start.count("\ufffd") > len(start) // 8

    def report_damage(self, diagnostics: Diagnostics) -> None:
        """Warn of any damage to the compression or the encoding. Call this after reading."""
        for code, (cause, remedy) in self._damage.items():
            diagnostics.warn(code, cause, remedy)

    def first_bytes(self, count: int) -> bytes:
        if not self.is_compressed():
            return self.stored(self.start.offset, self.start.offset + count)
        content = bytearray()
        for block in self.blocks():
            content += block
            if len(content) >= count:
                break
        return bytes(content[:count])

    def stored(self, start: int, end: int) -> bytes:
        """Return a range of the bytes on disk, without decompressing them."""
        note_progress()
        self._file.seek(start)
        return self._file.read(max(min(end, self.size) - start, 0))

    def find(self, markers: set[str], decisive: Iterable[str] = ()) -> set[str]:
        """Return which of the lower-case markers may occur. Case and digits are ignored."""
        return set(self._search.occurring(self.chunks(), markers, decisive))

    def mentions(self, markers: Iterable[str]) -> bool:
        """Return whether `find` would find any of the markers, and stop reading at the first."""
        return next(self._search.occurring(self.chunks(), markers), None) is not None

    def contains(self, *words: str) -> bool:
        """Return whether any of these words occurs exactly, within one line."""
        tail = ""
        for chunk in self.chunks():
            edge, tail = tail + chunk[:256], chunk[-256:]
            # In JSON, `rfind` is a third quicker than `in`.
            if any(chunk.rfind(word) >= 0 or word in edge for word in words):
                return True
        return False

    def chunks(self) -> Iterator[str]:
        """Yield the text in bounded pieces, with plain line ends and without terminal escapes."""
        chunks = iter(self._kept_chunks() or self._chunks(self._decoded()))
        return map(self.mark_prefixes, chunks) if self.mark_prefixes else chunks

    def _kept_chunks(self) -> list[str]:
        """Return the text if it is one block of ASCII, decoded only once for all passes."""
        return [] if self.start.offset or self.size > _BLOCK_BYTES else self._ascii_chunks

    @cached_property
    def _ascii_chunks(self) -> list[str]:
        content = self.stored(0, self.size)
        is_plain = content.isascii() and b"\0" not in content
        return list(self._chunks([content.decode()])) if is_plain else []

    def _decoded(self) -> Iterator[str]:
        pieces, encoding = webencodings.iter_decode(self.blocks(), "utf-8")
        for piece in cast(Iterator[str], pieces):  # its type stubs are imprecise
            if "\ufffd" in piece or "\0" in piece:
                self.others.on_undecodable()
            if encoding is not webencodings.UTF8 and (
                _SHIFTED_LINE_END in piece or _UTF_8_LINES.search(piece.encode(encoding.name))
            ):
                cause = "UTF-8 was appended to this file in UTF-16, so a part of it cannot be read"
                self._damage[Code.ENCODING] = cause, "save all of the log as UTF-8"
            yield piece

    def _chunks(self, pieces: Iterable[str]) -> Iterator[str]:
        held = ""
        for piece in pieces:
            # Cut after a line, so that no escape or line end is split between two pieces.
            # A run of NULs is quicker to strip than to replace.
            text = held + (piece.lstrip("\0").replace("\0", "") if "\0" in piece else piece)
            cut = text.rfind("\n") + 1
            if not cut and len(text) > _BLOCK_BYTES:  # a very long line comes in pieces
                cut = len(text)
            held = text[cut:]
            if cut:
                yield _clean(text[:cut])
        if held:
            yield _clean(held)

    def blocks(self) -> Iterator[bytes]:
        """Yield the bytes in bounded pieces, decompressed."""
        return self._gunzip() if self.is_compressed() else self.stored_blocks(self.start.offset)

    def stored_blocks(self, position: int = 0) -> Iterator[bytes]:
        return iter(partial(StoredBytes(self, position).read, _BLOCK_BYTES), b"")

    def _gunzip(self) -> Iterator[bytes]:
        stored, block = StoredBytes(self), b""
        try:
            with gzip.GzipFile(fileobj=cast(IO[bytes], stored), mode="rb") as file:
                # Unlike read(), read1() does not discard what precedes damage.
                while piece := file.read1(_BLOCK_BYTES - len(block)):
                    limits.check_inflation(stored.position, file.tell())
                    if len(block := block + piece) == _BLOCK_BYTES:
                        yield block
                        block = b""
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            how = "it ends early" if isinstance(error, EOFError) else error
            cause = f"the gzip data is broken ({how})"
            self._damage[Code.CUT_SHORT] = cause, "copy the compressed file again"
        yield block


class StoredBytes(io.RawIOBase):
    """A source's stored bytes as a file with its own position, so that passes can overlap."""

    def __init__(self, source: Source, position: int = 0) -> None:
        self.source, self.position = source, position

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max((0, self.position, self.source.size)[whence] + offset, 0)
        return self.position

    def read(self, size: int = -1) -> bytes:
        size = self.source.size - self.position if size < 0 else size
        block = self.source.stored(self.position, self.position + limits.checked_read(size))
        self.position += len(block)
        self.source.others.on_read(len(block))
        return block


def _unwrap(text: str) -> str:
    """Replace each record of Docker's `json-file` log with its text, which has its own line end."""
    text = _WRAPPED_LINE.sub(lambda record: json.loads(record[1], strict=False), text)
    return text.encode(errors="replace").decode()  # JSON can hold half a character


def _clean(text: str) -> str:
    if text.startswith(_WRAPPED_START):
        text = _unwrap(text)
    if "\r" in text:
        unix = text.replace("\r\n", "\n")  # which is quicker, and nearly always enough
        text = _LINE_END.sub("\n", text) if "\r" in unix else unix
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    for character in _INVISIBLE:
        if character in text:  # this is several times as quick as finding none to replace
            text = text.replace(character, "")
    return text


@contextmanager
def open_file(path: Path, others: ReadContext | None = None) -> Iterator[Source]:
    """Open a regular file. A pipe or a device is refused without blocking on it."""
    keep_to_tmpdir()

    def without_blocking(name: str, flags: int) -> int:
        no_links = 0 if not others or others.follow_links else os.O_NOFOLLOW
        return os.open(name, flags | no_links | getattr(os, "O_NONBLOCK", 0))

    with open(path, "rb", opener=without_blocking) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            cause = "this is not a regular file"
            raise CaptureError(Code.UNREADABLE, cause, "save the output to a file first")
        # One system call serves all the passes over a small file.
        content = io.BytesIO(file.read(status.st_size)) if status.st_size <= _BLOCK_BYTES else file
        source = Source(content, path, status.st_mtime_ns, others)
        source.inode = status.st_ino
        yield source


@contextmanager
def open_stream(stream: IO[bytes]) -> Iterator[Source]:
    """Read a pipe to its end, and open that content. Its modification time is the present."""
    keep_to_tmpdir()
    with tempfile.SpooledTemporaryFile(16 << 20) as spool:
        shutil.copyfileobj(stream, spool)
        yield Source(spool, None, time.time_ns())
