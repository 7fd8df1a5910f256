"""An input file as clean text, however it was compressed, encoded or saved.

A source is the file as it was when opened. Every pass stops at that size, so passes agree with
each other while the file grows.
"""

import codecs
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from nputrace._diagnostics import CaptureError, Code

_BLOCK_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")
_LINE_END = re.compile(r"\r+\n?")


class Source:
    def __init__(self, file: IO[bytes], path: Path | None, modified_ns: int) -> None:
        #: None for a stream, which has no companions.
        self.path = path
        self.modified_ns = modified_ns
        #: Why compressed data ended early, once a pass has come that far.
        self.damage: str | None = None
        #: Files that a reader used along with this one.
        self.companions: list[Path] = []
        self._file = file
        self._size = file.seek(0, os.SEEK_END)

    def head(self) -> str:
        return next(self.chunks(), "")

    def text(self) -> str:
        return "".join(self.chunks())

    def fingerprint(self, size: int | None = None) -> str:
        """Of the stored bytes, or of the first `size` of them."""
        size = self._size if size is None else min(size, self._size)
        content = hashlib.blake2b(digest_size=16)
        for block in self._stored_blocks(size):
            content.update(block)
        return f"{size} {content.hexdigest()}"

    def extends(self, fingerprint: str) -> bool:
        """Whether the file begins with all that gave this fingerprint."""
        return self.fingerprint(int(fingerprint.split()[0])) == fingerprint

    def find(self, markers: set[str]) -> set[str]:
        """Which of these lower-case strings occur in the file, in any letter case."""
        found: set[str] = set()
        overlap, tail = max(map(len, markers)), ""
        for chunk in self.chunks():
            text = tail + chunk.lower()
            found.update(marker for marker in markers - found if marker in text)
            tail = text[-overlap:]
        return found

    def chunks(self) -> Iterator[str]:
        """The text in bounded pieces, with plain line ends and without terminal escapes."""
        held = ""
        for decoded in _decode(self._blocks()):
            # Cut after a line, so that no escape or line end is split between two pieces.
            text = held + decoded
            cut = text.rfind("\n") + 1 or (len(text) if len(text) > _BLOCK_BYTES else 0)
            held = text[cut:]
            if cut:
                yield _clean(text[:cut])
        if held:
            yield _clean(held)

    def _blocks(self) -> Iterator[bytes]:
        blocks = self._stored_blocks(self._size)
        first = next(blocks, b"")
        stored = chain([first], blocks)
        return self._gunzip(stored) if first.startswith(_GZIP_MAGIC) else stored

    def _stored_blocks(self, size: int) -> Iterator[bytes]:
        position = 0
        while position < size:
            self._file.seek(position)
            if not (block := self._file.read(min(_BLOCK_BYTES, size - position))):
                return
            position += len(block)
            yield block

    def _gunzip(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        # Unlike gzip.open, this hands over everything that precedes the damage.
        inflater = zlib.decompressobj(_GZIP_WINDOW)
        try:
            for block in blocks:
                while block := (block.lstrip(b"\0") if inflater.eof else block):
                    if inflater.eof:
                        inflater = zlib.decompressobj(_GZIP_WINDOW)
                    yield inflater.decompress(block, _BLOCK_BYTES)
                    block = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if not inflater.eof:
                yield inflater.flush()
                self.damage = "it ends early"
        except zlib.error as error:
            self.damage = str(error).rpartition(": ")[2]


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
def open_file(path: Path) -> Iterator[Source]:
    """Open a regular file. A pipe or a device is refused without blocking on it."""

    def without_blocking(name: str, flags: int) -> int:
        return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))

    with open(path, "rb", opener=without_blocking) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            cause = "this is not a regular file"
            raise CaptureError(Code.UNREADABLE, cause, "save the output to a file first")
        yield Source(file, path, status.st_mtime_ns)


@contextmanager
def open_stream(stream: IO[bytes]) -> Iterator[Source]:
    """Read a pipe to its end. It counts as modified at that moment."""
    with tempfile.SpooledTemporaryFile(16 << 20) as copy:
        shutil.copyfileobj(stream, copy)
        yield Source(copy, None, time.time_ns())
