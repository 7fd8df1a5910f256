"""An input file as clean text, however it was compressed, encoded or saved.

A source is the file as it was when opened. Every pass stops at that size, so passes agree with
each other while the file grows.
"""

import codecs
import copy
import os
import re
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from nputrace._input import limits
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

_BLOCK_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")
_LINE_END = re.compile(r"\r+\n?")
_STORED_LINE_END = re.compile(rb"\r+\n?|\n")
# Lower case. Each object of a JSON text counts as a line.
_FOLDED = bytes(range(256)).lower().replace(b"{", b"\n")


@dataclass(frozen=True, slots=True)
class ReadContext:
    """What the command that opens a source knows about the files around it, and wants to know."""

    #: Whether a file gets a turn of its own.
    is_input: Callable[[Path], bool] = lambda path: False
    #: Whether spans from its own turn have gone out already.
    was_exported: Callable[[Path], bool] = lambda path: False
    #: Whether symbolic links count, although they may lead anywhere.
    follow_links: bool = True
    #: Told the size of each block that is read.
    on_read: Callable[[int], None] = lambda size: None


class Bookmark(NamedTuple):
    offset: int = 0
    line: int = 1
    #: The reader's own, as JSON can hold it.
    state: Any = None


class Source:
    def __init__(
        self,
        file: IO[bytes],
        path: Path | None,
        modified_ns: int,
        others: ReadContext | None = None,
    ) -> None:
        #: None for a stream, which has no companions.
        self.path = path
        self.modified_ns = modified_ns
        self.inode = 0
        #: Files that a reader used along with this one.
        self.companions: list[Path] = []
        #: Files whose spans depend on this one, so that they are worth reading again.
        self.affects: list[Path] = []
        self.others = others or ReadContext()
        self._file = file
        self._damage: list[str] = []  # why compressed data ended early; views share it
        #: Where text begins, if not at the file's start, and what its reader had learnt by there.
        self.start = Bookmark()
        #: The latest place that a reader has marked. Its offset is not filled in.
        self.marked: Bookmark | None = None
        self._head: str | None = None
        self.size = file.seek(0, os.SEEK_END)

    def from_bookmark(self, start: Bookmark) -> "Source":
        view = copy.copy(self)
        view.start, view.marked, view._head = start, None, None if start.offset else self._head
        return view

    def mark(self, line: int, state: object) -> None:
        """Say that a reader, given this state and the text from this line on, misses nothing."""
        self.marked = Bookmark(0, line, state)

    def can_resume(self) -> bool:
        return not self.is_compressed() and _encoding(self.stored(0, 64)) == "utf-8"

    def offset_of(self, line: int) -> int:
        offset, left = self.start.offset, line - self.start.line
        while left and (block := self.stored(offset, offset + _BLOCK_BYTES)):
            block = block.rstrip(b"\r") or block  # a line end may go on in the next block
            ends = len(_STORED_LINE_END.findall(block)) if b"\r" in block else block.count(b"\n")
            if ends >= left:
                return offset + next(islice(_STORED_LINE_END.finditer(block), left - 1, None)).end()
            offset, left = offset + len(block), left - ends
        return offset

    def head(self) -> str:
        if self._head is None:
            self._head = next(self.chunks(), "")
        return self._head

    def is_compressed(self) -> bool:
        return self.stored(0, len(_GZIP_MAGIC)) == _GZIP_MAGIC

    def is_binary(self) -> bool:
        head = self.head()
        return "\0" in head or head.count("\ufffd") > len(head) // 8

    def neighbours(self) -> list[Path]:
        """The other files of its directory that are not hidden, by name."""
        if self.path is None:
            return []
        try:
            paths = sorted(self.path.parent.iterdir())
        except OSError:
            return []
        paths = [path for path in paths if path != self.path and not path.name.startswith(".")]
        return paths if self.others.follow_links else [p for p in paths if not p.is_symlink()]

    def report_damage(self, diagnostics: Diagnostics) -> None:
        """Call this after reading: damage is found only when a pass comes to it."""
        if self._damage:
            cause = f"the gzip data is broken ({self._damage[-1]})"
            diagnostics.warn(Code.CUT_SHORT, cause, "copy the compressed file again")

    def first_bytes(self, count: int) -> bytes:
        content = bytearray()
        for block in self.blocks():
            content += block
            if len(content) >= count:
                break
        return bytes(content[:count])

    def stored(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(max(min(end, self.size) - start, 0))

    def find(self, markers: set[str]) -> set[str]:
        """Which of these lower-case strings may occur: letter case and digits do not count."""
        return set(self._occurring(markers))

    def mentions(self, markers: Iterable[str]) -> bool:
        """Whether any of these lower-case strings occurs. It reads no further than the first."""
        return next(self._occurring(set(markers)), None) is not None

    def _occurring(self, markers: set[str]) -> Iterator[str]:
        """Without their digits a profile's lines repeat, so only the few distinct are searched."""
        wanted = {marker: max(_skeleton(marker).split(b"\n"), key=len) for marker in markers}
        overlap, tail, searched = max(map(len, wanted.values()), default=1), b"", set[bytes]()
        for chunk in self.chunks():
            text = tail + _skeleton(chunk)
            lines = set(text.split(b"\n"))
            distinct, tail, searched = b"\n".join(lines - searched), text[-overlap:], lines
            for marker in [marker for marker, part in wanted.items() if part in distinct]:
                del wanted[marker]
                yield marker

    def chunks(self) -> Iterator[str]:
        """The text in bounded pieces, with plain line ends and without terminal escapes."""
        held = ""
        for decoded in _decode(self.blocks()):
            # Cut after a line, so that no escape or line end is split between two pieces.
            text = held + decoded
            cut = text.rfind("\n") + 1 or (len(text) if len(text) > _BLOCK_BYTES else 0)
            held = text[cut:]
            if cut:
                yield _clean(text[:cut])
        if held:
            yield _clean(held)

    def blocks(self) -> Iterator[bytes]:
        """The bytes in bounded pieces, decompressed."""
        stored = self.stored_blocks(self.start.offset)
        return self._gunzip(stored) if self.is_compressed() else stored

    def stored_blocks(self, position: int = 0) -> Iterator[bytes]:
        while block := self.stored(position, position + _BLOCK_BYTES):
            position += len(block)
            self.others.on_read(len(block))
            yield block

    def _gunzip(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        # Unlike gzip.open, this hands over everything that precedes the damage.
        inflater = zlib.decompressobj(_GZIP_WINDOW)
        stored_bytes = inflated_bytes = 0
        try:
            for block in blocks:
                stored_bytes += len(block)
                while block := (block.lstrip(b"\0") if inflater.eof else block):
                    if inflater.eof:
                        inflater = zlib.decompressobj(_GZIP_WINDOW)
                    inflated = inflater.decompress(block, _BLOCK_BYTES)
                    inflated_bytes += len(inflated)
                    limits.check_inflation(stored_bytes, inflated_bytes)
                    yield inflated
                    block = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if not inflater.eof:
                yield inflater.flush()
                self._damage.append("it ends early")
        except zlib.error as error:
            self._damage.append(str(error).rpartition(": ")[2])


def _skeleton(text: str) -> bytes:
    return text.encode().translate(_FOLDED, b"0123456789")


def _decode(blocks: Iterator[bytes]) -> Iterator[str]:
    first = next(filter(None, blocks), b"")
    decoder = codecs.getincrementaldecoder(_encoding(first))(errors="replace")
    for block in chain([first], blocks):
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:64:2], start[1:64:2]
    if len(start) >= 64 and all(even) and not any(odd):
        return "utf-16-le"
    if len(start) >= 64 and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8"


def _clean(text: str) -> str:
    if "\r" in text:
        text = _LINE_END.sub("\n", text)
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    return text.replace("\ufeff", "")  # joined files have byte-order marks in the middle


@contextmanager
def open_file(path: Path, others: ReadContext | None = None) -> Iterator[Source]:
    """Open a regular file. A pipe or a device is refused without blocking on it."""

    def without_blocking(name: str, flags: int) -> int:
        no_links = 0 if not others or others.follow_links else os.O_NOFOLLOW
        return os.open(name, flags | no_links | getattr(os, "O_NONBLOCK", 0))

    with open(path, "rb", opener=without_blocking) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            cause = "this is not a regular file"
            raise CaptureError(Code.UNREADABLE, cause, "save the output to a file first")
        source = Source(file, path, status.st_mtime_ns, others)
        source.inode = status.st_ino
        yield source


@contextmanager
def open_stream(stream: IO[bytes]) -> Iterator[Source]:
    """Read a pipe to its end. It counts as modified at that moment."""
    with tempfile.SpooledTemporaryFile(16 << 20) as spool:
        shutil.copyfileobj(stream, spool)
        yield Source(spool, None, time.time_ns())
